"""What the stock scheduler's own preemption would do."""

from collections import Counter

from makeway.fit.fitter import DEVICE_CODES, Fitter
from makeway.model.cluster import NodeState
from makeway.model.pod import Pod
from makeway.planning.pdb import Budgets
from makeway.planning.preemption.victims.candidates import start_of
from makeway.planning.snapshot import Snapshot

SCHEDULER_DISRUPTION = "PreemptionByScheduler"


def stock_victims(fitter: Fitter, state: NodeState, budgets: Budgets) -> list[Pod]:
    """Whom the scheduler would delete on the node. None if it cannot, or need not, make room.

    It takes every pod of lower priority away, which frees no device, and gives back what it can:
    first those that break a budget, then from the most important down.
    """
    obstacles = fitter.obstacles(state)
    if not obstacles or any(o.reason.code in DEVICE_CODES or not o.removable for o in obstacles):
        return []
    lower = [pod for pod in state.pods.values() if pod.priority < fitter.pod.priority]
    gone = frozenset(pod.key for pod in lower)
    if fitter.obstacles(state, gone):
        return []
    lower.sort(key=lambda pod: (-pod.priority, start_of(pod), pod.key))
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


def scheduler_victims_leaving(snapshot: Snapshot, pod: Pod) -> list[Pod]:
    """The pods that the scheduler has preempted for this one, and is itself waiting for."""
    return [
        other
        for other in snapshot.cluster.pods_on(pod.nominated_node).values()
        if other.terminating
        and other.disruption == SCHEDULER_DISRUPTION
        and other.priority < pod.priority
        and not snapshot.overdue(other)
    ]
