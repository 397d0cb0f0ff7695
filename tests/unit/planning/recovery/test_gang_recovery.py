"""When a node is lost to a gang, and what its TaintPolicy then does."""

import pytest

from makeway.model.cluster import Cluster
from makeway.model.core import PauseSwitch, PodDisruptionBudget
from makeway.model.gangs.registry import gang_from
from makeway.model.policies.taint import LostNode, Recovery
from makeway.model.settings import Settings
from makeway.model.units import to_datetime
from makeway.planning.recovery.node_failures import (
    MemberHistory,
    deadlines,
    follow,
    foreign_vacancies,
    losses,
    own_vacancies,
    policy_for,
    taint_rules,
)
from makeway.planning.recovery.planner import StepKind, plan_recovery
from makeway.planning.snapshot import Snapshot
from tests.unit.builders import NOW, build, node, pod
from tests.unit.gang_builders import (
    condition,
    kueue_pod,
    kueue_workload,
    member,
    on_hosts,
    running_gang,
    stopping,
    taint_policy,
    workload,
)

PAUSED = build(PauseSwitch, "makeway-pause")


def tainted(effect="NoSchedule", key="k", name="a", **fields):
    return node(name, taints=[{"key": key, "effect": effect}], **fields)


def tolerating(*seconds):
    return [{"key": "k", "operator": "Exists", "tolerationSeconds": each} for each in seconds]


def budget(allowed, healthy):
    status = {
        "disruptionsAllowed": allowed,
        "currentHealthy": healthy,
        "desiredHealthy": healthy - allowed,
    }
    return build(PodDisruptionBudget, "pdb", spec={"selector": {}}, status=status)


def lost_to(cluster, gang, policy, *, left=(), after=0):
    rules = taint_rules(policy, Settings())
    due = deadlines(cluster, gang, rules, {}, NOW)
    history = follow(MemberHistory(), gang)
    vacant = (
        foreign_vacancies(gang, history, left)
        if not gang.admitted_by_makeway
        else own_vacancies(gang, history, None)
    )
    return losses(cluster, gang, vacant, rules, {u for u, at in due.items() if at <= NOW + after})


def step(source, *objects, lost_for=3600, left=(), journal=None, **spec):
    cluster, policy = Cluster([source, *objects]), taint_policy(**spec)
    gang = gang_from(cluster, source)
    lost = lost_to(cluster, gang, policy, left=left)
    if not lost:
        return None
    since = to_datetime(NOW - lost_for)
    nodes = tuple(LostNode(name=loss.place.node, cause=loss.cause, since=since) for loss in lost)
    entry = Recovery(namespace="default", name="w", uid="uid-w", nodes=nodes, **(journal or {}))
    return plan_recovery(Snapshot(cluster, now=NOW), gang, policy, lost, entry, None)


RUNS, GONE = {"on": "a"}, {"on": "a", "metadata": stopping()}


@pytest.mark.parametrize(
    ("the_node", "the_member", "cause"),
    [
        (node("a"), GONE, None),
        (node("elsewhere"), RUNS, "deleted"),
        (tainted("NoExecute"), RUNS, "tainted k:NoExecute"),
        (tainted("NoExecute"), {**RUNS, "tolerations": tolerating(60)}, "tainted k:NoExecute"),
        (tainted("NoExecute"), {**RUNS, "tolerations": tolerating(61)}, None),
        (tainted("NoExecute"), {**RUNS, "tolerations": tolerating(None, 1)}, None),
        (tainted("NoExecute"), {**GONE, "tolerations": tolerating(600)}, "tainted k:NoExecute"),
        (tainted(), RUNS, None),
        (tainted(), {**RUNS, "status": {"phase": "Pending"}}, None),
        (tainted(), {**RUNS, "status": {"phase": "Succeeded"}}, None),
        (tainted(), GONE, "tainted k:NoSchedule"),
        (tainted(), {"pinned": "a"}, "tainted k:NoSchedule"),
        (tainted(), {**GONE, "tolerations": tolerating(None)}, None),
        (tainted("PreferNoSchedule"), GONE, None),
        (tainted(key="ignored"), GONE, None),
        (tainted(key="makeway.dev/hold"), GONE, None),
        (tainted(key="drain"), RUNS, "tainted drain:NoSchedule"),
        (tainted(key="drain"), {**RUNS, "tolerations": [{"operator": "Exists"}]}, None),
        (node("a", unschedulable=True), RUNS, None),
        (node("a", unschedulable=True), GONE, "cordoned"),
        (node("a", ready=False), RUNS, None),
        (node("a", ready=False), GONE, "not ready"),
        (node("a", ready=False), {**RUNS, "status": {"phase": "Pending"}}, "not ready"),
    ],
)
def test_a_minute_later_a_node_is_lost_because_it_is(the_node, the_member, cause):
    source = workload("w", on="a")
    cluster = Cluster([source, the_node, member("w", "p", **the_member)])
    policy = taint_policy(ignoreTaints=["ignored"], drainTaints=["drain"])

    lost = lost_to(cluster, gang_from(cluster, source), policy, after=60)

    assert [loss.cause for loss in lost] == ([cause] if cause else [])


