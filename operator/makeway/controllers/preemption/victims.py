"""Notifies and removes the victims of one Preemption."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from makeway.controllers.eviction.gangs import stop_gang
from makeway.controllers.runtime import Runtime
from makeway.kube.actions.eviction import Answer, Result
from makeway.kube.actions.notices import give_notice, withdraw_notice
from makeway.kube.client.http import StatusError
from makeway.kube.concurrency import gather_bounded
from makeway.model import keys
from makeway.model.gangs import gang_from, workload_of
from makeway.model.meta import is_true
from makeway.model.pod import Pod
from makeway.model.preemption import Phase, Preemption, RecordedVictim, VictimState
from makeway.model.units import format_time, to_datetime
from makeway.model.workloads import EVICTED

T = TypeVar("T")

CAUSE = "preemption"

_AT_ONCE = 32
_MOST_FAULTS = 4
_STATES = {
    Result.EVICTED: VictimState.EVICTED,
    Result.DELETED: VictimState.DELETED,
    Result.GONE: VictimState.GONE,
}

Party = list[RecordedVictim]
"""One pod, or the members of one gang."""


@dataclass(frozen=True)
class Refusal:
    party: Party
    answer: Answer


class Removal:
    """Remembers what it has done until the record says so, in case writing the record fails."""

    def __init__(self, runtime: Runtime, record: Preemption, *, resumed: bool) -> None:
        self._runtime = runtime
        self._name = record.name
        self._preemptor = record.spec.preemptor
        self._done: dict[str, tuple[VictimState, float]] = {}
        self._faults: Counter[str] = Counter()
        under_way = resumed and record.status.phase == Phase.EVICTING
        self._asked = {v.uid for v in record.status.victims if v.planned and under_way}
        """Victims whose eviction may have been asked for, with no answer seen."""

    def updated(self, victim: RecordedVictim) -> RecordedVictim:
        """The victim's entry, with what has become of the pod since it was written."""
        if not victim.planned:
            return victim
        if victim.uid not in self._done:
            pod = self._pod(victim)
            if pod is not None and not (pod.terminating or pod.finished or self._stopping(victim)):
                return victim
            ours = victim.uid in self._asked and (
                pod is None or not pod.finished or pod.terminating
            )
            self._note(victim, VictimState.EVICTED if ours else VictimState.GONE, pod)
        state, at = self._done[victim.uid]
        evicted_at = None if state == VictimState.GONE else to_datetime(at)
        return replace(victim, state=state, evicted_at=evicted_at)

    async def notify(self, victims: Sequence[RecordedVictim]) -> dict[str, float]:
        """Annotate those that are owed notice. Returns the times that are new, by UID."""
        now = self._runtime.clock.now()
        owed = [victim for victim in victims if victim.notice_seconds]
        new = {v.uid: math.ceil(now + v.notice_seconds) for v in owed if v.evict_at is None}

        async def tell(victim: RecordedVictim) -> None:
            if (pod := self._pod(victim)) is None:
                return
            at = victim.evict_at.timestamp() if victim.evict_at else new[victim.uid]
            told = pod.annotations.get(keys.EVICT_AT)
            # If two plans want the pod, it is told the earlier time.
            if not (told and told < format_time(at) and self._wanted_twice(pod)):
                await give_notice(self._runtime.api, pod, at)
            if victim.uid in new:
                message = f"Will be evicted from {format_time(at)} on, {self._cause(victim)}"
                self._runtime.events.emit(pod, "PreemptionNotice", message, warning=True)

        await gather_bounded(map(tell, owed))
        return dict(new)

    def notice_left(self, victims: Sequence[RecordedVictim]) -> float:
        """Seconds until the last notice ends. The time is the record's, never the annotation's."""
        ends = (
            victim.evict_at.timestamp()
            for victim in victims
            if victim.evict_at
            and (pod := self._pod(victim))
            and pod.annotations.get(keys.READY_TO_EVICT) != "true"
        )
        return max(ends, default=0) - self._runtime.clock.now()

    async def withdraw(self, victims: Iterable[RecordedVictim]) -> None:
        """Take back the notice of those that were spared, unless another plan wants them."""
        wanted = {
            pod.uid
            for reservation in self._runtime.reservations.all()
            for pod in reservation.victims
        }
        spared = (v for v in victims if v.state == VictimState.SPARED and v.uid not in wanted)
        pods = filter(None, map(self._pod, spared))
        await gather_bounded(withdraw_notice(self._runtime.api, pod) for pod in pods)

    async def rehearse(self, victims: Sequence[RecordedVictim]) -> Refusal | None:
        """Dry-run every eviction: a webhook or a missing permission refuses before any is real."""

        async def ask(victim: RecordedVictim) -> Answer:
            pod = self._pod(victim)
            if pod is None:
                return Answer(Result.GONE)
            evict, override = self._runtime.evictor.evict, victim.overrides_budget
            return await self._answer(
                pod, evict(pod, CAUSE, dry_run=True, override_budget=override)
            )

        for victim, answer in zip(victims, await gather_bounded(map(ask, victims)), strict=True):
            if answer.result == Result.GONE:
                self._note(victim, VictimState.GONE, None)
            elif not answer.ok:
                return Refusal([victim], answer)
        return None

    async def remove(
        self, victims: Sequence[RecordedVictim], still_wanted: Callable[[], bool]
    ) -> Refusal | None:
        """Those under a budget go one by one, and first, since those are the ones refused."""
        parties: dict[tuple[str, str], Party] = {}
        for victim in victims:
            name = (victim.namespace, victim.workload) if victim.workload else ("", victim.uid)
            parties.setdefault(name, []).append(victim)
        budgeted = [party for party in parties.values() if any(v.budget for v in party)]
        others = [party for party in parties.values() if not any(v.budget for v in party)]

        async def go(party: Party) -> Refusal | None:
            return await self._remove(party) if still_wanted() else None

        for party in budgeted:
            if refusal := await go(party):
                return refusal
            if self._done.get(party[0].uid, (None,))[0] == VictimState.GONE:
                return None  # its name was taken by a pod that the plan knows nothing of
        return next(filter(None, await gather_bounded(map(go, others))), None)

    async def _remove(self, party: Party) -> Refusal | None:
        runtime = self._runtime
        pods = {victim.uid: pod for victim in party if (pod := self._pod(victim))}
        if not pods:
            return None
        pod = next(iter(pods.values()))
        self._asked.update(pods)
        if party[0].workload and (workload := workload_of(runtime.cluster, pod)):
            overrides = {victim.key for victim in party if victim.overrides_budget}
            gang = gang_from(runtime.cluster, workload)
            message = f"Evicted {self._cause(party[0])}"
            stop = stop_gang(runtime, gang, "Preempted", message, overrides=overrides)
            answer = await self._answer(pod, stop)
        elif party[0].workload:
            answer = Answer(Result.REFUSED, "its Workload has been deleted")
        else:
            override = party[0].overrides_budget
            eviction = runtime.evictor.evict(pod, CAUSE, override_budget=override)
            answer = await self._answer(pod, eviction)
        if not answer.ok:
            self._asked.difference_update(pods)
            return Refusal(party, answer)
        for victim in party:
            self._note(victim, _STATES[answer.result], pods.get(victim.uid))
        return None

    async def _answer(self, pod: Pod, request: Awaitable[Answer]) -> Answer:
        """An error that keeps coming for one pod, as from a broken webhook, is a refusal."""
        try:
            return await request
        except StatusError as error:
            self._faults[pod.uid] += error.status == 500
            if self._faults[pod.uid] < _MOST_FAULTS:
                raise
            return Answer(Result.REFUSED, str(error))

    def _wanted_twice(self, pod: Pod) -> bool:
        reservations = self._runtime.reservations.all()
        return sum(victim.uid == pod.uid for b in reservations for victim in b.victims) > 1

    def _note(self, victim: RecordedVictim, state: VictimState, pod: Pod | None) -> None:
        self._done[victim.uid] = state, self._runtime.clock.now()
        if pod is not None and state != VictimState.GONE:
            how = "Evicted"
            if state == VictimState.DELETED:
                how = f"Deleted through PodDisruptionBudget {victim.budget}"
            self._runtime.events.emit(
                pod, "Preempted", f"{how} {self._cause(victim)}", warning=True
            )

    def _cause(self, victim: RecordedVictim) -> str:
        preemptor = self._preemptor
        same = preemptor.namespace == victim.namespace
        who = f"{preemptor.kind} {preemptor.name}" if same else "work in another namespace"
        return (
            f"to make room for {who}, of priority {preemptor.priority}, under policy"
            f" {victim.policy} (Preemption {self._name})"
        )

    def _stopping(self, victim: RecordedVictim) -> bool:
        """Whether its gang has been told to stop, by a try whose answer was lost."""
        pod = self._pod(victim) if victim.workload and victim.uid in self._asked else None
        workload = pod and workload_of(self._runtime.cluster, pod)
        return bool(workload and is_true(workload.status.conditions, EVICTED))

    def _pod(self, victim: RecordedVictim) -> Pod | None:
        return self._runtime.cluster.pod(victim.key, victim.uid)
