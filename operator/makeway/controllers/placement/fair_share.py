"""Shares the placement planner between namespaces, so that one's pods cannot hold up another's."""

from collections.abc import Iterable

_SLICE_SECONDS = 0.1
"""A namespace that is this far ahead of another one waits for it."""
_MIN_CHARGE = 0.001
"""However quick its plan, a pod costs two writes, and the next batch waits for those."""


class FairShare:
    """The planning time of each namespace, for as long as it has pods to place."""

    def __init__(self) -> None:
        self._used: dict[str, float] = {}

    def start_batch(self, namespaces: Iterable[str]) -> None:
        """With the namespaces that have pods to place. At least one of them then has time left."""
        used = {name: self._used.get(name, 0.0) for name in namespaces}
        least = min(used.values(), default=0.0)
        self._used = {name: seconds - least for name, seconds in used.items()}

    def has_time(self, namespace: str) -> bool:
        return self._used[namespace] < _SLICE_SECONDS

    def charge(self, namespace: str, seconds: float) -> None:
        self._used[namespace] += max(seconds, _MIN_CHARGE)
