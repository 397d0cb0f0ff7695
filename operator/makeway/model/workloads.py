"""makeway's Workload CRD."""

from collections.abc import Hashable, Iterator
from datetime import datetime

from makeway.model.meta import Condition, Object, Shape, is_true

ADMITTED = "Admitted"
PODS_READY = "PodsReady"
EVICTED = "Evicted"
FINISHED = "Finished"
STUCK = "Stuck"
PROVISIONING = "ProvisioningRequested"
EXTRA_PODS = "ExtraPods"

MEMBERS_MISSING = "MembersMissing"
"""The reason of PodsReady once room is no longer kept for members that nobody recreates."""
CANNOT_BIND = "CannotBind"
"""The reason of PodsReady while a member has no room, and none can be found or made."""


class TopologyRequest(Shape, frozen=True):
    required: str = ""
    preferred: str = ""


class PodSet(Shape, frozen=True):
    name: str = "main"
    count: int = 1
    min_count: int | None = None
    topology_request: TopologyRequest = TopologyRequest()


class WorkloadSpec(Shape, frozen=True):
    pod_sets: tuple[PodSet, ...] = ()
    active: bool = True


class AssignedNode(Shape, frozen=True):
    name: str
    count: int


class PodSetAssignment(Shape, frozen=True):
    name: str
    count: int = 0
    nodes: tuple[AssignedNode, ...] = ()
    released: int = 0
    """Places that the set needs, and has given up so as to preempt for new ones."""


class Admission(Shape, frozen=True):
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()
    moves: int = 0
    """How often members that could not bind have been moved, since all were last ready."""
    last_move: str = ""
    """Why members were last moved. The pods that lost their places are evicted with these words."""
    leaving: tuple[str, ...] = ()
    """The UIDs of those pods. The nodes alone do not tell two members on one node apart."""
    released_at: datetime | None = None
    """Since when some pod set has `released` places."""


class UnhealthyNode(Shape, frozen=True):
    name: str


class RequeueState(Shape, frozen=True):
    count: int = 0
    requeue_at: datetime | None = None


class WorkloadStatus(Shape, frozen=True):
    admission: Admission | None = None
    unhealthy_nodes: tuple[UnhealthyNode, ...] = ()
    requeue_state: RequeueState | None = None
    finished_runs: int = 0
    conditions: tuple[Condition, ...] = ()


class Workload(Object, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    @property
    def active(self) -> bool:
        return (
            self.spec.active
            and self.metadata.deletion_timestamp is None
            and not is_true(self.status.conditions, FINISHED)
        )

    @property
    def stamp(self) -> str:
        """What marks the pods that this run of this very Workload has let through the gate."""
        return f"{self.uid}/{self.status.finished_runs}"

    def index_keys(self) -> Iterator[Hashable]:
        yield ("namespace", self.namespace)
        if self.status.admission is not None:
            yield "admitted"
            if is_true(self.status.conditions, EVICTED):
                yield "evicting"
            for assignment in self.status.admission.pod_set_assignments:
                for node in assignment.nodes:
                    yield ("node", node.name)
        elif self.active:
            yield "waiting"
