"""The Preemption CRD: the journal of one try, and its audit record afterwards."""

from collections.abc import Hashable, Iterator
from datetime import datetime
from enum import StrEnum

from makeway.model.meta import Condition, Object, OwnerReference, Shape, epoch, key_of
from makeway.model.moves import Move
from makeway.model.reasons import Code, Reason


class Phase(StrEnum):
    DRY_RUN = "DryRun"
    NOTIFYING = "Notifying"
    EVICTING = "Evicting"
    WAITING = "Waiting"
    SUCCEEDED = "Succeeded"
    ABANDONED = "Abandoned"


OPEN_PHASES = (Phase.NOTIFYING, Phase.EVICTING, Phase.WAITING)


class Why(StrEnum):
    """The `reason` of a Preemption."""

    PLANNED = "Planned"
    NOTICE_GIVEN = "NoticeGiven"
    LIMIT = "Limit"
    OTHERS_FIRST = "OthersFirst"
    EVICTION_REFUSED = "EvictionRefused"
    WRITE_REFUSED = "WriteRefused"
    HOLD_REMOVED = "HoldRemoved"
    MIN_RUNTIME = "MinRuntime"
    MOVING = "Moving"
    MOVE_FAILED = "MoveFailed"
    VICTIMS_LEAVING = "VictimsLeaving"
    BOUND = "Bound"
    BOUND_ELSEWHERE = "BoundElsewhere"
    PREEMPTOR_GONE = "PreemptorGone"
    PAUSED = "Paused"
    NODE_LOST = "NodeLost"
    DISPLACED = "Displaced"
    NO_PLAN = "NoPlan"
    ROOM_TAKEN = "RoomTaken"
    VICTIM_OVERDUE = "VictimOverdue"
    NOT_BOUND = "NotBound"
    MAX_HOLD = "MaxHold"
    CLEANUP = "Cleanup"


class VictimState(StrEnum):
    PLANNED = "Planned"
    EVICTED = "Evicted"
    """Through the Eviction API, or by Kueue at makeway's request."""
    DELETED = "Deleted"
    """Through its budget, as a policy allows."""
    GONE = "Gone"
    """It left before makeway touched it."""
    SPARED = "Spared"
    """The plan changed or ended first."""


class Action(StrEnum):
    """What is done with a pod that is in the preemptor's way."""

    EVICT = "Evict"
    REPLACE = "Replace"
    """Moved: its replacement starts first."""
    RESTART = "Restart"
    """Moved: evicted, with room reserved for its replacement."""


class PreemptorRef(Shape, frozen=True):
    """A Pod, or a Workload of makeway or Kueue."""

    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    priority: int | None = None
    controller_uid: str = ""
    """Tries are counted under this, so that a recreated pod does not start afresh."""

    @property
    def key(self) -> str:
        return key_of(self.namespace, self.name)


class PreemptionSpec(Shape, frozen=True):
    preemptor: PreemptorRef = PreemptorRef()
    policy: str = ""
    attempt: int = 0


class HeldNode(Shape, frozen=True):
    name: str
    hold: str = ""
    """The value of the hold taint."""
    pods: tuple[str, ...] = ()
    """The preemptor's pods that are to run here."""
    deadline: datetime | None = None
    """When the hold is released in any case."""


class RecordedJobFailure(Shape, frozen=True):
    """A Job that the evictions are expected to fail for good."""

    name: str = ""
    other_pods: int = 0
    """Its running pods that are not victims, and stop all the same."""
    other_work_lost_seconds: float = 0


class RecordedVictim(Shape, frozen=True):
    namespace: str
    name: str
    uid: str
    node: str = ""
    priority: int | None = None
    action: Action | None = None
    """Absent from older records, where it means Evict."""
    to: str = ""
    """The node that it is moved to."""
    move: Move | None = None
    frees: tuple[str, ...] = ()
    claims: tuple[str, ...] = ()
    """The ResourceClaims whose allocation clears when it has gone."""
    workload: str = ""
    owner: OwnerReference | None = None
    started_at: datetime | None = None
    devices: float | None = None
    work_lost_seconds: float | None = None
    """Device-seconds without `weight`: as of its eviction, or until then as of the plan."""
    fails_job: RecordedJobFailure | None = None
    policy: str = ""
    policies: tuple[str, ...] = ()
    """Every policy that had a say."""
    budget: str = ""
    overrides_budget: bool = False
    notice_seconds: int = 0
    evict_at: datetime | None = None
    not_before: datetime | None = None
    """When its minRuntime ends, if that was still running when it was chosen."""
    grace_seconds: int = 0
    state: VictimState | None = None
    evicted_at: datetime | None = None
    refusal: str = ""
    """The API server's answer, if it refused the eviction."""
    wasted: bool = False

    @property
    def key(self) -> str:
        return key_of(self.namespace, self.name)

    @property
    def owned_by(self) -> tuple[str, str] | None:
        """The kind and name of its owner, or its own. An older record may not tell."""
        if self.owner:
            return self.owner.kind, self.owner.name
        if self.workload:
            return "Workload", self.workload
        return None if self.work_lost_seconds is None else ("Pod", self.name)

    @property
    def planned(self) -> bool:
        return self.state == VictimState.PLANNED

    @property
    def removed(self) -> bool:
        """Whether makeway removed it."""
        return self.state in (VictimState.EVICTED, VictimState.DELETED)

    @property
    def is_move(self) -> bool:
        """A moved pod is no victim: it counts as a move, and not as an eviction."""
        return self.action in (Action.REPLACE, Action.RESTART)


