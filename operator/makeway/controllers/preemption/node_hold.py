"""What one Preemption writes to keep its room: the hold, its toleration, and the nomination."""

from collections import Counter
from collections.abc import Iterable
from itertools import compress

from makeway.controllers.preemption.failed_writes import WriteFailed, writing
from makeway.controllers.preemption.hold_taints import apply_hold, holders, rotate
from makeway.controllers.runtime import Runtime
from makeway.kube.actions.holds import nominate, tolerate
from makeway.kube.client.http import Unreachable
from makeway.kube.concurrency import gather_bounded
from makeway.model.backoff import backoff_after
from makeway.model.pod import Pod
from makeway.model.preemption import Phase, Preemption, Write
from makeway.model.reservations import hold_taint
from makeway.planning.gangs.unfilled_slots import vacancies
from makeway.planning.kueue.taints import may_taint
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.preemption.validation import too_soon_to_tolerate
from makeway.planning.snapshot import preemption_owner

PREEMPTIONS = "preemptions"
"""The name of the controller that steps each Preemption."""
_LONGEST_WITHOUT_HOLD = 30


class NodeHold:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._nominated: dict[str, str] = {}
        self._placed: set[str] = set()
        self._toleration_tried = False
        self._removals: Counter[str] = Counter()
        self._place_again_at: dict[str, float] = {}
        self._leaving: set[str] = set()
        self.nodes: set[str] = set()
        """Every node that it may have tainted, and has not let go of."""

    async def hold(self, record: Preemption, preemptor: Preemptor) -> None:
        """The toleration goes first, so that the hold never keeps out the pod it is for."""
        runtime, nodes = self._runtime, record.status.nodes
        later = self._too_soon(record)
        # One that is to come after the evictions is tried in a dry run, lest they be in vain.
        if not (later and self._toleration_tried):
            await self._let_in(record, self.waiting(preemptor), dry_run=later)
            self._toleration_tried = True
        now = runtime.clock.monotonic()
        due = [node.name for node in nodes if now >= self._place_again_at.get(node.name, now)]
        self._leaving.difference_update(node.name for node in nodes)
        tainted = await gather_bounded(self._apply(name, Write.HOLD) for name in due)
        self._placed.difference_update(due)
        self._placed.update(compress(due, tainted))
        if not all(tainted) and record.status.phase == Phase.EVICTING:
            await self._nominate_first(record, preemptor)
        await self.leave(self.nodes - {node.name for node in nodes}, preemptor)

    async def let_in_admitted(self, record: Preemption, preemptor: Preemptor) -> None:
        """Until a gang is bound, a member may be recreated, or a sharer change the hold's value."""
        assert preemptor.gang is not None
        places = (*preemptor.gang.places, *vacancies(preemptor.gang))
        placed = {place.pod.uid for place in places if place.pod and place.node in self.nodes}
        if pods := [pod for pod in self.waiting(preemptor) if pod.uid in placed]:
            await self._let_in(record, pods, dry_run=False)

    def in_place(self) -> bool:
        nodes, key = self._runtime.cluster.nodes, self._runtime.settings.hold_taint_key
        return all(name in nodes and nodes[name].taint(key) for name in self._placed)

    def take_removed(self) -> list[str]:
        """The nodes from which someone else has removed the hold since it was last placed."""
        nodes, key = self._runtime.cluster.nodes, self._runtime.settings.hold_taint_key
        removed = sorted(n for n in self._placed if n in nodes and not nodes[n].taint(key))
        self._placed.difference_update(removed)
        # A node that a new plan has left may have been released for another Preemption.
        removed = [name for name in removed if holders(self._runtime.reservations, name)]
        # makeway itself takes the taint off for a gang that has been assigned to the node since.
        removed = [
            n for n in removed if may_taint(self._runtime.cluster, n, self._runtime.settings)
        ]
        self._removals.update(removed)
        for name in removed:
            # Once may be a slip. To answer every removal at once would be a write loop.
            if (repeats := self._removals[name] - 1) > 0:
                delay = backoff_after(repeats, 1, _LONGEST_WITHOUT_HOLD)
                self._place_again_at[name] = self._runtime.clock.monotonic() + delay
        return removed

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
            self._nominated = assignments
            try:
                await gather_bounded(self._nominate(pod, assignments[pod.name]) for pod in pods)
            except Unreachable:
                self._nominated = {}
                raise

    async def leave(self, nodes: Iterable[str], preemptor: Preemptor | None) -> None:
        """Let go of nodes that its reservation no longer names."""
        nodes = set(nodes)
        waiting = self.waiting(preemptor) if preemptor else []
        for node in nodes - self._leaving if waiting else ():
            self._rotate(node)
        self._leaving |= nodes  # a release that is tried again needs no further new value
        self._placed -= nodes
        await gather_bounded(self._apply(node, Write.RELEASE) for node in nodes)
        await gather_bounded(self._nominate(p, "") for p in waiting if p.nominated_node in nodes)
        self.nodes -= nodes

    def waiting(self, preemptor: Preemptor) -> list[Pod]:
        """Those of its pods that still wait, as they are now."""
        found = (self._runtime.cluster.pod(pod.key, pod.uid) for pod in preemptor.pods)
        return [pod for pod in found if pod and pod.waiting]

    async def _let_in(self, record: Preemption, pods: Iterable[Pod], *, dry_run: bool) -> None:
        key = self._runtime.settings.hold_taint_key
        holds = [hold_taint(key, node.hold) for node in record.status.nodes]

        async def let_in(pod: Pod) -> None:
            with writing(Write.TOLERATION, pod):
                await tolerate(self._runtime.api, pod, holds, dry_run=dry_run)

        await gather_bounded(map(let_in, pods))

    async def _apply(self, name: str, write: Write) -> bool:
        if node := self._runtime.cluster.nodes.get(name):
            with writing(write, node):
                return await apply_hold(self._runtime, name)
        return True

    async def _nominate_first(self, record: Preemption, preemptor: Preemptor) -> None:
        """Without a taint the nomination keeps the room, so nobody is evicted until it is made."""
        try:
            await self.nominate(record, preemptor)
        except WriteFailed:
            self._nominated = {}
            raise

    async def _nominate(self, pod: Pod, node: str) -> None:
        with writing(Write.NOMINATION, pod):
            await nominate(self._runtime.api, pod, node)

    def _too_soon(self, record: Preemption) -> bool:
        runtime, status = self._runtime, record.status
        if status.phase == Phase.NOTIFYING:
            sharers = (
                each
                for node in status.nodes
                for _, each in holders(runtime.reservations, node.name)
            )
            if not all(reservation.under_notice for reservation in sharers):
                return True
        own = preemption_owner(record.spec.preemptor.uid)
        return status.tolerates_late and too_soon_to_tolerate(runtime.snapshot([own]), record)

    def _rotate(self, node: str) -> None:
        runtime = self._runtime
        rotate(runtime.reservations, node)
        for record in runtime.cluster.indexed(Preemption, ("holds", node)).values():
            if runtime.reservations.get(preemption_owner(record.spec.preemptor.uid)):
                runtime.queue.add(PREEMPTIONS, record.key)
