"""Sends a request again while the API server sheds load."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from makeway.kube.client.http import StatusError

T = TypeVar("T")

_DELAYS = (0.2, 0.5, 1, 2)
_LONGEST_DELAY = 5


async def retry_while_overloaded(call: Callable[[], Awaitable[T]]) -> T:
    """For a few seconds. For start-up and the commands, which have no work queue to retry them."""
    for delay in _DELAYS:
        try:
            return await call()
        except StatusError as error:
            if not error.transient:
                raise
            await asyncio.sleep(min(error.retry_after or delay, _LONGEST_DELAY))
    return await call()
