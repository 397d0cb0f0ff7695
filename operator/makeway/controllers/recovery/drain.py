"""The notices of a drain, and the reservation that keeps them from being swept away."""

import asyncio
from collections.abc import Sequence

from makeway.controllers.runtime import Runtime
from makeway.kube.actions.notices import give_notice, withdraw_notice
from makeway.model import keys
from makeway.model.gangs import gang_from
from makeway.model.kueue import KueueWorkload
from makeway.model.meta import epoch, key_of
from makeway.model.pod import Pod
from makeway.model.policies.taint import Recovery
from makeway.model.reservations import Reservation
from makeway.model.workloads import Workload
from makeway.planning.recovery.planner import RecoveryStep


def resume(runtime: Runtime, entry: Recovery) -> None:
    """Reserve again the pods that an earlier leader had given notice."""
    if not (entry.dry_run or runtime.settings.dry_run):
        _reserve_room(runtime, entry.uid, _noticed(runtime, entry))


async def keep_notices(runtime: Runtime, before: Recovery, step: RecoveryStep) -> None:
    """Give notice to the pods that the step names, and take it back from those it now spares."""
    _reserve_room(runtime, before.uid, step.noticed)
    going = {pod.uid for pod in step.noticed}
    others = _victims_of_others(runtime, before.uid)
    spared = [pod for pod in _noticed(runtime, before) if pod.uid not in going | others]
    writes = [withdraw_notice(runtime.api, pod) for pod in spared]
    if step.evict_at is not None:
        new = step.evict_at != epoch(before.evict_at)
        # A pod that a preemption has told of its own time keeps that one.
        writes += [
            give_notice(runtime.api, pod, step.evict_at)
            for pod in step.noticed
            if keys.EVICT_AT not in pod.annotations or (new and pod.uid not in others)
        ]
    await asyncio.gather(*writes)


async def call_off(runtime: Runtime, entry: Recovery) -> None:
    """Take back an entry's notices. One of a dry run has given none."""
    if entry.dry_run or runtime.reservations.get(_owner(entry.uid)) is None:
        return
    others = _victims_of_others(runtime, entry.uid)
    spared = [pod for pod in _noticed(runtime, entry) if pod.uid not in others]
    await asyncio.gather(*(withdraw_notice(runtime.api, pod) for pod in spared))
    runtime.reservations.release(_owner(entry.uid))


def _owner(uid: str) -> str:
    return f"drain/{uid}"


def _reserve_room(runtime: Runtime, uid: str, pods: Sequence[Pod]) -> None:
    if pods:
        reservation = Reservation(priority=max(pod.priority for pod in pods), victims=tuple(pods))
        runtime.reservations.reserve(_owner(uid), reservation)
    else:
        runtime.reservations.release(_owner(uid))


def _noticed(runtime: Runtime, entry: Recovery) -> list[Pod]:
    """The pods under notice that are not on their way out yet."""
    cluster, key = runtime.cluster, key_of(entry.namespace, entry.name)
    source = cluster.get(KueueWorkload, key) if entry.kueue else cluster.get(Workload, key)
    if source is None or not entry.noticed:
        return []
    gang, uids = gang_from(cluster, source), set(entry.noticed)
    return [] if gang.evicting else [pod for pod in gang.members if pod.uid in uids]


def _victims_of_others(runtime: Runtime, uid: str) -> set[str]:
    reservations = runtime.reservations.all(without=(_owner(uid),))
    return {pod.uid for reservation in reservations for pod in reservation.victims}
