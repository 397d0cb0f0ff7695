"""What the stock scheduler's own preemption would do."""

from collections import Counter
from contextlib import suppress

from makeway.fit.fitter import DEVICE_CODES, Fitter
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.model.cluster import Cluster, NodeState
from makeway.model.devices import ResourceClaim, ResourceSlice
from makeway.model.meta import key_of
from makeway.model.pod import Pod
from makeway.planning.pdb import Budgets
from makeway.planning.preemption.victims.candidates import start_of
from makeway.planning.snapshot import Snapshot

_STEPS = 5_000
SCHEDULER_DISRUPTION = "PreemptionByScheduler"


def stock_victims(
    snapshot: Snapshot, fitter: Fitter, state: NodeState, budgets: Budgets
) -> list[Pod]:
    """Whom the scheduler would delete on the node. None if it cannot, or need not, make room.

    It takes every pod of lower priority away, and gives back what it can: first those that break
    a budget, then from the most important down. It frees no device, or with
    `--scheduler-preempts-devices` only those that are local to the node.
    """
    obstacles = fitter.obstacles(state)
    if not obstacles or not all(obstacle.removable for obstacle in obstacles):
        return []
    for_devices = any(obstacle.reason.code in DEVICE_CODES for obstacle in obstacles)
    if for_devices and not snapshot.settings.scheduler_preempts_devices:
        return []
    lower = [
        pod for pod in state.pods.values() if pod.scheduler_priority < fitter.pod.scheduler_priority
    ]
    if for_devices:
        lower = [pod for pod in lower if not holds_remote_devices(snapshot.cluster, pod)]
    gone = frozenset(pod.key for pod in lower)
    if fitter.obstacles(state, gone):
        return []
    lower.sort(key=lambda pod: (-pod.scheduler_priority, start_of(pod), pod.key))
    spent: Counter[str] = Counter()
    violating = set()
    for pod in lower:
        for budget in budgets.covering(pod):
            spent[budget.key] += 1
            if spent[budget.key] > budget.status.disruptions_allowed:
                violating.add(pod.key)
    for pod in sorted(lower, key=lambda pod: pod.key not in violating):
        if not fitter.obstacles(state, gone - {pod.key}):
            gone -= {pod.key}
    return [pod for pod in lower if pod.key in gone]


def holds_remote_devices(cluster: Cluster, pod: Pod) -> bool:
    """Whether it holds devices that other nodes can reach too."""
    claims = (cluster.get(ResourceClaim, key_of(pod.namespace, n)) for n in pod.claim_names())
    pools = {pool for claim in claims if claim for pool in claim.pools}
    slices = (s for pool in pools for s in cluster.indexed(ResourceSlice, ("pool", *pool)).values())
    return any(not each.spec.node_name for each in slices)


def preempted_for_devices(cluster: Cluster, victim: Pod) -> Pod | None:
    """The pod for whose devices alone the scheduler has preempted this one, if there is one."""
    state = cluster.states.get(victim.node)
    if state is None or victim.disruption != SCHEDULER_DISRUPTION:
        return None
    for pod in cluster.indexed(Pod, "nominated").values():
        if pod.nominated_node == victim.node and pod.scheduler_priority > victim.scheduler_priority:
            with suppress(Refused, Exhausted):
                obstacles = Fitter(cluster, pod, StepLimit(_STEPS)).obstacles(state)
                only_devices = all(each.reason.code in DEVICE_CODES for each in obstacles)
                if only_devices and any(victim.key in each.freeable for each in obstacles):
                    return pod
    return None


def scheduler_victims_leaving(snapshot: Snapshot, pod: Pod) -> list[Pod]:
    """The pods that the scheduler has preempted for this one, and is itself waiting for."""
    return [
        other
        for other in snapshot.cluster.pods_on(pod.nominated_node).values()
        if other.terminating
        and other.disruption == SCHEDULER_DISRUPTION
        and other.scheduler_priority < pod.scheduler_priority
        and not snapshot.overdue(other)
    ]
