"""Nominations that no eviction of the scheduler's will ever make good."""

from collections.abc import Set

from makeway.fit.fitter import DEVICE_CODES, Fitter
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.model.cluster import Cluster
from makeway.model.pod import Pod
from makeway.model.settings import Settings

_STEPS = 5_000


def cannot_be_honoured(cluster: Cluster, pod: Pod, settings: Settings) -> bool:
    """Whether a pod that the scheduler has turned down will not fit its nominated node.

    The scheduler may yet preempt for CPU and the like, but as a rule it frees no device.
    """
    if pod.unschedulable_since is None:
        return False
    state = cluster.states.get(pod.nominated_node)
    if state is None:
        return True
    if not (pod.needs.claims or pod.needs.extended):
        return False
    frees_lower = settings.scheduler_preempts_devices and not pod.never_preempts
    leaving: Set[str] = {
        key
        for key, other in state.pods.items()
        if other.terminating or (frees_lower and other.scheduler_priority < pod.scheduler_priority)
    }
    hold = frozenset({settings.hold_taint_key})
    try:
        fitter = Fitter(cluster, pod, StepLimit(_STEPS), ignore_taints=hold)
        obstacles = fitter.obstacles(state, leaving)
    except (Refused, Exhausted):
        return False
    return any(each.reason.code in DEVICE_CODES or not each.removable for each in obstacles)
