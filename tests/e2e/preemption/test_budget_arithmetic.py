"""makeway's budget arithmetic, held against the Eviction API's own answers."""

import pytest

from makeway.cli.snapshot.source import Source
from makeway.model.reservations import Reservation
from makeway.planning.pdb import Budgets
from makeway.planning.snapshot import Snapshot
from tests.e2e.preemption_helpers import (
    apply_policy,
    budget,
    controllers_frozen,
    refused,
    running,
    served,
)

WEB = {"app": "web"}
ALWAYS_ALLOW = {"unhealthyPodEvictionPolicy": "AlwaysAllow"}
IF_HEALTHY = {"unhealthyPodEvictionPolicy": "IfHealthyBudget"}
STATES = {"ready": {}, "unready": {"ready": False}, "pending": {"start": "never"}}

# The pods in order of eviction, the budgets' specs, and the answer for each pod in turn.
CASES = {
    "a budget of one": ("ready ready ready", [{"minAvailable": 2}], [201, 429, 429]),
    "a budget of two": ("ready ready ready", [{"minAvailable": 1}], [201, 201, 429]),
    "unready in a healthy budget": (
        "unready ready",
        [{"minAvailable": 1, **IF_HEALTHY}],
        [201, 429],
    ),
    "unready costs nothing": ("unready ready ready", [{"minAvailable": 1}], [201, 201, 429]),
    "unready in a broken budget": ("unready ready", [{"minAvailable": 2}], [429, 429]),
    "unready always allowed": ("unready ready", [{"minAvailable": 2, **ALWAYS_ALLOW}], [201, 429]),
    "unready with none desired": ("unready unready ready", [{"minAvailable": 0}], [201, 429, 429]),
    "pending": ("pending ready", [{"minAvailable": 2}], [201, 429]),
    "empty selector": ("ready ready", [{"minAvailable": 1, "selector": {}}], [201, 429]),
    "missing selector": ("ready ready", [{"minAvailable": 2, "selector": None}], [201, 201]),
    "no owner to count by": ("ready ready", [{"maxUnavailable": 1}], [429, 429]),
    "two budgets": (
        "ready unready pending",
        [{"minAvailable": 0, **ALWAYS_ALLOW}] * 2,
        [500, 500, 201],
    ),
}


def settle(world, states, specs):
    """Pods and budgets, with each status up to date."""
    world.node()
    states = states.split()
    pods = [
        world.pod(f"{state}-{number}", labels=WEB, stop="never", **STATES[state])
        for number, state in enumerate(states)
    ]
    world.wait_running(*(pod for pod in pods if not pod.name.startswith("pending")))
    world.wait_for(lambda: all(pod.node for pod in world.pods()))
    for number, spec in enumerate(specs):
        spec = {"selector": {"matchLabels": WEB}, **spec}
        pdb = world.create(
            {
                "apiVersion": "policy/v1",
                "kind": "PodDisruptionBudget",
                "metadata": {"name": f"budget-{number}"},
                "spec": spec,
            }
        )
        healthy = 0 if spec["selector"] is None else states.count("ready")
        world.wait_for(lambda pdb=pdb, healthy=healthy: has_counted(world.get(pdb), healthy))
    return pods


def has_counted(pdb, healthy):
    return pdb.status.get("observedGeneration") and pdb.status["currentHealthy"] == healthy


def predicted(world, pods, promised=()):
    """Whether each pod may go alone, and whether it may after those before it that may."""
    view = Source(kubeconfig=str(world.cluster.kubeconfig)).read(events=False)

    def seen(some):
        return tuple(view.cluster.pods[f"{pod.namespace}/{pod.name}"] for pod in some)

    reservations = (Reservation(priority=0, victims=seen(promised)),)
    budgets = Budgets(Snapshot(view.cluster, reservations, view.now))
    going = []
    for pod in seen(pods):
        if not budgets.refusal([*going, pod]):
            going.append(pod)
    return [not budgets.refusal([pod]) for pod in seen(pods)], [pod in going for pod in seen(pods)]


def dry_run(world, pod):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
    return world.api.request(
        "POST", f"{world.api.path(pod)}/eviction", body, dryRun="All"
    ).status_code


def assert_agreement(world, pods, answers, promised=()):
    alone, in_turn = predicted(world, pods, promised)
    assert [world.evict(pod) for pod in promised] == [201] * len(promised)
    assert alone == [dry_run(world, pod) == 201 for pod in pods]
    assert [world.evict(pod) for pod in pods] == answers
    assert in_turn == [answer == 201 for answer in answers]


@pytest.mark.parametrize("case", CASES)
def test_the_planner_predicts_each_answer(world, cluster, case):
    states, specs, answers = CASES[case]
    pods = settle(world, states, specs)

    with controllers_frozen(cluster):
        assert_agreement(world, pods, answers)


def test_a_stale_status_refuses_all_but_the_unready(world, cluster):
    pods = settle(world, "unready ready ready", [{"minAvailable": 1}])

    with controllers_frozen(cluster):
        world.patch(world.list("PodDisruptionBudget")[0], {"spec": {"minAvailable": 0}})
        assert_agreement(world, pods, [201, 429, 429])


def test_a_pod_in_disrupted_pods_has_been_paid_for_once(world, cluster):
    leaving, *others = settle(world, "ready ready ready", [{"minAvailable": 1}])

    with controllers_frozen(cluster):
        assert world.evict(leaving) == 201
        assert leaving.name in world.list("PodDisruptionBudget")[0].status["disruptedPods"]
        assert_agreement(world, [leaving, *others], [201, 201, 429])


def test_budget_promised_to_another_plan_counts_as_spent(world, cluster):
    promised, *others = settle(world, "ready ready ready", [{"minAvailable": 1}])

    with controllers_frozen(cluster):
        assert_agreement(world, others, [201, 429], promised=[promised])


def test_an_edited_budget_is_not_trusted_until_its_status_has_caught_up(world, cluster):
    world.node(gpus=1)
    running(world, "web", labels=WEB)
    pdb = budget(world, "web", min_available=0, allowed=1)
    apply_policy(world)

    with controllers_frozen(cluster):
        world.patch(pdb, {"spec": ALWAYS_ALLOW})
        urgent = refused(world, "StaleBudget", gpus=0, claims=[world.claim("own")])
        assert not world.evictions(dry_run=None)

    served(world, urgent)
    assert world.evicted() == ["web"]


def test_a_replica_that_went_unready_counts_before_the_status_shows_it(world, cluster):
    world.node(gpus=1)
    web = running(world, "web", labels=WEB)
    other = running(world, "web-without-gpu", gpus=0, labels=WEB)
    budget(world, "web", min_available=1, allowed=1)
    apply_policy(world)

    with controllers_frozen(cluster):
        world.set_ready(other, False)
        assert dry_run(world, web) == 201, "the API server alone would let the last replica go"
        urgent = refused(world, "DisruptionBudget", gpus=0, claims=[world.claim("own")])
        world.set_ready(other, True)
        world.wait_for(world.evicted)

    served(world, urgent)
    assert world.evicted() == ["web"]
