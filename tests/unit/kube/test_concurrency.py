"""Calls that run side by side."""

import asyncio
import inspect

import pytest

from makeway.kube.concurrency import gather_bounded


@pytest.mark.parametrize("iterations", [1, 3])
async def test_a_cancellation_leaves_no_call_unawaited(iterations):
    calls = [asyncio.Event().wait() for _ in range(5)]
    task = asyncio.create_task(gather_bounded(calls, at_once=2))
    for _ in range(iterations):
        await asyncio.sleep(0)

    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task

    assert set(map(inspect.getcoroutinestate, calls)) == {inspect.CORO_CLOSED}
