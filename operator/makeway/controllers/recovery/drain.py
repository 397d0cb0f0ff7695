"""Gives and withdraws the notices of a drain."""

from makeway.controllers.runtime import Runtime
from makeway.model.policies.taint import Recovery
from makeway.planning.recovery.drains import drain_owner, drain_reservation, noticed_pods


def reserve(runtime: Runtime, entry: Recovery) -> None:
    if entry.dry_run or runtime.settings.dry_run:
        return
    if entry.noticed and (reservation := drain_reservation(runtime.snapshot(), entry)):
        runtime.reservations.reserve(drain_owner(entry.uid), reservation)
    else:
        runtime.reservations.release(drain_owner(entry.uid))


async def keep_notices(runtime: Runtime, before: Recovery, after: Recovery) -> None:
    """Give notice to the pods that `after` names, and take it back from those it spares."""
    reserve(runtime, after)
    pods = {p.uid: p for entry in (before, after) for p in noticed_pods(runtime.cluster, entry)}
    await runtime.executor.notices.publish(pods.values())


async def call_off(runtime: Runtime, entry: Recovery) -> None:
    """Take back an entry's notices. One of a dry run has given none."""
    if not entry.dry_run and runtime.reservations.get(drain_owner(entry.uid)):
        runtime.reservations.release(drain_owner(entry.uid))
        await runtime.executor.notices.publish(noticed_pods(runtime.cluster, entry))
