"""Whatever costs gangs their members, at rest each is whole, stopped, or stuck with no plan."""

import random
from collections import Counter

import pytest

from makeway.model.units import format_time
from tests.unit.controllers.gang_owner import (
    GROUP,
    NEVER,
    Owner,
    break_node,
    taint_policy,
    take_place,
)
from tests.unit.controllers.gpus import ONE_GPU, Gpus
from tests.unit.virtual.cluster import HIGH, LOW, STOP_SECONDS

GANG, ABOVE = HIGH, HIGH + 1
MAX_HOLD = 40


class Churn:
    """Each pod fills one slot, so that the test can tell by counting what is possible.

    A slot is a GPU, of which a node has two, or else a whole node.
    """

    def __init__(self, virtual, seed, with_gpus):
        self.virtual, self.random = virtual, random.Random(seed)
        self.preempts, self.stops = bool(seed & 1), bool(seed & 2)
        self.bad = set()
        self.gpus, self.needs = (Gpus(virtual), ONE_GPU) if with_gpus else (None, {})
        if self.gpus:
            for index in range(6):
                self.gpus.node(f"n{index}", 2)
            self.slots = self.gpus.all
        else:
            self.slots = {(virtual.node(f"n{index}").name, "") for index in range(10)}
        rule = {"match": {}, "groupBy": [GROUP]}
        virtual.create("PreemptionPolicy", "groups", spec={"mode": "Enforce", "protect": [rule]})
        if self.preempts:
            virtual.policy(notice=self.random.choice(["0s", "5s"]))
        if self.stops:
            waits = {field: self.random.choice(["0s", "5s"]) for field in ("delay", "notice")}
            taint_policy(virtual, drainTaints=["drain"], drainConditions=["Sick"], **waits)
        self.restart_operator()
        self.minimum = {}
        for name, pod_set in {
            "rigid": {"count": 2},
            "elastic": {"count": 3, "minCount": 2},
        }.items():
            virtual.create("Workload", name, spec={"podSets": [pod_set]})
            self.minimum[Owner(virtual, name, pod_set["count"], **self.needs)] = 2
        self.minimum[Owner(virtual, "foreign", 2, gated=False, **NEVER, **self.needs)] = 2
        virtual.run(5)
        for node, gpu in self.free():
            virtual.pod(f"batch-{node}{gpu}", on=node, **self.needs)
        virtual.run(0.1)

    def slot_of(self, pod):
        return self.gpus.held[pod.name] if self.gpus else (pod.node, "")

    def free(self):
        taken = {self.slot_of(pod) for pod in self.virtual.all("Pod") if pod.node}
        return sorted(self.slots - taken - self.bad)

    def restart_operator(self):
        self.virtual.start(max_hold=MAX_HOLD, release_margin=5, backoff=2)

    def lose_a_member(self, step):
        virtual = self.virtual
        members = [(owner, pod) for owner in self.minimum for pod in owner.running()]
        if not members:
            return
        owner, pod = self.random.choice(members)
        node = virtual.get("Node", pod.node)
        cause = self.random.choice(CAUSES + DEVICE_CAUSES * 4 if self.gpus else CAUSES)
        if cause in ("taken by lower", "taken by higher"):
            priority = LOW if "lower" in cause else ABOVE
            take_place(virtual, pod, f"thief-{step}", priority=priority, **self.needs)
        elif cause == "restart":
            virtual.delete(pod)
        elif cause == "preempted by makeway":
            virtual.urgent(f"urgent-{step}", priority=ABOVE, nodeSelector=node.labels, **self.needs)
        elif cause == "never confirmed":
            owner.waits_for_stop = True
            stop = {"deletionTimestamp": format_time(virtual.now + 1)}
            virtual.patch(pod, metadata={**stop, "annotations": {STOP_SECONDS: "1e9"}})
        elif cause in DEVICE_CAUSES:
            self.bad.add(self.slot_of(pod))
            taint = ("drain", "NoSchedule") if "drain" in cause else ("broken", "NoExecute")
            self.gpus.taint(self.slot_of(pod), *taint, by_rule=self.random.random() < 0.5)
        else:
            self.bad.update(slot for slot in self.slots if slot[0] == node.name)
            if cause == "NoExecute":
                break_node(virtual, node.name)
            elif cause == "node deleted":
                virtual.delete(node)
                for each in virtual.all("Pod"):
                    if each.node == node.name:
                        virtual.delete(each)
            else:
                taints = [{"key": "drain", "effect": "NoSchedule"}]
                virtual.patch(node, spec={"taints": taints})
                if cause == "condition":
                    virtual.patch(node, status={"conditions": [{"type": "Sick", "status": "True"}]})

    def state_of(self, owner):
        virtual, lacking = self.virtual, self.minimum[owner] - len(owner.running())
        if self.stops:
            assert not self.bad & {*map(self.slot_of, owner.running())}, "it was not drained"
        if lacking <= 0:
            return "whole"
        batch = {
            self.slot_of(p) for p in virtual.all("Pod") if p.node and p.spec["priority"] < GANG
        }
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
DEVICE_CAUSES = ("device NoExecute", "device drain")


@pytest.mark.parametrize("with_gpus", [False, True], ids=["nodes", "gpus"])
@pytest.mark.parametrize("seed", range(12))
def test_at_rest_no_gang_is_half_alive_in_silence(virtual, seed, with_gpus):
    churn = Churn(virtual, seed, with_gpus)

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
