"""`makeway status` on edited copies of the snapshot that test_cli_offline.py describes."""

import json
from pathlib import Path

import pytest

from tests.harness.command_line import makeway

SNAPSHOT = Path(__file__).parent / "snapshots" / "version-1.json"
TIME = "2026-12-25T04:01:10Z"


class Edited:
    def __init__(self):
        self.data = json.loads(SNAPSHOT.read_text())

    def named(self, resource, name):
        return next(o for o in self.data["objects"][resource] if o["metadata"]["name"] == name)

    def add(self, resource, name, namespace="", **fields):
        metadata = {"name": name, "namespace": namespace, "uid": f"uid-{name}"}
        self.data["objects"].setdefault(resource, []).append({"metadata": metadata, **fields})

    def status(self, *arguments):
        stdin = json.dumps(self.data).encode()
        return makeway("status", "--snapshot", "-", *arguments, stdin=stdin)

    def rows(self):
        return [" ".join(line.split()) for line in self.status().out.splitlines()]

    def json(self):
        return self.status("-o", "json").json


@pytest.fixture
def edited():
    return Edited()


def test_devices_are_drawn_as_tainted_by_their_slice_or_by_a_rule(edited):
    devices = edited.named("resourceslices.resource.k8s.io", "node-1-gpu.example.com")
    devices["spec"]["devices"][1]["taints"] = [{"key": "xid", "effect": "NoExecute"}]
    devices["spec"]["devices"][2]["taints"] = [{"key": "only-a-note", "effect": "None"}]
    rule = {"deviceSelector": {"pool": "node-2"}, "taint": {"key": "fan", "effect": "NoSchedule"}}
    edited.add("devicetaintrules.resource.k8s.io", "fan", spec=rule)

    assert {
        "node-1 50% 25% ■✗■■ 4/4",
        "■■·· ml/train-a 10",
        "·✗·· tainted xid:NoExecute (gpu-1)",
        "node-2 50% 25% ✗✗✗✗ 4/4",
    } <= set(edited.rows())
    (group,) = next(n for n in edited.json()["nodes"] if n["name"] == "node-1")["deviceGroups"]
    assert group["tainted"] == [{"name": "gpu-1", "taints": ["xid:NoExecute"]}]


def test_a_free_device_that_the_largest_pod_cannot_use_is_stranded(edited):
    assert not any(row.startswith("Stranded") for row in edited.rows())
    claims = edited.data["objects"]["resourceclaims.resource.k8s.io"]
    claims[:] = [claim for claim in claims if not claim["metadata"]["name"].startswith("sweep")]
    edited.data["objects"]["pods"].remove(edited.named("pods", "sweep"))

    assert "Stranded: 1 of the cluster's 1 free gpu.example.com" in edited.rows()
    totals = {"kind": "gpu.example.com", "total": 8, "free": 1, "stranded": 1}
    assert edited.json()["deviceTotals"] == [totals]


def test_a_holder_names_its_gang_and_a_waiting_gang_is_one_row(edited):
    for name, group in {"train-a": "t", "sweep": "t", "serve": "s", "serve-big": "s"}.items():
        metadata = edited.named("pods", name)["metadata"]
        metadata["annotations"] = {"scheduling.k8s.io/group-name": group}

    rows = edited.rows()
    assert {"■■·· ml/train-a 10 PodGroup t", "··■· ml/sweep 10 PodGroup t"} <= set(rows)
    (waiter,) = (row for row in rows if row.startswith("prod/"))
    assert waiter.startswith("prod/s (PodGroup) 1000 ")


@pytest.mark.parametrize(
    ("state", "move", "progress"),
    [
        ("Planned", {}, "not started"),
        ("Planned", {"startedAt": TIME}, "waiting for a replacement"),
        ("Planned", {"replacement": "new"}, "new the replacement is not Ready yet"),
        ("Planned", {"replacement": "new", "readyAt": TIME}, "new the replacement is Ready"),
        ("Evicted", {"replacement": "new", "readyAt": TIME}, "new done"),
        ("Planned", {"failure": "no quota"}, "failed: no quota"),
        ("Gone", {}, "gone before its move"),
    ],
)
def test_each_move_is_shown_with_its_target_and_counts_as_no_victim(edited, state, move, progress):
    def listed(name, **fields):
        uid = edited.named("pods", name)["metadata"]["uid"]
        return {"namespace": "ml", "name": name, "uid": uid, "node": "node-1", **fields}

    victims = [
        listed("sweep", state=state, action="Replace", to="node-2", move=move),
        listed("train-a", state="Spared", action="Restart", to="node-2"),
        listed("notebook", state="Planned"),
    ]
    edited.add(
        "preemptions.makeway.dev",
        "record",
        spec={"preemptor": {"kind": "Pod", "namespace": "prod", "name": "serve"}},
        status={"phase": "Evicting", "nodes": [{"name": "node-1"}], "victims": victims},
    )

    rows = edited.rows()
    assert "record prod/serve Evicting 0/1 node-1" in rows
    assert [row for row in rows if row.startswith("ml/")] == [
        f"ml/sweep Replace node-1 node-2 prod/serve {progress}"
    ]
    if state == "Planned":
        assert "··■· ml/sweep 10 moving to node-2 for prod/serve" in rows


@pytest.mark.parametrize(("host", "held_for"), [("node-1", ["prod/serve"]), ("node-2", [])])
def test_a_node_under_a_topology_aware_workload_is_held_with_no_taint(edited, host, held_for):
    topology = {"levels": ["kubernetes.io/hostname"], "domains": [{"values": [host], "count": 1}]}
    edited.add(
        "workloads.kueue.x-k8s.io",
        "bystander",
        "ml",
        spec={"podSets": [{"name": "main", "count": 1}]},
        status={
            "admission": {"podSetAssignments": [{"name": "main", "topologyAssignment": topology}]},
            "conditions": [{"type": "Admitted", "status": "True"}],
        },
    )
    edited.add(
        "preemptions.makeway.dev",
        "record",
        spec={"preemptor": {"kind": "Pod", "namespace": "prod", "name": "serve"}},
        status={"phase": "Evicting", "nodes": [{"name": "node-1"}]},
    )

    node = next(each for each in edited.json()["nodes"] if each["name"] == "node-1")
    assert (node["hold"], node["heldFor"]) == ("", held_for)
    assert ("held for prod/serve (with no taint)" in edited.status().out) == bool(held_for)


@pytest.mark.parametrize(("state", "draining"), [("True", ["GpuFault"]), ("False", [])])
def test_a_node_is_draining_while_a_listed_condition_is_true(edited, state, draining):
    spec = {"mode": "Enforce", "drainConditions": ["GpuFault"]}
    edited.add("taintpolicies.makeway.dev", "faults", spec=spec)
    conditions = edited.named("nodes", "node-1")["status"]["conditions"]
    conditions.append({"type": "GpuFault", "status": state})

    assert [node["draining"] for node in edited.json()["nodes"]] == [[], draining, []]


def test_a_waiter_for_which_the_scheduler_will_delete_pods_says_so(edited):
    spec = edited.named("pods", "serve")["spec"]
    del spec["resourceClaims"]
    spec["preemptionPolicy"] = "PreemptLowerPriority"
    spec["nodeSelector"] = {"kubernetes.io/hostname": "node-1"}
    cpu = edited.named("nodes", "node-1")["status"]["allocatable"]["cpu"]
    spec["containers"] = [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]

    (row,) = (row for row in edited.rows() if row.startswith("prod/serve "))
    assert "The stock scheduler, not makeway, will delete 3 pods on node-1" in row
