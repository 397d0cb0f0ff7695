"""Status conditions that come out equal when nothing has changed, so that nothing is written."""

from collections.abc import Iterable

from msgspec.structs import replace

from makeway.model.meta import Condition, find_condition
from makeway.model.units import to_datetime


def with_condition(
    conditions: Iterable[Condition],
    type_: str,
    status: bool,
    reason: str,
    message: str,
    generation: int | None,
) -> tuple[Condition, ...]:
    """The conditions with this one set. A new status has no transition time until `stamped`."""
    conditions = tuple(conditions)
    old = find_condition(conditions, type_)
    since = old.last_transition_time if old and old.status == str(status) else None
    new = Condition(
        type=type_,
        status=str(status),
        reason=str(reason),
        message=message,
        last_transition_time=since,
        observed_generation=generation,
    )
    if old is None:
        return (*conditions, new)
    return tuple(new if condition is old else condition for condition in conditions)


def stamped(conditions: Iterable[Condition], now: float) -> tuple[Condition, ...]:
    """The conditions as they are written: those whose status is new get this transition time."""
    at = to_datetime(int(now))
    return tuple(
        c if c.last_transition_time else replace(c, last_transition_time=at) for c in conditions
    )
