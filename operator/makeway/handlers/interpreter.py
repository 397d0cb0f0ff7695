"""Suits the interpreter to a large cache, a planning thread beside webhooks, and long runs."""

import asyncio
import ctypes
import gc
import sys

_TRIM_SECONDS = 60


def tune_interpreter() -> None:
    # After each system call the event loop waits this long for a planning thread to let go of
    # the interpreter, and one admission review makes several.
    sys.setswitchinterval(0.0005)
    # Higher than the default, for plans and lists. Much higher, and the cycles that Kopf leaves
    # of each event would lie about for hours.
    gc.set_threshold(10_000, 4, 10)


def freeze_heap() -> None:
    """For once the cache is in sync, or each full collection would walk all of it."""
    gc.collect()
    gc.freeze()


async def return_free_memory() -> None:
    """glibc keeps the holes that TLS buffers leave in its heap, so the process would creep up."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    while trim:
        await asyncio.sleep(_TRIM_SECONDS)
        trim(ctypes.c_size_t(0))
