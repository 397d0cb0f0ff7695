"""Lets pods that share a hard spread constraint go to the scheduler one at a time.

The scheduler counts a nominee only while it judges the nominee's own node. Siblings that are
nominated together therefore see their own domain too full and the others too empty: it would
reject their nodes, and might preempt elsewhere.
"""

from dataclasses import dataclass, field

from makeway.fit.spread import hard_constraints
from makeway.model.pod import Pod, fingerprint

ANSWER_SECONDS = 30
"""The next sibling goes when the scheduler has answered, and after this long in any case."""


@dataclass
class _InFlight:
    uid: str
    until: float
    waiting: set[str] = field(default_factory=set)


class SpreadOrder:
    def __init__(self) -> None:
        self._by_group: dict[bytes, _InFlight] = {}
        self._group_of: dict[str, bytes] = {}

    def try_start(self, pod: Pod, now: float) -> float | None:
        """None if the pod may go now. Else the time until which it waits for a sibling at most."""
        selectors = [rule.label_selector for rule in hard_constraints(pod.needs)]
        group = fingerprint((pod.namespace, selectors))
        current = self._by_group.get(group)
        if current and current.uid != pod.uid and now < current.until:
            current.waiting.add(pod.key)
            return current.until
        if current:
            del self._group_of[current.uid]
        waiting = current.waiting if current else set()
        self._by_group[group] = _InFlight(pod.uid, now + ANSWER_SECONDS, waiting)
        self._group_of[pod.uid] = group
        return None

    def has_started(self, uid: str) -> bool:
        return uid in self._group_of

    def finish(self, uid: str) -> set[str]:
        """Returns the keys of the pods that waited for that one."""
        group = self._group_of.pop(uid, None)
        return set() if group is None else self._by_group.pop(group).waiting
