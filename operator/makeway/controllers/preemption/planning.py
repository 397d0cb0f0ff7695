"""Runs the preemption planner off the event loop."""

import asyncio
from typing import Any

from makeway.controllers.runtime import Runtime
from makeway.fit.obstacle import StepLimit
from makeway.kube import metrics
from makeway.model.gangs.registry import adapter_of
from makeway.model.meta import Object
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.planning.preemption.plan import Decision
from makeway.planning.preemption.planner import FULL_STEPS, decide
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.snapshot import Snapshot

PLANNING = "planning"
"""The name of the controller that plans for waiting pods and gangs."""
POD = "pod"
"""What the key of a pod that is no gang's member begins with."""

_QUICK_STEPS = 10_000
"""What a search may cost while it keeps all others waiting: about a tenth of a second."""
_QUICK_MEMBERS = 32
TOO_LARGE = Reason(Code.TOO_COMPLEX, "a plan that fits into one API object")


def planning_key(source: Pod | Object) -> str:
    return f"{POD if isinstance(source, Pod) else adapter_of(source).name}/{source.key}"


def is_being_planned_for(runtime: Runtime, pod: Pod) -> bool:
    """Whether its quick search is due or under way."""
    return runtime.queue.has(PLANNING, planning_key(pod))


async def quick_decision(
    snapshot: Snapshot, preemptor: Preemptor, **options: Any
) -> Decision | None:
    """Short enough to run under `reservations.lock`. None if it takes a thorough search."""
    if len(preemptor.pods) > _QUICK_MEMBERS:
        return None
    decision = await thorough_decision(snapshot, preemptor, _QUICK_STEPS, **options)
    cut_short = decision.blocked_by(Code.TOO_COMPLEX) or (decision.plan and decision.plan.cut_short)
    return None if cut_short else decision


async def thorough_decision(
    snapshot: Snapshot, preemptor: Preemptor, steps: int = FULL_STEPS, **options: Any
) -> Decision:
    with metrics.PLANNING_SECONDS.labels("preemption").time():
        return await asyncio.to_thread(
            decide, snapshot, preemptor, steps=StepLimit(steps), **options
        )
