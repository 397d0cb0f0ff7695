"""What the webhook adds to a new pod."""

from types import SimpleNamespace

import pytest

from makeway.controllers.webhooks.mutation import Mutation, mutate, wanted, wanted_for_all_pods
from makeway.model.cluster import Cluster
from makeway.model.core import PauseSwitch
from makeway.model.owners import Service
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.settings import Settings
from makeway.model.workloads import Workload
from tests.harness.scope import merged
from tests.unit.builders import build

OURS, GANG, OTHER = "makeway.dev/placement", "makeway.dev/workload", "example.com/quota"
SPREAD = {"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}
SERVICE = build(Service, "web", spec={"selector": {"app": "web"}})
WORKLOAD = build(Workload, "gang", spec={"podSets": [{"name": "main", "count": 1}]})


def policy(name="p", mode="Enforce", **spec):
    spec = {"mode": mode, "preferredFirst": ["TaintToleration"], **spec}
    return build(PlacementPolicy, name, spec=spec)


def runtime(*objects, leader_alive=True, dry_run=False, watch_down_for=0):
    return SimpleNamespace(
        cluster=Cluster(objects),
        cache=SimpleNamespace(
            fresh=not watch_down_for, failing=lambda longer_than: watch_down_for > longer_than
        ),
        settings=Settings(dry_run=dry_run),
        leadership=SimpleNamespace(leader_alive=leader_alive),
    )


def gates(*names):
    return [{"name": name} for name in names]


def new_pod(labels=None, annotations=None, **spec):
    metadata = {"namespace": "default", "labels": labels or {}, "annotations": annotations or {}}
    tolerations = [{"key": "spot", "operator": "Exists", "effect": "PreferNoSchedule"}]
    return {"metadata": metadata, "spec": {"tolerations": tolerations, **spec}}


def test_a_pod_is_gated_spread_and_marked_once():
    operator = runtime(policy(defaultSpread=[SPREAD]), SERVICE)
    body = new_pod({"app": "web"}, schedulingGates=gates(OTHER))

    patch = mutate(operator, body).patch

    assert patch == {
        "metadata": {"annotations": {"makeway.dev/placement-policy": "p"}},
        "spec": {
            "schedulingGates": gates(OTHER, OURS),
            "topologySpreadConstraints": [
                {**SPREAD, "labelSelector": {"matchLabels": {"app": "web"}}}
            ],
        },
    }
    assert mutate(operator, merged(body, patch)) == Mutation()


UNCHANGED = {
    "no policy": (runtime(), new_pod()),
    "no match": (runtime(policy(match={"priorityClassNames": ["x"]})), new_pod()),
    "a DryRun policy": (runtime(policy(mode="DryRun")), new_pod()),
    "--dry-run": (runtime(policy(), dry_run=True), new_pod({GANG: "gang"})),
    "no leader": (runtime(policy(), leader_alive=False), new_pod()),
    "a pause": (runtime(policy(), build(PauseSwitch, "makeway-pause")), new_pod()),
    "a nodeName": (runtime(policy()), new_pod(nodeName="a")),
    "a member's nodeName": (runtime(WORKLOAD), new_pod({GANG: "gang"}, nodeName="a")),
    "a member's own gate": (
        runtime(WORKLOAD),
        new_pod({GANG: "gang"}, schedulingGates=gates(GANG)),
    ),
}


@pytest.mark.parametrize("case", UNCHANGED)
def test_nothing_changes_with(case):
    assert mutate(*UNCHANGED[case]) == Mutation()


def test_a_member_gets_the_workload_gate_alone_even_without_a_leader():
    operator = runtime(policy(), WORKLOAD, leader_alive=False)

    assert mutate(operator, new_pod({GANG: "gang"})).patch == {
        "spec": {"schedulingGates": gates(GANG)}
    }


@pytest.mark.parametrize(("seconds", "expected"), [(9, gates(OURS)), (11, None)])
def test_a_watch_that_stays_down_ends_the_gating_but_not_the_spread(seconds, expected):
    operator = runtime(policy(defaultSpread=[SPREAD]), SERVICE, watch_down_for=seconds)

    spec = mutate(operator, new_pod({"app": "web"})).patch["spec"]

    assert spec.get("schedulingGates") == expected
    assert len(spec["topologySpreadConstraints"]) == 1


def test_the_winner_is_the_enforced_policy_of_highest_precedence_and_first_name():
    policies = [
        policy("trial", "DryRun", precedence=9),
        policy("c", precedence=1),
        policy("b", precedence=1),
        policy("a"),
    ]

    patch = mutate(runtime(*policies), new_pod()).patch

    assert patch["metadata"]["annotations"] == {"makeway.dev/placement-policy": "b"}


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([], (False, False)),
        ([policy(mode="DryRun")], (False, False)),
        ([WORKLOAD], (True, False)),
        ([policy()], (True, True)),
    ],
)
def test_the_webhook_is_wanted_only_while_something_needs_it(objects, expected):
    assert (wanted(Cluster(objects)), wanted_for_all_pods(Cluster(objects))) == expected


def test_a_daemon_sets_pod_is_never_a_member_and_so_is_not_gated():
    body = new_pod({GANG: "gang"})
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d"}
    body["metadata"]["ownerReferences"] = [{**owner, "controller": True}]

    assert mutate(runtime(WORKLOAD), body) == Mutation()