class Write(StrEnum):
    HOLD = "Hold"
    HOLD_REMOVED = "HoldRemoved"
    """The hold was written, and then taken off by someone else."""
    TOLERATION = "Toleration"
    NOMINATION = "Nomination"
    NOTICE = "Notice"
    EVICTION = "Eviction"
    RELEASE = "Release"
    DETACHMENT = "Detachment"
    REATTACHMENT = "Reattachment"


class Refusal(Shape, frozen=True):
    """A write that did not have its effect."""

    write: Write
    name: str
    """Of the node or the pod."""
    namespace: str = ""
    message: str = ""
    count: int = 0

    @property
    def reason(self) -> Reason:
        name, namespace, detail = self.name, self.namespace, self.message
        if self.write == Write.HOLD_REMOVED:
            return Reason(Code.HOLD_REMOVED, name)
        if self.write == Write.EVICTION:
            return Reason(Code.EVICTION_REFUSED, name, namespace, detail=detail)
        if self.write == Write.NOTICE:
            return Reason(Code.NOTICE_REFUSED, name, namespace, detail=detail)
        what = f"the {self.write.lower()} of {'pod' if namespace else 'node'} {name}"
        return Reason(Code.WRITE_REFUSED, what, detail=detail)


class PreemptionStatus(Shape, frozen=True):
    phase: Phase | None = None
    reason: str = ""
    message: str = ""
    nodes: tuple[HeldNode, ...] = ()
    victims: tuple[RecordedVictim, ...] = ()
    more_victims: bytes = b""
    """Only as stored: the victims that do not fit into `victims`, as gzipped JSON."""
    victim_names: str = ""
    """The first few, for `kubectl get`."""
    refusals: tuple[Refusal, ...] = ()
    evictions: int | None = None
    moves: int | None = None
    wasted_evictions: int | None = None
    search_cut_short: bool = False
    tolerates_late: bool = False
    retried_late: bool = False
    awaits_binding: bool = False
    waiting_since: datetime | None = None
    started_at: datetime | None = None
    stalled_at: datetime | None = None
    """Since when a refused eviction has left it without a plan."""
    finished_at: datetime | None = None
    retry_at: datetime | None = None
    circumstances: str = ""
    """A digest of what the plan rested on. Tries are counted afresh when it changes."""
    conditions: tuple[Condition, ...] = ()

    @property
    def still_proposed(self) -> bool:
        """Whether it is a dry run whose preemptor still waits."""
        return self.phase == Phase.DRY_RUN and self.reason == Why.PLANNED

    @property
    def counted_victims(self) -> list[RecordedVictim]:
        """Those that makeway has removed or is to remove; in a dry run, would remove."""
        return [victim for victim in self.victims if victim.removed or victim.planned]


class Preemption(Object, frozen=True):
    spec: PreemptionSpec = PreemptionSpec()
    status: PreemptionStatus = PreemptionStatus()

    @property
    def open(self) -> bool:
        return self.status.phase in OPEN_PHASES

    @property
    def began(self) -> float:
        return epoch(self.status.started_at or self.metadata.creation_timestamp) or 0.0

    def index_keys(self) -> Iterator[Hashable]:
        preemptor = self.spec.preemptor
        yield ("preemptor", preemptor.uid)
        yield ("controller", preemptor.controller_uid or preemptor.uid)
        for victim in self.status.victims:
            yield ("victim", victim.key)
        if any(refusal.write == Write.HOLD_REMOVED for refusal in self.status.refusals):
            yield "hold-removed"
        if self.open:
            yield "open"
            for node in self.status.nodes:
                yield ("holds", node.name)
            for victim in self.status.victims:
                if victim.move:
                    yield ("moves", victim.move.controller.uid)
        elif any(victim.move and victim.move.failure for victim in self.status.victims):
            yield "move-failed"
