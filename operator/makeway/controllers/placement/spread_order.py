"""Lets pods that share a hard spread constraint go to the scheduler one at a time.

The scheduler counts a nominee only while it judges the nominee's own node. Siblings that are
nominated together therefore see their own domain too full and the others too empty: they would
turn down their nodes, and might preempt elsewhere.
"""

from dataclasses import dataclass, field

from makeway.fit.spread import hard_constraints
from makeway.model.pod import Pod, fingerprint

TURN_SECONDS = 30
"""A turn ends when the scheduler has answered, and after this long in any case."""


@dataclass
class _Turn:
    uid: str
    until: float
    waiting: set[str] = field(default_factory=set)


class SpreadOrder:
    def __init__(self) -> None:
        self._by_group: dict[bytes, _Turn] = {}
        self._group_of: dict[str, bytes] = {}

    def take(self, pod: Pod, now: float) -> float | None:
        """None if the pod may go now. Else the time by which its sibling's turn is over."""
        selectors = [rule.label_selector for rule in hard_constraints(pod.needs)]
        group = fingerprint((pod.namespace, selectors))
        turn = self._by_group.get(group)
        if turn and turn.uid != pod.uid and now < turn.until:
            turn.waiting.add(pod.key)
            return turn.until
        if turn:
            del self._group_of[turn.uid]
        self._by_group[group] = _Turn(pod.uid, now + TURN_SECONDS, turn.waiting if turn else set())
        self._group_of[pod.uid] = group
        return None

    def held_by(self, uid: str) -> bool:
        return uid in self._group_of

    def end(self, uid: str) -> set[str]:
        """Ends the turn of that pod, if it has one. Returns the keys of the pods that waited."""
        group = self._group_of.pop(uid, None)
        return set() if group is None else self._by_group.pop(group).waiting
