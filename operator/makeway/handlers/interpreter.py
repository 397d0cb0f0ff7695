"""Suits the interpreter to a large cache, a planning thread beside webhooks, and long runs."""

import asyncio
import ctypes
import gc
import sys

_TIDY_SECONDS = 60


def tune_interpreter() -> None:
    # After each system call the event loop waits this long for a planning thread to let go of
    # the interpreter, and one admission review makes several.
    sys.setswitchinterval(0.0005)
    # Lower thresholds put full collections of 300 ms into the plans for a large cluster.
    gc.set_threshold(50_000, 20, 5)


def freeze_heap() -> None:
    """For once the cache is in sync, or each full collection would walk all of it."""
    gc.collect()
    gc.freeze()
    gc.collect()  # the next full one is due when the heap has grown by a quarter since the last


async def return_free_memory() -> None:
    """Without this the process creeps up under churn, although what it uses does not.

    Kopf leaves cycles of each event, which those thresholds let lie for long, and glibc keeps the
    holes that TLS buffers leave in its heap.
    """
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    while True:
        await asyncio.sleep(_TIDY_SECONDS)
        gc.collect(1)
        if trim:
            trim(ctypes.c_size_t(0))
