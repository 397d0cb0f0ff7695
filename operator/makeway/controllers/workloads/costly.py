"""The waiting Workloads that cost too much for a quick pass, and whose plan is due next."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from makeway.kube.clock import Clock
from makeway.model.backoff import backoff_after
from makeway.model.workloads import Workload
from makeway.planning.gangs.admission_queue import AdmissionDecision

_MANY = 3
_SECONDS_PER_STEP = 1e-5
_FIRST_REST = 4
"""After a plan in vain it rests this many times as long as the plan took, and then ever longer."""
_MOST_DOUBLINGS = 6
_LONGEST_REST = 120.0
_WITHOUT_CHANGE = 120.0
"""It is planned again after this long even if no room has come free."""


@dataclass
class _Entry:
    namespace: str
    generation: int
    priority: int
    tries: int = 0
    planned_at: float = -math.inf
    rest: float = 0


class CostlyWorkloads:
    """Namespaces share the planning time equally. Within one, untried Workloads go first."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._entries: dict[str, _Entry] = {}
        self._spent: Counter[str] = Counter()
        self._room_changed_at = -math.inf

    def __contains__(self, uid: str) -> bool:
        return uid in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def crowded_namespaces(self) -> set[str]:
        counts = Counter(entry.namespace for entry in self._entries.values())
        return {namespace for namespace, count in counts.items() if count >= _MANY}

    def add(self, decision: AdmissionDecision) -> None:
        source = decision.gang.source
        entry = _Entry(source.namespace, source.metadata.generation, decision.gang.priority)
        if source.namespace not in self._spent:
            self._spent[source.namespace] = min(self._spent.values(), default=0)
        if decision.reasons:
            entry.planned_at = self._clock.monotonic()
        self._entries[source.uid] = entry

    def keep_only(self, waiting: Iterable[Workload]) -> None:
        """Forget those that no longer wait, or have been edited."""
        current = {workload.uid: workload.metadata.generation for workload in waiting}
        self._entries = {u: e for u, e in self._entries.items() if current.get(u) == e.generation}
        namespaces = {entry.namespace for entry in self._entries.values()}
        self._spent = Counter({name: self._spent[name] for name in namespaces})

    def room_changed(self) -> None:
        self._room_changed_at = self._clock.monotonic()

    def next_due(self) -> tuple[str, float | None]:
        """The UID of the one to plan for now, or else the seconds until one is due."""
        now = self._clock.monotonic()
        times = {uid: self._due_at(entry) for uid, entry in self._entries.items()}
        if not (due := [uid for uid, at in times.items() if at <= now]):
            return "", min(times.values()) - now if times else None
        uid = min(due, key=lambda uid: self._rank(self._entries[uid]))
        self._entries[uid].planned_at = now
        return uid, None

    def planned(self, uid: str, decision: AdmissionDecision | None) -> None:
        """One that has room, or soon will, takes its place in the quick passes again."""
        if (entry := self._entries.get(uid)) is None:
            return
        self._spent[entry.namespace] += decision.steps if decision else 0
        if decision is None or decision.assignments or decision.keeps_room:
            del self._entries[uid]
            return
        entry.tries += 1
        first = _FIRST_REST * decision.steps * _SECONDS_PER_STEP
        entry.rest = backoff_after(min(entry.tries, _MOST_DOUBLINGS), first, _LONGEST_REST)

    def _due_at(self, entry: _Entry) -> float:
        changed = self._room_changed_at >= entry.planned_at
        return entry.planned_at + (entry.rest if changed else _WITHOUT_CHANGE)

    def _rank(self, entry: _Entry) -> tuple[int, bool, int, float]:
        return self._spent[entry.namespace], entry.tries > 0, -entry.priority, entry.planned_at
