"""What the preemption planner answers with."""

from enum import StrEnum

import msgspec

from makeway.model.meta import OwnerReference
from makeway.model.moves import Move
from makeway.model.pod import Pod
from makeway.model.preemption import Action
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment


class Outcome(StrEnum):
    FITS = "Fits"
    PREEMPT = "Preempt"
    BLOCKED = "Blocked"


class FailedJob(msgspec.Struct, frozen=True):
    """A Job that a plan's evictions fail for good. Each of its victims has the same one."""

    name: str
    other_pods: int
    """Its running pods that are not victims."""
    other_work_lost: float
    """Theirs, in device-seconds, without `weight`."""


class Victim(msgspec.Struct, frozen=True, kw_only=True):
    pod: Pod
    action: Action = Action.EVICT
    to: str = ""
    """The node that it is moved to."""
    move: Move | None = None
    frees: tuple[str, ...] = ()
    """Its devices, and its share of the resources that the preemptor asks for."""
    claims: tuple[str, ...] = ()
    """Its ResourceClaims whose allocation clears once all victims have gone."""
    policy: str = ""
    """The first policy whose `from` matches it."""
    policies: tuple[str, ...] = ()
    """Every policy that had a say: those whose `from` matches it, then those that protect it."""
    budget: str = ""
    """The name of the PodDisruptionBudget that it costs."""
    overrides_budget: bool = False
    notice: float = 0
    not_before: float = 0
    """When its minRuntime ends, if the plan waits for that."""
    workload: str = ""
    """The name of the gang that is stopped with it. Empty for a member above the minimum."""
    owner: OwnerReference | None = None
    """Its gang, or else its Deployment, Job, StatefulSet or other controller."""
    started: float | None = None
    devices: float = 0
    """A share of a device is a fraction. With none, its work counts by its share of the CPU."""
    work_lost: float = 0
    """In device-seconds, at the time of the plan, without `weight`."""
    weighted_work_lost: float = 0
    fails_job: FailedJob | None = None


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    assignments: tuple[PodAssignment, ...]
    victims: tuple[Victim, ...]
    """Those under a budget first. None if pods that are already leaving make the room."""
    policy: str
    cut_short: bool = False
    """The search hit its bound: no victim can be spared, but a better set may exist."""
    retried_late: bool = False
    """The victims' going will not wake the scheduler: only its periodic retry binds the pod."""
    awaits_binding: bool = False
    """A device may have binding conditions, for which the scheduler waits before it binds."""
    tolerates_late: bool = False
    """With only some victims gone, the stock scheduler could preempt others on the node."""


class Decision(msgspec.Struct, frozen=True):
    outcome: Outcome
    plan: Plan | None = None
    node: str = ""
    """Where the pod, or a gang's first member, fits or is to run."""
    reasons: tuple[Reason, ...] = ()
    """What stands in the way, most telling first."""
    wake_at: float | None = None
    """When the answer may change with no change in the cluster."""
    helpful_moves: tuple[Victim, ...] = ()
    """With the reason Fragmented: what a `relocate` rule could move to make room."""
    assignments: tuple[PodAssignment, ...] = ()
    """For a gang that fits with no eviction: a place for each member."""

    def blocked_by(self, *codes: Code) -> bool:
        return self.outcome == Outcome.BLOCKED and any(r.code in codes for r in self.reasons)


def blocked(*reasons: Reason, wake_at: float | None = None) -> Decision:
    return Decision(Outcome.BLOCKED, reasons=reasons, wake_at=wake_at)
