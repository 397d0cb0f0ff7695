"""Watches the stock scheduler's own preemption, where that gets in makeway's way."""

import structlog

from makeway.controllers.preemption.pending import CHORES
from makeway.controllers.preemption.policy_status import SCHEDULER_FREES_DEVICES
from makeway.controllers.runtime import Controller, Runtime
from makeway.kube.actions.holds import nominate
from makeway.model.meta import Stored
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.planning.nominations import cannot_be_honoured
from makeway.planning.policy import Policies
from makeway.planning.preemption.default_preemption import (
    SCHEDULER_DISRUPTION,
    preempted_for_devices,
)

log = structlog.get_logger()

_LOOK_AGAIN = 3.0


class StockSchedulerController(Controller):
    """Keyed by nominated pod. Withdraws a nomination that only keeps other pods off a node."""

    name = "nominations"
    watches = (Pod,)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._suspect: dict[str, tuple[str, str]] = {}
        """The UID and node of each nomination that could not be honoured at the last look."""

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if not isinstance(new, Pod):
            return
        if new.waiting and new.nominated_node and new.unschedulable_since is not None:
            if not (isinstance(old, Pod) and old.nominated_node == new.nominated_node):
                self.enqueue(new.key, delay=0.05)
            self.enqueue(new.key, delay=_LOOK_AGAIN)
        elif new.disruption == SCHEDULER_DISRUPTION and new.occupies:
            self._look_for_device_preemption(new)

    def resync(self) -> None:
        for key in self.runtime.cluster.indexed(Pod, "nominated"):
            self.enqueue(key)

    async def reconcile(self, key: str) -> float | None:
        runtime, cluster = self.runtime, self.runtime.cluster
        suspect = self._suspect.pop(key, None)
        pod = runtime.cluster.indexed(Pod, "nominated").get(key)
        if pod is None or pod.unschedulable_since is None:
            return None
        for other in runtime.cluster.pods_on(pod.nominated_node).values():
            self._look_for_device_preemption(other)
        if runtime.settings.dry_run or not Policies(cluster).in_force:
            return None
        if runtime.reservations.assigns(key) or runtime.cluster.paused:
            return _LOOK_AGAIN
        if not (self._waits_for_nothing(pod) or cannot_be_honoured(cluster, pod, runtime.settings)):
            return _LOOK_AGAIN
        # Claims are released a moment after their pods, so one look is not enough.
        if suspect != (pod.uid, pod.nominated_node):
            self._suspect[key] = pod.uid, pod.nominated_node
            return _LOOK_AGAIN
        await nominate(runtime.api, pod, "")
        message = f"It cannot fit node {pod.nominated_node}, whose room it kept from other pods"
        runtime.events.emit(pod, "NominationWithdrawn", message, warning=True)
        return None

    def _waits_for_nothing(self, pod: Pod) -> bool:
        """The scheduler neither preempts for such a pod, nor ever clears its nomination."""
        others = self.runtime.cluster.pods_on(pod.nominated_node).values()
        return pod.never_preempts and not any(other.terminating for other in others)

    def _look_for_device_preemption(self, victim: Pod) -> None:
        runtime = self.runtime
        if runtime.settings.scheduler_preempts_devices or runtime.scheduler_freed_devices:
            return
        if preemptor := preempted_for_devices(runtime.cluster, victim):
            runtime.scheduler_freed_devices = True
            log.warning(SCHEDULER_FREES_DEVICES, victim=victim.key, preemptor=preemptor.key)
            runtime.events.emit(
                preemptor, "SchedulerPreemptsDevices", SCHEDULER_FREES_DEVICES, warning=True
            )
            for name in runtime.cluster.all(PreemptionPolicy):
                runtime.queue.add(CHORES, name)
