"""Which pods are a gang's members, and how many it needs."""

import pytest
from msgspec.structs import replace

from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import gang_from, workload_of
from makeway.model.owners import Job
from makeway.model.pins import pinned_affinity, stand_in
from makeway.planning.gangs.unfilled_slots import vacancies
from tests.unit.builders import build, node, pod
from tests.unit.gang_builders import (
    condition,
    kueue_pod,
    kueue_workload,
    member,
    on_hosts,
    owned_by,
    stopping,
    workload,
)

SUCCEEDED, FAILED = {"phase": "Succeeded"}, {"phase": "Failed"}


def gang_of(source, *objects):
    return gang_from(Cluster([source, *objects]), source)


def names(pods):
    return sorted(each.name for each in pods)


def test_membership_is_same_namespace_capped_and_through_the_gate():
    gang = gang_of(
        workload("w", on=["a", "b"]),
        member("w", "placed", on="a"),
        member("w", "older", age=20),
        member("w", "surplus", age=10),
        member("w", "foreign", namespace="other", age=30),
        member("w", "moved", on="c"),
        member("w", "leaving", on="b", metadata=stopping()),
        member("w", "earlier-run", on="b", metadata={"annotations": {keys.ADMITTED_BY: "uid-x/0"}}),
        pod("bypass", on="b", labels={keys.WORKLOAD_LABEL: "w"}),
    )

    assert names(gang.members) == ["older", "placed"]
    assert names(gang.pods_to_evict) == ["moved", "placed"]
    assert names(gang.outsiders) == ["bypass", "earlier-run", "surplus"]


def test_with_several_sets_a_pod_must_name_its_own():
    sets = [{"name": "leader", "count": 1}, {"name": "workers", "count": 2}]
    pods = [
        member("w", "l", pod_set="leader"),
        member("w", "w0", pod_set="workers"),
        member("w", "x"),
    ]

    gang = gang_of(workload("w", sets=sets), *pods)

    assert [names(pod_set.members) for pod_set in gang.sets] == [["l"], ["w0"]]
    assert not gang.complete


def job(completions, succeeded=0, conditions=()):
    spec = {"parallelism": 2, "completions": completions}
    return build(Job, "job", spec=spec, status={"succeeded": succeeded, "conditions": conditions})


@pytest.mark.parametrize(
    ("owner", "ended", "needed"),
    [
        (None, {"status": SUCCEEDED}, 1),
        (None, {"status": FAILED}, 1),
        (None, {"status": SUCCEEDED, "metadata": stopping()}, 2),
        ("ReplicaSet", {"status": SUCCEEDED}, 2),
        (job(2), {"status": SUCCEEDED}, 1),
        (job(None), {"status": SUCCEEDED}, 1),
        (job(5), {"status": SUCCEEDED}, 2),
        (job(5, succeeded=4), {"status": SUCCEEDED}, 1),
        (job(2), {"status": FAILED}, 2),
        (job(2, conditions=[condition("Failed")]), {"status": FAILED}, 0),
    ],
)
def test_a_place_is_needed_until_its_work_is_done(owner, ended, needed):
    is_job = isinstance(owner, Job)
    owners = [owned_by("Job" if is_job else owner, "job")] if owner else []
    metadata = {"ownerReferences": owners, **ended.get("metadata", {})}
    ended_pod = member("w", "p", on="a", status=ended["status"], metadata=metadata)

    gang = gang_of(workload("w", on=["a", "b"]), ended_pod, *[owner] * is_job)

    assert gang.sets[0].count == needed


def test_the_empty_place_that_is_needed_is_one_that_a_member_fell_out_of():
    source = workload("w", on="abc")
    job = build(Job, "j", spec={"parallelism": 3, "completions": 3}, status={"succeeded": 1})
    owned = {"ownerReferences": [owned_by("Job", "j")]}
    crashed = member("w", "crashed", on="b", metadata=owned, status={"phase": "Failed"})
    cluster = Cluster([source, job, crashed, member("w", "runs", on="c", metadata=owned)])

    assert [place.node for place in vacancies(gang_from(cluster, source))] == ["b"]


def test_a_job_that_is_partly_done_is_complete_without_the_pods_that_succeeded():
    gated = member("w", "p", metadata={"ownerReferences": [owned_by("Job", "job")]})

    assert gang_of(workload("w", 2), gated, job(2, succeeded=1)).complete


def test_a_pin_narrows_every_term_and_a_stand_in_is_free_of_it():
    terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [v]}]} for v in "xy"]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    gated = member("w", "p", affinity={"nodeAffinity": {required: {"nodeSelectorTerms": terms}}})

    affinity = pinned_affinity(gated, "a")

    assert [affinity.matches(n, {"pool": p}) for n, p in ("ax", "ay", "az", "bx")] == [1, 1, 0, 0]
    needs = replace(gated.needs, node_affinity=affinity)
    pinned = replace(gated, needs=needs, annotations={keys.ADMITTED_BY: "uid-w/0"})
    assert stand_in(pinned, "next", same_volumes=True).needs == gated.needs


@pytest.mark.parametrize(
    ("topology", "nodes"),
    [
        (on_hosts("host-a", "b"), {"a": 1, "b": 1}),
        ({"levels": ["rack"], "domains": [{"values": ["r1"], "count": 2}]}, {}),
        (
            {
                "levels": ["rack", keys.HOSTNAME],
                "slices": [
                    {
                        "domainCount": 2,
                        "podCounts": {"individual": [4, 2]},
                        "valuesPerLevel": [
                            {"universal": "r1"},
                            {"individual": {"prefix": "n", "roots": ["1", "2"], "suffix": ".x"}},
                        ],
                    },
                    {
                        "domainCount": 1,
                        "podCounts": {"universal": 3},
                        "valuesPerLevel": [{"universal": "r2"}, {"universal": "host-a"}],
                    },
                ],
            },
            {"n1.x": 4, "n2.x": 2, "a": 3},
        ),
    ],
)
def test_kueues_assignment_is_read_in_both_versions(topology, nodes):
    renamed = node("a", labels={keys.HOSTNAME: "host-a"})

    assert gang_of(kueue_workload("w", 2, topology=topology), renamed).assignment == {"main": nodes}


def test_kueues_members_are_found_by_owner_and_a_forged_annotation_is_not_believed():
    owned = pod("owned", on="a", metadata={"ownerReferences": [owned_by("Job", "job")]})
    source = kueue_workload("w", 2, owners=[owned_by("Job", "job")])
    cluster = Cluster([source, owned, kueue_pod("w", "forged", on="a")])

    assert workload_of(cluster, owned) == source
    assert names(gang_from(cluster, source).members) == ["owned"]


def test_kueues_members_are_found_through_the_jobs_of_a_job_set():
    child = build(Job, "job", metadata={"ownerReferences": [owned_by("JobSet", "set")]})
    owned = pod("owned", on="a", metadata={"ownerReferences": [owned_by("Job", "job")]})

    gang = gang_of(kueue_workload("w", 1, owners=[owned_by("JobSet", "set")]), child, owned)

    assert names(gang.members) == ["owned"]
