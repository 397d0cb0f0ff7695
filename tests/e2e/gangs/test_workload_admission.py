"""A Workload's members start together or not at all, and its conditions follow its life."""

import pytest

from tests.e2e.gang_helpers import (
    GATE,
    LABEL,
    RACK,
    assignment,
    gang,
    gated,
    member,
    names,
    running_gang,
    short,
    wait_condition,
    wait_on,
    wait_ready,
)
from tests.harness.api import ApiError
from tests.harness.waiting import stays


def test_members_of_every_kind_of_owner_are_admitted(world):
    world.nodes(2, gpus=5)
    workloads = [
        gang(world, kind.replace("_", "-"), 2, owner=kind, gpus=1)
        for kind in ("job", "deployment", "stateful_set")
    ]
    workloads.append(gang(world, "indexed", 2, owner="job", indexed=True, gpus=1))
    workloads.append(world.workload("bare", 2))
    for index in range(2):
        world.pod(f"bare-{index}", **member("bare", labels={"app": "bare"}, gpus=1))

    for workload in workloads:
        pods = wait_ready(world, workload, 2)
        nodes = [short(world, pod.node) for pod in pods]
        assert assignment(world, workload) == {node: nodes.count(node) for node in nodes}


def test_no_member_starts_until_all_exist_and_have_devices(world):
    world.node("a", gpus=2)
    workload = world.workload("train", 3)
    options = member("train", labels={"app": "train"}, gpus=1)
    world.pod("train-0", **options)
    wait_condition(world, workload, "Admitted", "Incomplete", "1 of 3 members exist")
    world.pod("train-1", **options)
    world.pod("train-2", **options)
    wait_condition(world, workload, "Admitted", "Pending", "devices")
    assert len(gated(world, "train")) == 3

    world.node("b", gpus=1)

    wait_on(world, "train", "a", "a", "b")


def test_each_pod_set_keeps_its_own_topology(world):
    for name, rack in {"a1": "a", "b1": "b", "b2": "b", "c1": "c"}.items():
        world.node(name, cpu=4, labels={RACK: rack})
    workload = world.workload(
        "train",
        podSets=[
            {"name": "workers", "count": 2, "topologyRequest": {"required": RACK}},
            {"name": "loaders", "count": 2, "topologyRequest": {"preferred": RACK}},
        ],
    )
    world.deployment("loaders", 2, **member("train", pod_set="loaders", cpu=4))
    world.deployment("workers", 2, **member("train", pod_set="workers", cpu=4))

    wait_on(world, "workers", "b1", "b2")
    wait_on(world, "loaders", "a1", "c1")
    wait_condition(world, workload, "PodsReady", "Ready")


