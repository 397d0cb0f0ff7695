"""Which of a controller's due keys starts next, so that no namespace holds up another.

Keys start by priority, and then in order of arrival. That order goes in rounds: a namespace whose
keys have run for a slice of time waits until the others have had theirs. One namespace never has
the last worker, so a key that runs for long keeps no other namespace waiting either.
"""

import heapq
from dataclasses import dataclass, field

SLICE = 0.5
"""The seconds that a namespace's keys may run in one round."""

_Entry = tuple[int, int, str]
"""Negated priority, arrival number and key."""


def namespace_of(key: str) -> str:
    """Of `namespace/name`, or `kind/namespace/name`. Empty for any other key."""
    return key.rpartition("/")[0].rpartition("/")[2]


@dataclass
class _Share:
    """Exists for as long as the namespace has keys that are due or running."""

    heap: list[_Entry] = field(default_factory=list)
    started: dict[str, float] = field(default_factory=dict)
    used: float = 0


class FairQueue:
    def __init__(self, workers: int) -> None:
        self.due: dict[str, tuple[int, int]] = {}
        """Negated priority and arrival number. A heap's entry that disagrees is skipped."""
        self._most_workers = max(workers - 1, 1)
        self._shares: dict[str, _Share] = {}
        self._firsts: list[_Entry] = []
        """The first key of each namespace that has time left in this round."""
        self._next_round: set[str] = set()

    def push(self, key: str, priority: int, arrival: int) -> None:
        """A key that is running stays due until it has finished."""
        self.due[key] = -priority, arrival
        namespace = namespace_of(key)
        share = self._shares.setdefault(namespace, _Share())
        if key not in share.started:
            heapq.heappush(share.heap, (-priority, arrival, key))
            self._offer(namespace)

    def withdraw(self, key: str) -> int:
        """Returns the priority that the key had."""
        rank, _ = self.due.pop(key)
        self._offer(namespace_of(key))
        return -rank

    def start(self, now: float) -> tuple[str, int] | None:
        """The key to run next, and its priority. None if all must wait for those that run."""
        passed_over: set[_Entry] = set()
        try:
            while entry := self._pop_first():
                rank, _, key = entry
                namespace = namespace_of(key)
                share = self._shares[namespace]
                if namespace and len(share.started) >= self._most_workers:
                    passed_over.add(entry)
                    continue
                if any(other[0] < rank and self._has_time(other, now) for other in passed_over):
                    passed_over.add(entry)  # the spare worker is no way around a higher priority
                    return None
                del self.due[key]
                share.started[key] = now
                self._offer(namespace)
                return key, -rank
            return None
        finally:
            for entry in passed_over:
                heapq.heappush(self._firsts, entry)

    def finish(self, key: str, now: float, *, charged: bool) -> None:
        namespace = namespace_of(key)
        share = self._shares[namespace]
        took = now - share.started.pop(key)
        share.used += took if charged else 0
        if key in self.due:
            heapq.heappush(share.heap, (*self.due[key], key))
        self._offer(namespace)

    def _has_time(self, entry: _Entry, now: float) -> bool:
        share = self._shares[namespace_of(entry[2])]
        return share.used + now - min(share.started.values()) < SLICE

    def _offer(self, namespace: str) -> None:
        """Called after each change to a namespace's keys."""
        share = self._shares[namespace]
        while share.heap and not self._is_due(share.heap[0], share):
            heapq.heappop(share.heap)
        if not share.heap:
            self._next_round.discard(namespace)
            if not share.started:
                del self._shares[namespace]
        elif share.used < SLICE:
            heapq.heappush(self._firsts, share.heap[0])
        else:
            self._next_round.add(namespace)

    def _is_due(self, entry: _Entry, share: _Share) -> bool:
        return self.due.get(entry[2]) == entry[:2] and entry[2] not in share.started

    def _pop_first(self) -> _Entry | None:
        while self._firsts or self._next_round:
            if not self._firsts:
                self._begin_round()
            entry = heapq.heappop(self._firsts)
            while self._firsts and self._firsts[0] == entry:
                heapq.heappop(self._firsts)
            share = self._shares.get(namespace_of(entry[2]))
            if share and share.used < SLICE and self._is_due(entry, share):
                return entry
        return None

    def _begin_round(self) -> None:
        """What a namespace has used beyond the others is carried over."""
        waiting, self._next_round = self._next_round, set()
        least = min(self._shares[namespace].used for namespace in waiting)
        for namespace in waiting:
            self._shares[namespace].used -= least
            self._offer(namespace)
