"""Plans again for an open Preemption, around the victims and nodes that have failed it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from makeway.controllers.eviction.request import Result
from makeway.controllers.locks import named_lock
from makeway.controllers.preemption.hold_taints import hold_values
from makeway.controllers.preemption.open_record import OpenRecord
from makeway.controllers.preemption.planning import quick_decision, thorough_decision
from makeway.controllers.runtime import Runtime
from makeway.model.preemption import Write
from makeway.model.preemption_storage import can_be_stored
from makeway.model.reasons import Reason
from makeway.model.units import to_datetime
from makeway.planning.preemption import records
from makeway.planning.preemption.plan import Decision
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.snapshot import Snapshot, reservation_of

_MOST_PLANS = 10
_PAUSE_FACTOR = 10
"""A stalled Preemption waits this many times as long as its last plan took."""


@dataclass
class Avoided:
    """The victims, by UID, and the nodes that plans go around."""

    victims: set[str] = field(default_factory=set)
    nodes: dict[str, Reason] = field(default_factory=dict)


class Replanner:
    def __init__(self, runtime: Runtime, record: OpenRecord, earlier: Avoided) -> None:
        """`earlier` is from tries that ran out of plans. It counts once this one is refused too."""
        self._runtime = runtime
        self._record = record
        self._plans = 1
        self._budget_refusals: Counter[str] = Counter()
        self._avoided = Avoided()
        self._earlier = earlier
        self.next_plan_at = 0.0
        """Before this, a stalled Preemption is not planned again."""

    @property
    def out_of_plans(self) -> bool:
        return self._plans >= _MOST_PLANS

    @property
    def was_refused(self) -> bool:
        return bool(self._budget_refusals or self._avoided.nodes)

    @property
    def avoided(self) -> Avoided:
        """A copy, with that of earlier tries if it counts."""
        own = self._avoided
        earlier = self._earlier if own.victims or own.nodes else Avoided()
        return Avoided(earlier.victims | own.victims, earlier.nodes | own.nodes)

    @property
    def would_fail_again(self) -> bool:
        """Whether a new Preemption would begin with a plan that has failed."""
        return self.out_of_plans or bool(self._avoided.victims or self._avoided.nodes)

    def victim_refused(self, uid: str, result: Result) -> None:
        """A budget's first refusal is explained by a fresh look at the budget.

        After a second one, the API server knows something that the planner does not.
        """
        self._budget_refusals[uid] += result == Result.BUDGET
        if result == Result.REFUSED or self._budget_refusals[uid] > 1:
            self._avoided.victims.add(uid)

    def avoid_node(self, name: str, cause: Reason) -> None:
        self._avoided.nodes[name] = cause

    def must_change_nodes(self) -> bool:
        """Whether a node of the plan refuses or keeps losing its hold: evictions there are vain."""
        status = self._record.status
        for refusal in status.refusals:
            if refusal.write == Write.HOLD_REMOVED and refusal.count > 1:
                self.avoid_node(refusal.name, refusal.reason)
        return any(node.name in self._avoided.nodes for node in status.nodes)

    async def replan(self, preemptor: Preemptor) -> Decision:
        """Put the new plan into the status and the reservations, or else mark it as stalled."""
        runtime, began, avoided = self._runtime, self._runtime.clock.now(), self.avoided
        options: dict[str, Any] = {
            "replanning": True,
            "refused": avoided.victims,
            "avoided": avoided.nodes,
            "moves_made": sum(v.removed and v.is_move for v in self._record.status.victims),
        }
        async with runtime.reservations.lock:
            if decision := await quick_decision(self._after_evictions(), preemptor, **options):
                self._adopt(preemptor, decision)
                return decision
        # Without the lock. A clash with another plan shows in the check before any eviction.
        # One at a time in a namespace, or a few stalled plans would take every planner's thread.
        async with named_lock(f"replanning/{preemptor.source.namespace}"):
            decision = await thorough_decision(self._after_evictions(), preemptor, **options)
        self._adopt(preemptor, decision)
        now = runtime.clock.now()
        self.next_plan_at = now + _PAUSE_FACTOR * (now - began)
        return decision

    def _after_evictions(self) -> Snapshot:
        """A snapshot that has this record's own evictions, which the cache may not show yet."""
        record = self._record
        record.update_victims()
        snapshot, done = record.snapshot(), records.with_victims(record.status, records.spared)
        own = reservation_of(snapshot.cluster, replace(record.saved, status=done))
        held = {node.name for node in done.nodes}
        targets = tuple(each for each in own.assignments if each.node not in held)
        return replace(
            snapshot, reservations=(*snapshot.reservations, replace(own, assignments=targets))
        )

    def _adopt(self, preemptor: Preemptor, decision: Decision) -> None:
        runtime, record, status = self._runtime, self._record, None
        if decision.plan and not self.out_of_plans:
            holds = hold_values(runtime, preemptor, decision.plan)
            status = records.with_plan(record.status, decision.plan, holds, runtime.settings)
            announced = runtime.executor.notices.announced()
            status = records.with_announced(status, announced, runtime.clock.now())
        if status and can_be_stored(status):
            self._plans += not records.only_members_changed(record.status, status)
            runtime.reservations.move_last(record.owner)
        else:
            status = records.with_victims(record.status, records.spared)
            since = status.stalled_at or to_datetime(runtime.clock.now())
            status = replace(status, stalled_at=since)
        record.status = status
        record.reserve_room()
