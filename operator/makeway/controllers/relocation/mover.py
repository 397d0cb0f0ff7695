"""The moves of one Preemption, in batches.

A batch of Replace moves is detached together, and no old pod is evicted until every replacement is
available, so that a batch that fails costs nothing. A batch of Restart moves is as many as the
budgets allow, and the next waits until their replacements are Ready.
"""

from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from makeway.controllers.eviction.request import Result
from makeway.controllers.preemption.failed_writes import WriteFailed, writing
from makeway.controllers.preemption.open_record import OpenRecord
from makeway.controllers.preemption.steps import LOOK_AGAIN, SOON, Go, Next
from makeway.controllers.runtime import Runtime
from makeway.kube import metrics
from makeway.kube.actions.detach import detach, reattach
from makeway.kube.concurrency import gather_bounded
from makeway.model.pod import Pod
from makeway.model.preemption import Action, Phase, RecordedVictim, VictimState, Why, Write
from makeway.model.reasons import Code, Reason
from makeway.planning.pdb import Budgets
from makeway.planning.preemption import records
from makeway.planning.preemption.endings import Ending
from makeway.planning.relocation import progress
from makeway.planning.relocation.progress import Setback, move_of
from makeway.planning.relocation.replacements import attached, is_detached, replacement_of

_STATUS_LAG = 5.0
"""How long a budget's or a quota's status may take to show the batch before."""

Wanted = Callable[[], Awaitable[bool]]


