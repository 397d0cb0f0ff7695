"""Checks that a Preemption's plan still holds: at each step, and just before each eviction."""

import asyncio
from collections.abc import Hashable

from makeway.controllers.preemption.node_hold import NodeHold
from makeway.controllers.preemption.open_record import OpenRecord
from makeway.controllers.runtime import Runtime
from makeway.fit.dra import unseen_consumers
from makeway.kube.concurrency import gather_bounded
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.reasons import Code, Reason
from makeway.planning.preemption.preemptor import Preemptor, find_preemptor
from makeway.planning.preemption.validation import Validity, recheck

_CHECK_LASTS = 0.25
"""How long a check is trusted, if nothing known to matter has changed."""
_MOST_CHECKS = 3


class PlanCheck:
    def __init__(self, runtime: Runtime, record: OpenRecord, node_hold: NodeHold) -> None:
        self._runtime = runtime
        self._record = record
        self._node_hold = node_hold
        self._checking = asyncio.Lock()
        self._valid_until = 0.0
        self._invalidated = False
        self._checked_under: set[Hashable] = set()

    def invalidate(self) -> None:
        """Something has changed that may break the plan: check it again before any eviction."""
        self._invalidated = True

    async def run(self, preemptor: Preemptor) -> Validity:
        runtime, record, began = self._runtime, self._record, self._runtime.clock.now()
        self._invalidated, self._checked_under = False, self._policies_and_rivals()
        if preemptor.uses_devices and record.planned():
            # A device may be held by a pod that the claim watch has seen, and the pod watch not.
            nodes = (node.name for node in record.status.nodes)
            unseen = {key for node in nodes for key, _ in unseen_consumers(runtime.cluster, node)}
            await gather_bounded(runtime.api.get(Pod, key) for key in unseen)
        record.update_victims()
        behind = runtime.reservations.behind(record.owner)
        snapshot = runtime.snapshot(without={record.owner, *behind})
        current = find_preemptor(snapshot.cluster, record.saved.spec.preemptor)
        if current is None or not current.pods:
            return Validity(Reason(Code.PLAN_CHANGED))
        yielding = tuple(behind.values())
        validity = await asyncio.to_thread(recheck, snapshot, current, record.current(), yielding)
        # A large plan is not to spend most of its time being checked.
        now = runtime.clock.now()
        self._valid_until = now + max(_CHECK_LASTS, 2 * (now - began))
        return validity

    async def still_wanted(self, preemptor: Preemptor) -> bool:
        """The last check before each eviction: the one before may be a slow request or two ago."""
        async with self._checking:
            for _ in range(_MOST_CHECKS):
                if not (self._node_hold.waiting(preemptor) and self._node_hold.in_place()):
                    break
                changed = self._invalidated or self._policies_and_rivals() != self._checked_under
                if not changed and self._runtime.clock.now() < self._valid_until:
                    return True
                if await self.run(preemptor) != Validity():
                    break
            self._invalidated = True
            return False

    def _policies_and_rivals(self) -> set[Hashable]:
        """The policies' versions, and the reservations of higher priority on its nodes."""
        runtime, record = self._runtime, self._record
        policies = runtime.cluster.all(PreemptionPolicy).values()
        priority = record.saved.spec.preemptor.priority or 0
        nodes = {node.name for node in record.status.nodes}
        rivals = (
            owner
            for owner, reservation in runtime.reservations.items()
            if reservation.priority > priority and not nodes.isdisjoint(reservation.holds)
        )
        return {*((policy.uid, policy.metadata.generation) for policy in policies), *rivals}
