"""One Preemption's grip on its nodes: the hold, the preemptor's toleration, and its nomination."""

from collections.abc import Iterable

from makeway.controllers.preemption.hold_taints import apply_hold, holders, rotate
from makeway.controllers.runtime import Runtime
from makeway.kube.actions.holds import nominate, tolerate
from makeway.kube.concurrency import gather_bounded
from makeway.model.pod import Pod
from makeway.model.preemption import Phase, Preemption
from makeway.model.reservations import hold_taint
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.preemption.validation import too_soon_to_tolerate
from makeway.planning.snapshot import preemption_owner

EXECUTOR = "preemptions"
"""The name of the controller that steps each Preemption."""


class NodeHold:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._nominated: dict[str, str] = {}
        self.nodes: set[str] = set()
        """Every node that it may have tainted, and has not let go of."""

    async def hold(self, record: Preemption, preemptor: Preemptor) -> None:
        """The toleration goes first, so that the hold never keeps out the pod it is for."""
        runtime, nodes = self._runtime, record.status.nodes
        if not self._too_soon(record):
            holds = [hold_taint(runtime.settings.hold_taint_key, node.hold) for node in nodes]
            await gather_bounded(
                tolerate(runtime.api, pod, holds) for pod in self.waiting(preemptor)
            )
        await gather_bounded(apply_hold(runtime, node.name) for node in nodes)
        await self.leave(self.nodes - {node.name for node in nodes}, preemptor)

    def shut_out_the_noticed(self) -> None:
        """Before room is freed: a sharer whose victims are under notice must not take it."""
        cluster, reservations = self._runtime.cluster, self._runtime.reservations
        for node in self.nodes:
            for _, reservation in holders(reservations, node):
                pods = (
                    cluster.pods.get(assignment.pod.key) for assignment in reservation.assignments
                )
                values = (t.value for pod in pods if pod for t in pod.needs.tolerations)
                if reservation.under_notice and reservation.holds[node] in values:
                    self._rotate(node)
                    break

    async def nominate(self, record: Preemption, preemptor: Preemptor) -> None:
        """Once only: the scheduler clears it again for a pod that devices block."""
        assignments = {name: node.name for node in record.status.nodes for name in node.pods}
        if preemptor.meets_the_scheduler and assignments != self._nominated:
            pods = [pod for pod in self.waiting(preemptor) if pod.name in assignments]
            await gather_bounded(
                nominate(self._runtime.api, pod, assignments[pod.name]) for pod in pods
            )
            self._nominated = assignments

    async def leave(self, nodes: Iterable[str], preemptor: Preemptor | None) -> None:
        """Let go of nodes that its reservation no longer names."""
        runtime, nodes = self._runtime, set(nodes)
        waiting = self.waiting(preemptor) if preemptor else []
        for node in nodes if waiting else ():
            self._rotate(node)
        untaints = [apply_hold(runtime, node) for node in nodes]
        nominees = [pod for pod in waiting if pod.nominated_node in nodes]
        await gather_bounded([*untaints, *(nominate(runtime.api, pod, "") for pod in nominees)])
        self.nodes -= nodes

    def waiting(self, preemptor: Preemptor) -> list[Pod]:
        """Those of its pods that still wait, as they are now."""
        found = (self._runtime.cluster.pod(pod.key, pod.uid) for pod in preemptor.pods)
        return [pod for pod in found if pod and pod.waiting]

    def _too_soon(self, record: Preemption) -> bool:
        runtime, status = self._runtime, record.status
        if status.phase == Phase.NOTIFYING:
            sharers = (
                b for node in status.nodes for _, b in holders(runtime.reservations, node.name)
            )
            if not all(reservation.under_notice for reservation in sharers):
                return True
        own = preemption_owner(record.spec.preemptor.uid)
        return status.tolerates_late and too_soon_to_tolerate(runtime.snapshot([own]), record)

    def _rotate(self, node: str) -> None:
        runtime = self._runtime
        rotate(runtime.reservations, node)
        for record in runtime.cluster.indexed(Preemption, ("holds", node)).values():
            runtime.queue.add(EXECUTOR, record.key)