def test_the_pin_needs_no_hostname_label_and_keeps_the_pods_own_affinity(world):
    for name in ("a", "b", "c"):
        world.node(name, cpu=4, labels={"kubernetes.io/hostname": "same", "pool": name})
    terms = [
        {"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]} for pool in "bc"
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}

    workload, _ = running_gang(
        world, "train", 2, cpu=4, spec={"affinity": {"nodeAffinity": required}}
    )

    wait_on(world, "train", "b", "c")
    assert assignment(world, workload) == {"b": 1, "c": 1}


def test_freed_room_goes_to_the_highest_gang_that_can_use_it(world):
    world.nodes(2, cpu=4)
    holders = [world.pod(f"holder-{index}", cpu=4, stop="never") for index in range(2)]
    world.wait_running(*holders)
    for name, count, priority in (("low", 1, 10), ("high", 2, 100), ("hopeless", 3, 1000)):
        workload = gang(world, name, count, cpu=4, priority=priority)
        wait_condition(world, workload, "Admitted", "Pending", "not enough cpu")
    high = world.get("Workload", "high")
    for holder in holders:
        world.delete(holder)

    world.let_stop(holders[0])
    wait_condition(world, high, "Admitted", "Pending", "already leaving")
    world.let_stop(holders[1])

    wait_ready(world, high, 2)
    assert len(gated(world, "low")) == 1


def test_surplus_and_ungated_pods_are_not_members(world):
    world.node("a")
    workload, pods = running_gang(world, "train", 1, owner="stateful_set")
    surplus = world.pod("surplus", **member("train"))
    bypass = world.pod("bypass", labels={LABEL: "train"}, spec={"nodeName": world.unique("a")})
    world.wait_running(bypass)

    world.patch(workload, {"spec": {"active": False}})

    wait_condition(world, workload, "Admitted", "Inactive")
    assert world.evicted() == names(pods)
    assert GATE in world.get(surplus).gates


def test_a_replacement_takes_the_free_place(world):
    world.nodes(2, cpu=4)
    workload, pods = running_gang(world, "train", 2, cpu=4)
    before = assignment(world, workload)
    world.node("a-spare", cpu=4)

    world.delete(pods[0])

    world.wait_gone(pods[0])
    wait_on(world, "train", *before)
    assert assignment(world, workload) == before


def test_a_member_that_cannot_bind_is_moved(world, operators, proxy):
    world.node("a", cpu=4)
    world.node("b", cpu=4)
    world.node("c", cpu=4)

    def steal(_):
        world.wait_running(world.pod("thief", cpu=4, node="b"))

    proxy.on(
        "PATCH",
        "/pods/train-",
        where=lambda request: f'{world.unique("b")}"' in request.text,
        before=steal,
    )
    operators.start(proxy=proxy, webhooks=False)

    workload = gang(world, "train", 2, cpu=4)

    wait_on(world, "train", "a", "c")
    assert assignment(world, workload) == {"a": 1, "c": 1}
    assert len(world.evicted()) == 1


def test_deactivation_waits_for_the_budget_and_can_be_undone(world):
    world.node("a")
    workload, pods = running_gang(world, "train", 2)
    budget = world.pdb("train", min_available=1)
    world.wait_budget(budget, 1)

    world.patch(workload, {"spec": {"active": False}})
    wait_condition(world, workload, "Evicted", "DisruptionBudget", "train")
    assert world.evicted() == []

    world.delete(budget)
    wait_condition(world, workload, "Admitted", "Inactive")
    world.wait_for(lambda: len(gated(world, "train")) == 2)
    assert world.evicted() == names(pods)

    world.patch(workload, {"spec": {"active": True}})
    wait_ready(world, workload, 2)


def test_a_job_finishes_its_workload_only_with_its_last_completion(world):
    world.node("a")
    workload, first = running_gang(world, "train", 2, owner="job", owner_spec={"completions": 3})

    world.finish(*first)
    last = world.wait_for(
        lambda: [pod for pod in world.pods("train") if pod.running and pod.name not in names(first)]
    )
    assert world.events(workload, "Finished") == []
    world.finish(*last)
    wait_condition(world, workload, "Finished", "Succeeded")
    assert assignment(world, workload) == {}

    world.job("again", 2, **member("train"))
    world.wait_replicas("again", 2)
    wait_condition(world, workload, "Finished", "NewRun")


def test_pods_wait_for_a_late_workload_and_are_let_go_with_a_deleted_one(world):
    world.node("a")
    early = world.pod("early", **member("train"))
    stays(lambda: GATE in world.get(early).gates)
    workload = world.workload("train", 2)
    wait_condition(world, workload, "Admitted", "Incomplete")

    world.delete(workload)

    world.wait_running(early)
    world.wait_event(early, "Ungated", "Workload train does not exist")


def test_the_webhook_gates_a_member_whose_template_has_no_gate(world):
    world.node("a")
    workload = world.workload("train", 2)

    def is_gated_on_creation():
        manifest = world.pod_manifest("probe", labels={LABEL: "train"})
        return GATE in world.create(manifest, dryRun="All").gates

    world.wait_for(is_gated_on_creation)
    world.deployment("train", 2, labels={LABEL: "train"})

    wait_ready(world, workload, 2)


def test_the_operators_dry_run_admits_nothing(world, operators):
    world.node("a")
    operators.start("--dry-run", webhooks=False)

    workload = gang(world, "train", 2)

    wait_condition(world, workload, "Admitted", "DryRun", "would be admitted")
    assert world.writes("pods") == []
    assert assignment(world, workload) == {}


def test_the_crds_refuse_what_cannot_work(world):
    world.node("a")
    workload, _ = running_gang(world, "train", 1)
    refused = {
        "not both": lambda: world.workload("w", topology={"required": RACK, "preferred": RACK}),
        "greater than or equal to 1": lambda: world.workload("w", 0),
        "63 characters": lambda: world.workload("w" * 64),
        "set active to false first": lambda: world.patch(
            workload, {"spec": {"podSets": [{"count": 2}]}}
        ),
        "both drainTaints and ignoreTaints": lambda: world.taint_policy(
            drainTaints=["k"], ignoreTaints=["k"]
        ),
        "must be a duration": lambda: world.taint_policy(delay="soon"),
    }

    for message, attempt in refused.items():
        with pytest.raises(ApiError, match=message):
            attempt()
