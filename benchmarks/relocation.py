"""The planner of moves alone, on a generated view whose free GPUs are scattered."""

import random
import statistics
import time
from collections import Counter
from dataclasses import dataclass

from benchmarks import report
from benchmarks.report import seconds
from benchmarks.stage import scaled
from benchmarks.view import (
    GPUS_PER_NODE,
    REPLICAS,
    View,
    in_fresh_process,
    metadata,
    pod_with_claim,
    policy,
)
from makeway.model.deployments import POD_TEMPLATE_HASH, Deployment
from makeway.model.owners import ReplicaSet
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.reasons import Code
from makeway.planning.preemption.planner import decide, prepare
from makeway.planning.snapshot import Snapshot

PLANS = 40
REPLACED_BETWEEN_PLANS = 20
_TEMPLATE = {POD_TEMPLATE_HASH: "5d8f7c"}


class FragmentedView(View):
    """Its pods belong to Deployments. Two nodes in three have a GPU free, and the third none.

    Only that third admits the preemptors that ask for all of a node, so each takes eight moves.
    """

    def __init__(self, nodes):
        super().__init__(nodes)
        for app in {app["name"]: app for app in self._apps}.values():
            self.add(_owners(app["name"], app["namespace"]))

    def _node(self, index):
        node = super()._node(index)
        node["metadata"]["labels"]["full"] = str(index % 3 == 0)
        room = node["status"]["allocatable"]
        room["cpu"] = f"{int(room['cpu'][:-1]) + 4000}m"
        room["memory"] = f"{int(room['memory'][:-2]) + 8192}Mi"
        return node

    def _resident(self, place):
        *claims, (_, pod) = super()._resident(place)
        pod["metadata"]["labels"] |= _TEMPLATE
        pod["metadata"]["ownerReferences"][0]["apiVersion"] = "apps/v1"
        index, slot = divmod(place, len(self._apps) // self.nodes)
        if slot == 0 and index % 3:
            del pod["spec"]["resourceClaims"], pod["status"]["resourceClaimStatuses"]
            claims = []
        return [*claims, (Pod, pod)]


def _owners(name, namespace):
    deployment = metadata(name, namespace)
    owner = {"kind": "Deployment", "name": name, "uid": deployment["uid"], "controller": True}
    spec = {"replicas": REPLICAS, "selector": {"matchLabels": {"app": name, **_TEMPLATE}}}
    replica_set = metadata(name, namespace, uid=name, ownerReferences=[owner])
    return [
        (Deployment, {"metadata": deployment, "spec": {"replicas": REPLICAS}}),
        (ReplicaSet, {"metadata": replica_set, "spec": spec}),
    ]


@dataclass
class MoveTimings:
    first: float
    median: float
    worst: float
    moves: Counter
    fragmented: float


def relocation(scale):
    """In CPU time."""
    sizes = max(scaled(500, scale), 20), max(scaled(5000, scale), 200)
    small, large = (in_fresh_process(stream, nodes) for nodes in sizes)
    case = f"plan with {min(large.moves)} to {max(large.moves)} moves, {sizes[1]:,} nodes"
    grown = f"  growth from {seconds(small.median)} at {sizes[0]:,} nodes"
    return [
        report.alone(f"Median {case}", large.median, seconds, at_most=0.25),
        report.against(grown, small.median, large.median, seconds, at_most=12),
        report.alone("  the worst", large.worst, seconds),
        report.alone("  the first after start-up", large.first, seconds),
        report.alone("Finding a pod Fragmented, with no relocate rule", large.fragmented, seconds),
    ]


def stream(nodes):
    view, rng = FragmentedView(nodes), random.Random(3)
    prepare(Snapshot(view.cluster.fork(), now=time.time()))
    hints = [_decide_for(view, f"stranded-{index}", GPUS_PER_NODE, rng) for index in range(5)]
    assert all(d.blocked_by(Code.FRAGMENTED) and d.helpful_moves for _, d in hints), hints[0]

    spec = {"mode": "Enforce", "relocate": {"for": {}, "from": {}}}
    view.apply([view.event(PreemptionPolicy, "MODIFIED", {**policy()[1], "spec": spec})])
    prepare(Snapshot(view.cluster.fork(), now=time.time()))
    times, moves = [], Counter()
    for index in range(PLANS + 1):
        took, decision = _decide_for(view, f"large-{index}", rng.choice([2, 4, 8, 8]), rng)
        assert decision.plan, decision.reasons
        times.append(took)
        moves[len(decision.plan.victims)] += 1
    first, *rest = times
    fragmented = statistics.median(took for took, _ in hints)
    return MoveTimings(first, statistics.median(rest), max(rest), moves, fragmented)


def _decide_for(view, name, gpus, rng):
    """For a pod of the lowest priority, which only moves can help."""
    needs = {"cpu": rng.randrange(1000, 4000, 50), "memory": rng.randrange(512, 8192, 128)}
    where = {"nodeSelector": {"full": "True"}} if gpus == GPUS_PER_NODE else {}
    objects = pod_with_claim(name, "team-0", gpus=gpus, priority=0, **needs, **where)
    view.add(objects)
    began = time.process_time()
    snapshot = Snapshot(view.cluster.fork(), now=time.time())
    decision = decide(snapshot, view.cluster.pods[f"team-0/{name}"])
    took = time.process_time() - began
    view.delete(objects)
    for _ in range(REPLACED_BETWEEN_PLANS):
        view.apply(view.replacement())
    return took, decision