def test_the_winning_policy_matches_every_pod_and_a_dry_run_hides_none():
    source = workload("w", on="ab")
    pods = [member("w", "p", on="a", labels={"role": "leader"}), member("w", "q", on="b")]
    partial = taint_policy(
        "partial", precedence=9, match={"podSelector": {"matchLabels": {"role": "leader"}}}
    )
    policies = [
        partial,
        taint_policy("dry", mode="DryRun", precedence=5),
        taint_policy("b"),
        taint_policy("a"),
    ]
    cluster = Cluster([source, *pods, *policies])
    gang = gang_from(cluster, source)

    assert [policy_for(cluster, gang, mode).name for mode in ("Enforce", None)] == ["a", "dry"]


BROKEN = [*running_gang("w", "a", "b", cpu=4), tainted("NoExecute"), node("b")]
TOLD_TO_STOP = [
    node("c"),
    kueue_workload("other", 1, conditions=[condition("Admitted"), condition("Evicted")]),
    kueue_pod("other", "other-0", on="c", cpu=4),
]


@pytest.mark.parametrize(
    ("others", "options", "action"),
    [
        ([node("c")], {}, StepKind.SWAP),
        ([node("c"), pod("old", on="c", cpu=4, metadata=stopping())], {}, StepKind.SWAP),
        ([node("c"), pod("busy", on="c", cpu=4)], {}, StepKind.EVICT),
        (TOLD_TO_STOP, {}, StepKind.WAIT),
        ([node("c")], {"recovery": "Evict"}, StepKind.EVICT),
        ([node("c")], {"delay": "1m", "lost_for": 59}, StepKind.DELAY),
        ([node("c")], {"delay": "1m", "lost_for": 60}, StepKind.SWAP),
        ([node("c")], {"notice": "1h"}, StepKind.SWAP),
        ([node("c"), budget(0, 2)], {}, StepKind.SWAP),
        ([budget(1, 2)], {}, StepKind.BUDGET),
        ([node("c"), PAUSED], {}, StepKind.PAUSED),
    ],
)
def test_a_failed_node(others, options, action):
    assert step(*BROKEN, *others, **options).action == action


@pytest.mark.parametrize(
    ("topology", "action"), [("required", StepKind.EVICT), ("preferred", StepKind.SWAP)]
)
def test_a_swap_leaves_the_domain_only_if_it_is_just_preferred(topology, action):
    nodes = [tainted("NoExecute", labels={"rack": "1"}), node("b", labels={"rack": "1"})]
    gang = running_gang("w", "a", "b", cpu=4, topology={topology: "rack"})

    assert step(*gang, *nodes, node("c", labels={"rack": "2"})).action == action


def test_a_replacement_that_cannot_be_predicted_evicts_nobody():
    gang = running_gang("w", "a", "b", workloadRef={"name": "group"})

    assert step(*gang, tainted("NoExecute"), node("b"), node("c")).action == StepKind.WAIT


HELD = tainted(key="makeway.dev/hold", name="c")


@pytest.mark.parametrize(("cpu_in_use", "action"), [(0, StepKind.WAIT), (1, StepKind.EVICT)])
def test_room_behind_a_hold_is_waited_for(cpu_in_use, action):
    gang = running_gang("w", "a", "b", cpu=4)
    other = pod("other", on="c", cpu=cpu_in_use)

    assert step(*gang, tainted("NoExecute"), node("b"), HELD, other).action == action


