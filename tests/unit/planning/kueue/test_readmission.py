"""A stopped Workload's pods are predicted as they were, and not only as its template has them."""

import pytest
from msgspec import convert
from msgspec.structs import replace

from makeway.model.gangs.registry import gang_from
from makeway.model.kueue import KueueStatus, KueueWorkload
from makeway.planning.kueue.readmission import room_for
from tests.unit.builders import NOW, build, node, pod
from tests.unit.gang_builders import condition, kueue_pod
from tests.unit.planning.preemption.scene import snapshot

HOSTNAME = "kubernetes.io/hostname"
OWN = {"matchLabels": {"job-name": "train"}}


def rule(kind, **term):
    terms = [{"topologyKey": HOSTNAME, **term}]
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


def stopped(template, *pods):
    """The Workload after a lost node, with a pod for each of these sets of fields."""
    spec = {"podSets": [{"count": len(pods), "template": {"spec": template}}]}
    status = {"admission": {"podSetAssignments": [{}]}, "conditions": [condition("Admitted")]}
    workload = build(KueueWorkload, "train", spec=spec, status=status)
    members = [
        kueue_pod("train", f"train-{index}", on="lost", labels=OWN["matchLabels"], **fields)
        for index, fields in enumerate(pods)
    ]
    gang = gang_from(snapshot(workload, members).cluster, workload)
    patch = gang.adapter.stop_patch(gang, "NodeFailures", "lost", NOW)
    return replace(workload, status=convert(patch, KueueStatus, from_attributes=True))


def has_room(workload, *objects):
    why = room_for(snapshot(workload, *objects), workload)
    assert why in ("", "all its pods would fit")
    return bool(why)


@pytest.mark.parametrize(
    ("kind", "on_one_node"), [("podAffinity", True), ("podAntiAffinity", False)]
)
def test_labels_that_a_controller_adds_count(kind, on_one_node):
    fields = rule(kind, labelSelector=OWN)
    workload = stopped(fields, fields, fields)
    assert has_room(workload, node("a")) == on_one_node
    assert has_room(workload, node("a"), node("b"))


def test_label_keys_count_as_the_api_server_merges_them():
    merged = rule("podAntiAffinity", labelSelector=OWN)
    asked = rule("podAntiAffinity", labelSelector={}, matchLabelKeys=["job-name"])
    workload = stopped(asked, merged, merged)
    assert has_room(workload, node("a"), node("b"), pod("other", on="a"))
    assert not has_room(workload, node("a"))


def test_the_volume_of_one_pod_is_not_taken_for_that_of_all():
    first, second = (
        {"volumes": [{"name": "data", "gcePersistentDisk": {"pdName": name}}]} for name in "xy"
    )
    assert has_room(stopped(first, first, second), node("a"))
    assert not has_room(stopped(first, first, first), node("a"))


def test_what_is_too_long_to_record_does_not_keep_it_from_being_stopped():
    many = {"tolerations": [{"key": f"taint-{index}"} for index in range(2000)]}
    assert not stopped({}, many, many).kept_out
