"""Whatever costs gangs their members, at rest each is whole, stopped, or stuck with no plan."""

import random
from collections import Counter

import pytest

from makeway.model.units import format_time
from tests.unit.controllers.gang_owner import GROUP, Owner, break_node, taint_policy, take_place
from tests.unit.virtual.cluster import HIGH, LOW, STOP_SECONDS

GANG, ABOVE = HIGH, HIGH + 1
MAX_HOLD = 40
NEVER = {"priorityClassName": "urgent", "preemptionPolicy": "Never"}


class Churn:
    """Every node has room for one pod, so that the test can tell by counting what is possible."""

    def __init__(self, virtual, seed):
        self.virtual, self.random = virtual, random.Random(seed)
        self.preempts, self.stops = bool(seed & 1), bool(seed & 2)
        self.bad = set()
        for index in range(10):
            virtual.node(f"n{index}")
        rule = {"match": {}, "groupBy": [GROUP]}
        virtual.create("PreemptionPolicy", "groups", spec={"mode": "Enforce", "protect": [rule]})
        if self.preempts:
            virtual.policy(notice=self.random.choice(["0s", "5s"]))
        if self.stops:
            delay = self.random.choice(["0s", "5s"])
            taint_policy(virtual, delay=delay, drainTaints=["drain"], drainConditions=["Sick"])
        self.restart_operator()
        self.minimum = {}
        for name, pod_set in {
            "rigid": {"count": 2},
            "elastic": {"count": 3, "minCount": 2},
        }.items():
            virtual.create("Workload", name, spec={"podSets": [pod_set]})
            self.minimum[Owner(virtual, name, pod_set["count"])] = 2
        self.minimum[Owner(virtual, "foreign", 2, gated=False, **NEVER)] = 2
        virtual.run(5)
        for node in self.free():
            virtual.pod(f"batch-{node}", on=node)

    def free(self):
        taken = {pod.node for pod in self.virtual.all("Pod")}
        return sorted({node.name for node in self.virtual.all("Node")} - taken - self.bad)

    def restart_operator(self):
        self.virtual.start(max_hold=MAX_HOLD, release_margin=5, backoff=2)

    def lose_a_member(self, step):
        virtual = self.virtual
        members = [(owner, pod) for owner in self.minimum for pod in owner.running()]
        if not members:
            return
        owner, pod = self.random.choice(members)
        node, cause = virtual.get("Node", pod.node), self.random.choice(CAUSES)
        if cause in ("taken by lower", "taken by higher"):
            priority = LOW if "lower" in cause else ABOVE
            take_place(virtual, pod, f"thief-{step}", priority=priority)
        elif cause == "restart":
            virtual.delete(pod)
        elif cause == "preempted by makeway":
            virtual.urgent(f"urgent-{step}", priority=ABOVE, nodeSelector=node.labels)
        elif cause == "never confirmed":
            owner.waits_for_stop = True
            stop = {"deletionTimestamp": format_time(virtual.now + 1)}
            virtual.patch(pod, metadata={**stop, "annotations": {STOP_SECONDS: "1e9"}})
        else:
            self.bad.add(node.name)
            if cause == "NoExecute":
                break_node(virtual, node.name)
            elif cause == "node deleted":
                virtual.delete(node)
                virtual.delete(pod)
            else:
                taints = [{"key": "drain", "effect": "NoSchedule"}]
                virtual.patch(node, spec={"taints": taints})
                if cause == "condition":
                    virtual.patch(node, status={"conditions": [{"type": "Sick", "status": "True"}]})

    def state_of(self, owner):
        virtual, lacking = self.virtual, self.minimum[owner] - len(owner.running())
        if lacking <= 0:
            return "whole"
        batch = {p.node for p in virtual.all("Pod") if p.node and p.spec["priority"] < GANG}
        room = len(self.free()) + self.preempts * len(batch - self.bad)
        waiting = [pod for pod in owner.pods() if not pod.node]
        assert len(waiting) < lacking or room < lacking, f"{owner.name} could be made whole"
        if not owner.running():
            return "stopped"
        if workload := virtual.get("Workload", owner.name):
            assert workload.is_true("Stuck"), workload.status
            assert not self.stops or len(waiting) < lacking, f"{owner.name} could be stopped"
        else:
            said = "".join(virtual.events(pod.name, "Stuck") for pod in owner.pods())
            assert said or len(waiting) < lacking  # nothing tells how large it should be
        return "stuck"


CAUSES = (
    *("restart", "taken by lower", "taken by higher", "preempted by makeway"),
    *("NoExecute", "node deleted", "drain", "condition", "never confirmed"),
)


@pytest.mark.parametrize("seed", range(12))
def test_at_rest_no_gang_is_half_alive_in_silence(virtual, seed):
    churn = Churn(virtual, seed)

    for step in range(6):
        churn.lose_a_member(step)
        virtual.run(churn.random.choice([0, 0.3, 2, 10]))
        if churn.random.random() < 0.15:
            churn.restart_operator()
    virtual.run(3 * MAX_HOLD)
    evicted = virtual.evicted()

    states = Counter(churn.state_of(owner) for owner in churn.minimum)
    virtual.run(20)
    assert (virtual.evicted(), virtual.holds()) == (evicted, []), states
    if not (churn.preempts or churn.stops):
        assert not [name for name in evicted if name.startswith(("batch", "thief", "foreign"))]
