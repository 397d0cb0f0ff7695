"""Sending many requests at once, and sending one again after a conflict."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from makeway.kube.client.http import StatusError

T = TypeVar("T")

_CONFLICT_TRIES = 5


async def gather_bounded(calls: Iterable[Coroutine[Any, Any, T]], at_once: int = 32) -> list[T]:
    """Run the calls side by side. All have ended before the first error is raised."""
    slots = asyncio.Semaphore(at_once)

    async def run(call: Awaitable[T]) -> T:
        async with slots:
            return await call

    calls = list(calls)
    try:
        outcomes = await asyncio.gather(*map(run, calls), return_exceptions=True)
    finally:
        for call in calls:  # after a cancellation, some have never begun
            call.close()
    results: list[T] = []
    for result in outcomes:
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def retry_on_conflict(
    current: T, write: Callable[[T], Awaitable[object]], reread: Callable[[], Awaitable[T | None]]
) -> bool:
    """Write, and after a conflict write again from a fresh read. False if the object is gone."""
    tries = 0
    while True:
        try:
            await write(current)
        except StatusError as error:
            tries += 1
            if not error.outdated or tries == _CONFLICT_TRIES:
                raise
        else:
            return True
        if (live := await reread()) is None:
            return False
        current = live