DRAINED = [*running_gang("w", "a", "a", "b", cpu=2), tainted(), node("b", cpu=2)]
TOLD = {"evict_at": to_datetime(NOW - 1), "noticed": ("uid-w-0", "uid-w-1")}


@pytest.mark.parametrize(
    ("others", "journal", "action", "noticed", "moves"),
    [
        ([node("c")], None, StepKind.NOTICE, 2, 2),
        ([node("c")], TOLD, StepKind.SWAP, 2, 2),
        ([node("c"), budget(1, 3)], TOLD, StepKind.SWAP, 2, 1),
        ([node("c"), budget(0, 3)], TOLD, StepKind.BUDGET, 2, 2),
        ([], TOLD, StepKind.NOTICE, 3, 0),
        ([node("c"), PAUSED], TOLD, StepKind.PAUSED, 0, 0),
    ],
    ids=[
        "new",
        "due",
        "one at a time",
        "no budget",
        "the spare went, so all need notice",
        "paused",
    ],
)
def test_a_drain(others, journal, action, noticed, moves):
    found = step(*DRAINED, *others, journal=journal, drainTaints=["k"], notice="1m")

    assert (found.action, len(found.noticed), len(found.moves)) == (action, noticed, moves)


PLAIN, AWARE = kueue_workload("w", 2), kueue_workload("w", 2, topology=on_hosts("a", "b"))
SWAPPING = kueue_workload("w", 2, topology=on_hosts("a", "b"), unhealthyNodes=[{"name": "a"}])
REFUSED = kueue_pod("w", "new", cpu=4, age=60)
JUST_CREATED = kueue_pod("w", "next", age=0, status={"conditions": []})
SUCCEEDED = kueue_pod("w", "done", on="b", status={"phase": "Succeeded"})


def evicted(times, ago):
    return {"journal": {"evictions": times, "evicted_at": to_datetime(NOW - ago)}}


@pytest.mark.parametrize(
    ("source", "others", "options", "action"),
    [
        (PLAIN, [], {"left": "a"}, StepKind.WAIT),
        (PLAIN, [], {"left": "a", "recovery": "Evict"}, StepKind.EVICT),
        (PLAIN, [REFUSED], {"left": "a"}, StepKind.EVICT),
        (PLAIN, [REFUSED], {}, None),
        (PLAIN, [JUST_CREATED], {"recovery": "Evict"}, None),
        (PLAIN, [REFUSED, SUCCEEDED], {}, None),
        (PLAIN, [REFUSED, node("c")], {"left": "a"}, StepKind.WAIT),
        (PLAIN, [REFUSED, HELD], {"left": "a"}, StepKind.WAIT),
        (PLAIN, [REFUSED, *TOLD_TO_STOP], {"left": "a"}, StepKind.WAIT),
        (PLAIN, [REFUSED, budget(0, 1)], {"left": "a"}, StepKind.BUDGET),
        (PLAIN, [REFUSED], {"left": "a", **evicted(2, ago=59)}, StepKind.BACKOFF),
        (PLAIN, [REFUSED], {"left": "a", **evicted(2, ago=60)}, StepKind.EVICT),
        (PLAIN, [REFUSED], {"left": "a", **evicted(5, ago=9999)}, StepKind.GIVE_UP),
        (AWARE, [REFUSED], {"lost_for": 9}, StepKind.ADMITTER_SWAPS),
        (AWARE, [REFUSED], {"lost_for": 10}, StepKind.EVICT),
        (SWAPPING, [REFUSED], {}, StepKind.ADMITTER_SWAPS),
    ],
)
def test_a_kueue_workload_with_one_member_left(source, others, options, action):
    survivor = kueue_pod("w", "survivor", on="b", cpu=4)

    found = step(source, tainted("NoExecute"), node("b"), survivor, *others, **options)

    assert (found and found.action) == action


def test_a_workload_that_kueue_has_evicted_is_evicting_until_its_admission_ends():
    source = kueue_workload("w", 1, conditions=[condition("Admitted"), condition("Evicted")])
    cluster = Cluster([source, kueue_pod("w", "last", on="a", metadata=stopping())])

    assert gang_from(cluster, source).evicting
