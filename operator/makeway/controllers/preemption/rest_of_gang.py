"""Finishes evicting a gang that nothing marks as stopped, after a refusal or a restart.

Its other members are seldom in the preemptor's way, so the next check of the plan would spare them
and leave the gang half alive. A Workload has a mark, and the recovery controller follows that.
"""

from makeway.controllers.preemption.open_record import OpenRecord
from makeway.controllers.preemption.steps import LOOK_AGAIN, SOON
from makeway.controllers.runtime import Runtime
from makeway.model.gangs.registry import adapter_of, workload_of
from makeway.model.preemption import Phase, RecordedVictim, Refusal, Why, Write


def rest_of_gangs(runtime: Runtime, record: OpenRecord) -> dict[str, float]:
    """By the UID of each such member: when the first of its gang was evicted."""
    if record.status.phase != Phase.EVICTING or runtime.cluster.paused:
        return {}
    began: dict[tuple[str, str], float] = {}
    for victim in record.status.victims:
        if victim.removed and victim.workload and victim.evicted_at:
            gang, at = _gang(victim), victim.evicted_at.timestamp()
            began[gang] = min(began.get(gang, at), at)
    return {
        victim.uid: began[_gang(victim)]
        for victim in record.planned()
        if _gang(victim) in began
        # A later pod is part of the gang's next run, and goes only if the plan needs that.
        if (pod := record.victims.pod(victim)) and pod.created <= began[_gang(victim)]
        if (source := workload_of(runtime.cluster, pod)) and adapter_of(source).open_membership
    }


async def evict_rest_of_gangs(runtime: Runtime, record: OpenRecord) -> float | None:
    """Seconds until the next try. None if none is left, or they have been refused for too long."""
    rest = rest_of_gangs(runtime, record)
    if not rest:
        return None
    request = await record.victims.evict_rest([v for v in record.planned() if v.uid in rest])
    record.update_victims()
    left = next((victim for victim in record.planned() if victim.uid in rest), None)
    if left is None:
        await record.save()
        return None
    answer = request.results[left.uid]
    record.note_refusal(
        Refusal(
            write=Write.EVICTION, name=left.name, namespace=left.namespace, message=answer.message
        )
    )
    await record.save_refusal(Why.EVICTION_REFUSED)
    waited = runtime.clock.now() - rest[left.uid]
    if waited >= runtime.settings.refusal_wait:
        return None
    return min(max(answer.retry_in, waited, SOON), LOOK_AGAIN)


def _gang(victim: RecordedVictim) -> tuple[str, str]:
    return victim.namespace, victim.workload
