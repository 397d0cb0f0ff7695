"""The victims of one Preemption: their notices, their eviction, and what became of each."""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from makeway.controllers.eviction.request import Cause, EvictionGroup, EvictionRequest, Result
from makeway.controllers.preemption.failed_writes import writing
from makeway.controllers.runtime import Runtime
from makeway.kube.client.http import StatusError
from makeway.model.gangs.registry import gang_from, workload_of
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption, RecordedVictim, VictimState, Write
from makeway.model.units import format_time, to_datetime
from makeway.planning.preemption.records import (
    cause_for_victim,
    observed_state,
    possibly_asked,
    with_work_lost,
)
from makeway.planning.preemption.victims.work_lost import Work, work_of
from makeway.planning.relocation.replacements import attached

_STATES = {
    Result.EVICTED: VictimState.EVICTED,
    Result.DELETED: VictimState.DELETED,
}


class Victims:
    """Remembers what was done until the record says so, in case writing the record fails."""

    def __init__(self, runtime: Runtime, record: Preemption, *, resumed: bool) -> None:
        self._runtime = runtime
        self._name = record.name
        self._preemptor = record.spec.preemptor
        self._done: dict[str, tuple[VictimState, float]] = {}
        self._work: dict[str, Work] = {}
        """By UID, as it was when the eviction was asked for."""
        self._request = EvictionRequest(Cause.PREEMPTION, ())
        self._told = {v.uid for v in record.status.victims if resumed and v.evict_at}
        self._asked = possibly_asked(record.status) if resumed else set()
        """Victims whose eviction may have been asked for, with no answer seen."""

    def updated(self, victim: RecordedVictim) -> RecordedVictim:
        """The victim's entry, with what has become of the pod since it was written."""
        if not victim.planned:
            return victim
        if victim.uid not in self._done:
            if (state := self._state(victim)) == VictimState.PLANNED:
                return victim
            self._done[victim.uid] = state, self._runtime.clock.now()
        state, at = self._done[victim.uid]
        evicted_at = None if state == VictimState.GONE else to_datetime(at)
        victim = with_work_lost(victim, self._work.get(victim.uid))
        return replace(victim, state=state, evicted_at=evicted_at)

    def notice_times(self, victims: Sequence[RecordedVictim]) -> dict[str, float]:
        """By UID, the times that are new. None is earlier than one announced for another cause."""
        now, announced = self._runtime.clock.now(), self._runtime.executor.notices.announced()
        return {
            victim.uid: max(math.ceil(now + victim.notice_seconds), _earliest(victim), told)
            for victim in victims
            if victim.evict_at is None
            and ((told := announced.get(victim.uid, 0)) > now or victim.notice_seconds)
        }

    async def notify(self, victims: Sequence[RecordedVictim]) -> None:
        """Tell each its time, which must be reserved already."""
        owed = [
            (v, v.evict_at.timestamp(), pod) for v in victims if v.evict_at and (pod := self.pod(v))
        ]
        notices = self._runtime.executor.notices
        await notices.publish((pod for _, _, pod in owed), partial(writing, Write.NOTICE))
        for victim, at, pod in owed:
            if victim.uid not in self._told:
                self._told.add(victim.uid)
                message = f"Will be evicted from {format_time(at)} on, {self.cause(victim)}"
                self._runtime.events.emit(pod, "PreemptionNotice", message, warning=True)

    def notice_end(self, victims: Sequence[RecordedVictim]) -> float:
        """When the last notice ends. The time is the record's, never the annotation's."""
        told = (v for v in victims if (pod := self.pod(v)) and not pod.ready_to_evict)
        return max((victim.evict_at.timestamp() for victim in told if victim.evict_at), default=0)

    async def withdraw(self, victims: Iterable[RecordedVictim]) -> None:
        """Take back the notice of those that were spared, unless another plan wants them."""
        spared = (victim for victim in victims if victim.state == VictimState.SPARED)
        # If that is refused the pod's Event says so, and the sweeper tries again.
        with suppress(StatusError):
            await self._runtime.executor.notices.publish(filter(None, map(self.pod, spared)))

    async def evict(
        self, victims: Sequence[RecordedVictim], wanted: Callable[[], Awaitable[bool]]
    ) -> EvictionRequest:
        by_group: dict[tuple[str, str], list[RecordedVictim]] = {}
        for victim in victims:
            name = (victim.namespace, victim.workload) if victim.workload else ("", victim.uid)
            by_group.setdefault(name, []).append(victim)
        groups = list(map(self._group, by_group.values()))
        overrides = {victim.uid for victim in victims if victim.overrides_budget}
        self._asked.update(filter(self._unanswered, self._request.results))
        cause = _cause_of(victims[0])
        self._request = EvictionRequest(cause, list(filter(None, groups)), wanted, overrides)
        cluster, now = self._runtime.cluster, int(self._runtime.clock.now())
        self._work |= {pod.uid: work_of(cluster, pod, now) for pod in self._request.pods}
        if all(groups):  # or else the plan has changed since it was checked
            await self._runtime.executor.evict(self._request)
        return self._request

    async def evict_rest(self, victims: Sequence[RecordedVictim]) -> EvictionRequest:
        """Members of gangs that have lost others to this Preemption, and go whatever the plan."""
        groups = [
            EvictionGroup([pod], self._message(victim))
            for victim in victims
            if (pod := self.pod(victim))
        ]
        overrides = {victim.uid for victim in victims if victim.overrides_budget}
        self._asked.update(filter(self._unanswered, self._request.results))
        self._request = EvictionRequest(Cause.PREEMPTION, groups, overrides=overrides)
        await self._runtime.executor.evict_rest(self._request, limited=False)
        return self._request

    def pod(self, victim: RecordedVictim) -> Pod | None:
        return self._runtime.cluster.pod(victim.key, victim.uid)

    def _group(self, victims: Sequence[RecordedVictim]) -> EvictionGroup | None:
        cluster, first = self._runtime.cluster, victims[0]
        pods = [pod for victim in victims if (pod := self.pod(victim))]
        source = workload_of(cluster, pods[0]) if pods and first.workload else None
        if len(pods) < len(victims) or (first.workload and source is None):
            return None
        gang = gang_from(cluster, source) if source else None
        if first.move:  # so that its owner gets the Event too
            pods = [attached(pods[0], first.move)]
        return EvictionGroup(pods, self._message(first), gang)

    def _unanswered(self, uid: str) -> bool:
        answer = self._request.results.get(uid)
        return answer is not None and answer.may_have_landed

    def _state(self, victim: RecordedVictim) -> VictimState:
        answer = self._request.results.get(victim.uid)
        if answer and answer.removed:
            return _STATES[answer.result]
        asked = victim.uid in self._asked or self._unanswered(victim.uid)
        state = observed_state(self._runtime.cluster, victim, may_have_asked=asked)
        if state == VictimState.PLANNED:
            return VictimState.GONE if answer and answer.ok else state
        if state != VictimState.GONE and (pod := self.pod(victim)):
            how = Result.DELETED if state == VictimState.DELETED else Result.EVICTED
            self._runtime.executor.confirm(_cause_of(victim), pod, self._message(victim), how)
        return state

    def cause(self, victim: RecordedVictim) -> str:
        return cause_for_victim(self._preemptor, self._name, victim)

    def _message(self, victim: RecordedVictim) -> str:
        what = f"Moved to node {victim.to} ({victim.action})" if victim.move else "Evicted"
        return f"{what} {self.cause(victim)}"


def _cause_of(victim: RecordedVictim) -> Cause:
    return Cause.MOVE if victim.move else Cause.PREEMPTION


def _earliest(victim: RecordedVictim) -> float:
    return math.ceil(victim.not_before.timestamp()) if victim.not_before else 0
