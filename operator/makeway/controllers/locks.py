"""Locks by name, which exist only while someone holds or awaits them."""

import asyncio
from weakref import WeakValueDictionary

_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


def named_lock(name: str) -> asyncio.Lock:
    return _locks.setdefault(name, asyncio.Lock())


def gang_lock(uid: str) -> asyncio.Lock:
    """Held while a gang is admitted, pinned, swapped or stopped. Taken before any other lock.

    Without it, two controllers could evict one member twice and spend its budget twice.
    """
    return named_lock(f"gang/{uid}")
