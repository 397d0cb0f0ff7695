"""Pods that could take a preemptor's room, and the gate at which new ones wait."""

from contextlib import suppress

from makeway.fit.node_rules import node_objection
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import workload_of
from makeway.model.kueue import ResourceFlavor
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Phase, Preemption
from makeway.model.selectors import tolerated
from makeway.model.settings import Settings
from makeway.planning.gangs.assignment import assign_first_fit
from makeway.planning.kueue.taints import any_hold, may_taint
from makeway.planning.preemption.preemptor import Preemptor, find_preemptor
from makeway.planning.snapshot import Snapshot, present_world

_STEPS = 300_000
_OWN_GATES = {keys.HOLD_GATE, keys.PLACEMENT_GATE}


def claims_devices(pod: Pod, node: Node) -> bool:
    """Whether it takes DRA devices there. A device plugin's are counted like CPU."""
    extended = (name for container in pod.needs.extended for name in container)
    return bool(pod.needs.claims) or any(not node.allocatable.get(name) for name in extended)


def passes_nomination(pod: Pod, preemptor: Preemptor, node: Node) -> bool:
    """Whether the scheduler would give it the room in spite of the preemptor's nomination."""
    return not preemptor.meets_the_scheduler or any(
        pod.scheduler_priority > own.scheduler_priority
        or (claims_devices(pod, node) and claims_devices(own, node))
        for own in preemptor.distinct_pods
    )


def _may_take_room(pod: Pod, preemptor: Preemptor, node: Node) -> bool:
    """The scheduler clears a nomination when it tries to preempt for the pod, and finds no way."""
    wanted = {name for name, amount in pod.needs.requests.items() if amount and name != "pods"}
    return passes_nomination(pod, preemptor, node) or any(
        not own.never_preempts and any(map(own.needs.requests.get, wanted))
        for own in preemptor.distinct_pods
    )


def gate_wanted(cluster: Cluster) -> bool:
    """Whether the mutating webhook should see all pods, so as to gate rivals."""
    policies = (policy.spec for policy in cluster.all(PreemptionPolicy).values())
    return bool(cluster.indexed(ResourceFlavor, "topology-aware")) and any(
        spec.mode == "Enforce" for spec in policies
    )


def gates_rivals(cluster: Cluster, settings: Settings) -> bool:
    return settings.serves_webhooks and bool(cluster.indexed(ResourceFlavor, "topology-aware"))


def rooms_open_to(cluster: Cluster, pod: Pod, settings: Settings) -> set[str]:
    """The nodes where room is being freed for no lower a priority, and no taint keeps it out."""
    own_gate = keys.WORKLOAD_GATE in pod.gates or keys.WORKLOAD_LABEL in pod.labels
    if pod.node or pod.belongs_to_node or own_gate or not gates_rivals(cluster, settings):
        return set()
    if cluster.ranking:  # the webhook's pod has not been through the cache
        pod = pod.ranked(cluster.ranking.priority_of(cluster, pod))
    tolerant = tolerated(any_hold(settings), pod.needs.tolerations)
    hold, found = frozenset({settings.hold_taint_key}), set()
    for record in cluster.indexed(Preemption, "open").values():
        reference = record.spec.preemptor
        if record.status.phase == Phase.NOTIFYING or pod.priority > (reference.priority or 0):
            continue
        if (gang := workload_of(cluster, pod)) and gang.uid == reference.uid:
            continue
        nodes = [
            node
            for held in record.status.nodes
            if (node := cluster.nodes.get(held.name))
            and (tolerant or not may_taint(cluster, node.name, settings))
            and node_objection(pod.needs, node, hold) is None
        ]
        preemptor = find_preemptor(cluster, reference) if nodes else None
        if preemptor and all(own.key != pod.key for own in preemptor.pods):
            found |= {node.name for node in nodes if _may_take_room(pod, preemptor, node)}
    return found


def free_to_go(snapshot: Snapshot) -> list[Pod]:
    """The pods at the gate that threaten no room any more, or that have a place elsewhere."""
    cluster, world, steps = snapshot.cluster, None, StepLimit(_STEPS)
    gated = cluster.indexed(Pod, ("gate", keys.HOLD_GATE)).values()
    found = []
    for pod in sorted(gated, key=lambda pod: (-pod.priority, pod.created, pod.key)):
        rooms = rooms_open_to(cluster, pod, snapshot.settings)
        # One preemption after another must not keep it from the scheduler for good.
        if not rooms or cluster.paused or snapshot.now > pod.created + snapshot.settings.max_hold:
            found.append(pod)
        elif set(pod.gates) <= _OWN_GATES:  # whoever has another may be about to choose its node
            world = world or present_world(snapshot)
            with suppress(Refused, Exhausted):
                if assign_first_fit(world, pod, sorted(set(world.nodes) - rooms), steps):
                    found.append(pod)
    return found
