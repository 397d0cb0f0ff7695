"""Fifty preemptors compete in a seeded, changing cluster. The audit log is the judge.

MAKEWAY_CHURN_SEEDS=2,3,4 tries other clusters.
"""

import os
import random
from collections import Counter

import pytest

from makeway.cli.explain.command import answer_targets
from makeway.cli.snapshot.source import Source
from tests.e2e.preemption_helpers import OPEN_PHASES, apply_policy, notices
from tests.harness.audit import SCHEDULER

SEEDS = [int(seed) for seed in os.environ.get("MAKEWAY_CHURN_SEEDS", "1").split(",")]
NODES, GPUS_A_NODE, PREEMPTORS = 20, 4, 50
PASSING_CAUSES = {"Backoff", "RoomComing", "Promised", "Limit", "StaleBudget"}


class Churn:
    """Pods are named APP-..., and an app's priority and minimum are known here alone."""

    def __init__(self, world, seed):
        self.world = world
        self.random = random.Random(seed)
        self.priorities = {}
        self.minimums = {}
        self.deployments = []

    def fill(self):
        world, choice = self.world, self.random.choice
        world.nodes(NODES, gpus=GPUS_A_NODE, cpu=4 * GPUS_A_NODE)
        free = NODES * GPUS_A_NODE
        while free:
            app, replicas = f"app{len(self.deployments)}", min(free, self.random.randint(2, 8))
            free -= replicas
            self.priorities[app] = choice([10, 10, 20, 20, 100, 200])
            options = {"priority": self.priorities[app], "stop": choice([0, 0.2, 0.5, 1.5])}
            self.deployments.append(
                world.deployment(app, replicas, gpus=1, cpu=4, never=True, **options)
            )
            if self.random.random() < 0.6:
                self.minimums[app] = self.random.randint(1, replicas)
        for deployment in self.deployments:
            world.wait_replicas(deployment)
            if minimum := self.minimums.get(deployment.name):
                pdb = world.pdb(deployment.name, min_available=minimum)
                world.wait_budget(pdb, deployment.spec["replicas"] - minimum)

    def compete(self):
        world, choice = self.world, self.random.choice
        priorities = [20, 100, 200, 300]
        apply_policy(
            world,
            for_={"podSelector": {"matchLabels": {"role": "preemptor"}}},
            take_over=[world.priority_class(priority, never=True) for priority in priorities],
            protect=[{"match": {"podSelector": {"matchLabels": {"app": "app1"}}}, "notice": "1s"}],
        )
        for number in range(PREEMPTORS):
            app = f"urgent{number}"
            self.priorities[app] = choice(priorities)
            asks = choice([{"gpus": 1}, {"gpus": 1, "cpu": 4}, {"gpus": 2}, {"cpu": 4}, {"cpu": 8}])
            labels = {"role": "preemptor"}
            world.pod(app, priority=self.priorities[app], never=True, labels=labels, **asks)
            if number % 10 == 5:
                grown = choice(self.deployments)
                world.patch(grown, {"spec": {"replicas": grown.spec["replicas"] + 2}})

    def is_at_rest(self):
        """Nothing is under way, and `explain` finds a lasting cause for each pod that waits."""
        world = self.world

        def state():
            records = [(record.name, record.phase) for record in world.preemptions()]
            return records, [(p.name, p.node, p.phase, p.terminating) for p in world.pods()]

        if world.holds():
            return False
        records, pods = before = state()
        if any(phase in OPEN_PHASES for _, phase in records):
            return False
        if any(leaving or (node and phase != "Running") for _, node, phase, leaving in pods):
            return False
        waiting = [name for name, node, _, _ in pods if not node and name.startswith("urgent")]
        source = Source(kubeconfig=str(world.cluster.kubeconfig))
        return state() == before and all(
            answer.outcome == "Blocked" and not PASSING_CAUSES & {r.code for r in answer.reasons}
            for answer in answer_targets(source, waiting, world.namespace)
        )


def app_of(pod_name):
    return pod_name.partition("-")[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_churn_breaks_no_budget_evicts_no_equal_and_comes_to_rest(world, operators, seed):
    operator = operators.start("--backoff=500ms", webhooks=False)
    churn = Churn(world, seed)
    churn.fill()

    churn.compete()
    world.wait_for(churn.is_at_rest, timeout=240)

    evicted = world.evicted()
    assert len(evicted) >= 10
    assert [name for name, times in Counter(evicted).items() if times > 1] == []
    assert not world.deletes() + world.deletes(user=SCHEDULER)

    placed = Counter()
    for call in world.writes(user=None):
        app = app_of(call.name or "")
        if call.ok and call.resource == "pods/binding":
            placed[app] += 1
        elif call.ok and call.resource == "pods/eviction":
            placed[app] -= 1
            assert placed[app] >= churn.minimums.get(app, 0), f"{call} broke a budget"

    evicted_for = [
        (victim["name"], record.at("spec.preemptor.name"))
        for record in world.preemptions()
        for victim in record.at("status.victims", [])
        if victim["state"] == "Evicted"
    ]
    assert sorted(victim for victim, _ in evicted_for) == evicted
    for victim, preemptor in evicted_for:
        assert churn.priorities[app_of(victim)] < churn.priorities[preemptor]

    assert not world.holds()
    assert not notices(world)
    assert not [record for record in operator.log_records() if "exception" in record]