class Mover:
    def __init__(self, runtime: Runtime, record: OpenRecord) -> None:
        self._runtime = runtime
        self._record = record
        self._blocked_since: float | None = None

    def in_flight(self) -> list[RecordedVictim]:
        cluster = self._runtime.cluster
        return [v for v in self._record.status.victims if progress.in_flight(cluster, v)]

    def has_detached(self) -> bool:
        return any(victim.action == Action.REPLACE for victim in self.in_flight())

    def observe(self) -> None:
        """Take in what has become of each replacement."""
        record = self._record
        if any(victim.move for victim in record.status.victims):
            snapshot = record.snapshot()
            self._change(self.in_flight(), lambda victim: progress.observed(snapshot, victim))

    def awaits_scheduling(self) -> bool:
        record = self._record
        return any(progress.awaits_scheduling(record.snapshot(), v) for v in self.in_flight())

    async def setback(self) -> Ending | None:
        for victim in self.in_flight():
            if found := progress.setback(self._record.snapshot(), self._record.status, victim):
                return await self.fail(victim.uid, found)
        return None

    async def fail(self, uid: str, setback: Setback) -> Ending:
        """Saved before anything is undone, so that a restart does not try the move again."""
        (victim,) = (each for each in self._record.status.victims if each.uid == uid)
        cause = setback.cause[: records.ANSWER_KEPT]
        if setback.avoid:
            self._change([victim], lambda v: replace(v, move=replace(move_of(v), failure=cause)))
            await self._record.save()
        self._tell(victim, "MoveFailed", f"The move to node {victim.to} failed: {cause}.", True)
        reason = Reason(Code.MOVE_FAILED, victim.name, victim.namespace, detail=cause)
        return Ending(Why.MOVE_FAILED, "The moves were given up", [reason], failed=True)

    async def advance(self, wanted: Wanted) -> Next | None:
        """For a plan that has just been checked. None once no move is left to wait for."""
        batch = self.in_flight()
        if not batch:
            waiting = any(victim.move for victim in self._record.planned())
            return await self._begin() if waiting else None
        to_go = [victim for victim in batch if victim.planned]
        if due := progress.to_detach(self._runtime.cluster, to_go, steered=self._steered):
            if not await self._last_check(wanted, ()):
                return SOON
            await gather_bounded(map(self._detach, due))
        times = [progress.evictable_since(self._runtime.cluster, victim) for victim in to_go]
        if not to_go or None in times:
            return await self._wait(f"{records.count(len(batch), 'replacement')} to be Ready")
        since = max(filter(None, times))
        if (left := since - self._runtime.clock.now()) > 0:
            return await self._wait("minReadySeconds to pass", left)
        return await self._evict(to_go, wanted, since)

    async def put_back(self, victims: Sequence[RecordedVictim]) -> None:
        """Those that were spared. If that is refused, the sweeper tries again."""
        for victim in victims:
            pod = self._record.victims.pod(victim)
            if victim.state != VictimState.SPARED or not (pod and victim.move):
                continue
            if is_detached(pod) and not pod.terminating:
                replacement = replacement_of(self._runtime.cluster, victim)
                try:
                    with writing(Write.REATTACHMENT, pod):
                        await reattach(self._runtime.api, pod, replacement)
                except WriteFailed as failure:
                    self._record.note_refusal(failure.refusal)
                else:
                    self._tell(victim, "MoveUndone", "Given back to its ReplicaSet: it stays here.")

    def count_outcomes(self) -> None:
        for victim in self._record.status.victims:
            if victim.move and victim.move.started_at:
                done = "Moved" if victim.removed else "CalledOff"
                metrics.MOVES.labels(victim.action, "Failed" if victim.move.failure else done).inc()

    async def _begin(self) -> Next:
        runtime, record, snapshot = self._runtime, self._record, self._record.snapshot()
        batch = progress.next_batch(snapshot, record.status, steered=self._steered)
        if not batch.victims:
            self._blocked_since = None if batch.passes else self._blocked_since or snapshot.now
            if self._blocked_since and snapshot.now >= self._blocked_since + _STATUS_LAG:
                self._blocked_since = None
                return Go.REPLAN
            return await self._wait(f"the next move: {batch.cause}", SOON)
        self._blocked_since = None
        if wait := runtime.rate_limit.wait_for(len(batch.victims)):
            return await record.wait_for_rate_limit(wait)
        self._change(batch.victims, lambda victim: progress.started(snapshot, victim))
        await record.save(reason=Why.MOVING, message=records.intent(record.status))
        for victim in batch.victims:
            how = "Its replacement starts first"
            if victim.action == Action.RESTART:
                how = f"It is evicted first, since {move_of(victim).why_restart}"
            cause = record.victims.cause(victim)
            self._tell(victim, "Moving", f"Moving to node {victim.to} {cause}. {how}.")
        return 0

    @property
    def _steered(self) -> bool:
        """Whether replacements are nominated to their targets."""
        return bool(self._runtime.sees_new_pods)

    async def _detach(self, victim: RecordedVictim) -> None:
        pod = self._record.victims.pod(victim)
        if pod and (deployment := progress.deployment_for(self._runtime.cluster, victim)):
            with writing(Write.DETACHMENT, pod):
                await detach(self._runtime.api, pod, deployment)

    async def _evict(self, victims: Sequence[RecordedVictim], wanted: Wanted, since: float) -> Next:
        record = self._record
        # These pods' budget is paid for already: by a replacement, or when the batch was chosen.
        budgets = Budgets(replace(record.snapshot(), reservations=()))
        allowed: list[tuple[RecordedVictim, Pod]] = []
        stuck, cause = victims[0], ""
        for victim in victims:
            if pod := record.victims.pod(victim):
                if refusal := budgets.refusal([*(each for _, each in allowed), pod]):
                    stuck, cause = victim, refusal.message()
                else:
                    allowed.append((victim, pod))
        retry_in = SOON
        if going := [victim for victim, _ in allowed]:
            await record.save()
            request = await record.victims.evict(going, lambda: self._last_check(wanted, going))
            record.update_victims()
            self._change((), lambda victim: victim)
            answers = ((v, request.results.get(v.uid)) for v in going)
            stuck, answer = next(((v, a) for v, a in answers if a and not a.ok), (stuck, None))
            if answer is None:
                await record.save()
                return 0
            if answer.result == Result.LIMIT:
                return await record.wait_for_rate_limit(answer.retry_in)
            cause, retry_in = f"its eviction was refused: {answer.message}", answer.retry_in or SOON
            if answer.result == Result.REFUSED:
                return await self.fail(stuck.uid, Setback(cause))
            if answer.result not in (Result.BUDGET, Result.FAILED):
                return await self._wait(f"the eviction of {stuck.key}: {answer.message}", retry_in)
        if self._runtime.clock.now() >= since + self._runtime.settings.refusal_wait:
            return await self.fail(stuck.uid, Setback(cause))
        return await self._wait(f"the eviction of {stuck.key}: {cause}", retry_in)

    async def _last_check(self, wanted: Wanted, going: Sequence[RecordedVictim]) -> bool:
        if not await wanted():
            return False
        snapshot, status = self._record.snapshot(), self._record.status
        if snapshot.cluster.paused or not self._runtime.cache.fresh:
            return False
        if any(progress.setback(snapshot, status, victim) for victim in self.in_flight()):
            return False
        return all(progress.evictable_since(snapshot.cluster, victim) for victim in going)

    async def _wait(self, what: str, seconds: float = LOOK_AGAIN) -> float:
        await self._record.save(reason=Why.MOVING, message=f"Waiting for {what}.")
        return min(seconds, LOOK_AGAIN)

    def _change(
        self, victims: Sequence[RecordedVictim], change: Callable[[RecordedVictim], RecordedVictim]
    ) -> None:
        """The hold's deadline follows: it lasts for as long as the moves make progress."""
        record, uids = self._record, {victim.uid for victim in victims}
        status = records.with_victims(record.status, lambda v: change(v) if v.uid in uids else v)
        if status.phase == Phase.EVICTING:
            last = records.last_moment(status, self._runtime.settings)
            status = records.with_deadline(status, last)
        record.status = status

    def _tell(self, victim: RecordedVictim, reason: str, message: str, bad: bool = False) -> None:
        pod = self._record.victims.pod(victim) or replacement_of(self._runtime.cluster, victim)
        if pod:
            self._runtime.events.emit(attached(pod, move_of(victim)), reason, message, warning=bad)
