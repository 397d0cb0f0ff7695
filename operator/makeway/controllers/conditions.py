"""Status conditions that come out equal when nothing has changed, so that nothing is written."""

from collections.abc import Iterable
from datetime import UTC, datetime

from makeway.model.meta import Condition, find_condition


def with_condition(
    conditions: Iterable[Condition],
    type_: str,
    status: bool,
    reason: str,
    message: str,
    generation: int | None,
) -> tuple[Condition, ...]:
    """The conditions with this one set. Its transition time moves only with its status."""
    conditions = tuple(conditions)
    old = find_condition(conditions, type_)
    since = old.last_transition_time if old and old.status == str(status) else None
    new = Condition(
        type=type_,
        status=str(status),
        reason=str(reason),
        message=message,
        last_transition_time=since or datetime.now(UTC).replace(microsecond=0),
        observed_generation=generation,
    )
    if old is None:
        return (*conditions, new)
    return tuple(new if condition is old else condition for condition in conditions)
