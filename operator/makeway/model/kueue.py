"""Kueue's Workload and what it refers to, in v1beta2 and v1beta1."""

from collections import Counter
from collections.abc import Hashable, Iterator

from makeway.model import keys
from makeway.model.meta import Condition, Metadata, Object, Shape, find_condition, is_true
from makeway.model.podspec import PodSpec
from makeway.model.selectors import Toleration
from makeway.model.workloads import EVICTED, FINISHED, PodSet, RequeueState, UnhealthyNode

KEPT_OUT = "makeway.dev/KeptOut"
"""The condition of a Workload that makeway has stopped, and whose requeue it puts off."""
PRIORITY_CLASS_LABEL = "kueue.x-k8s.io/priority-class"
_REPLACEMENT_FOR = "kueue.x-k8s.io/workload-slice-replacement-for"


class FlavorSpec(Shape, frozen=True):
    node_labels: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class ResourceFlavor(Object, frozen=True):
    """Kueue adds its labels and tolerations to the pods that it admits on it."""

    spec: FlavorSpec = FlavorSpec()

    def index_keys(self) -> Iterator[Hashable]:
        if self.spec.topology_name:
            yield "topology-aware"


class WorkloadPriorityClass(Object, frozen=True):
    value: int = 0


class Domain(Shape, frozen=True):
    values: tuple[str, ...] = ()
    count: int = 0


class Spelling(Shape, frozen=True):
    prefix: str = ""
    roots: tuple[str, ...] = ()
    suffix: str = ""


class LevelValues(Shape, frozen=True):
    universal: str = ""
    individual: Spelling | None = None


class PodCounts(Shape, frozen=True):
    universal: int = 0
    individual: tuple[int, ...] = ()


class DomainSlice(Shape, frozen=True):
    """Several domains in v1beta2's compressed form."""

    domain_count: int = 0
    values_per_level: tuple[LevelValues, ...] = ()
    pod_counts: PodCounts = PodCounts()

    def lowest_level(self) -> Iterator[tuple[str, int]]:
        if not self.values_per_level:
            return
        level, counts = self.values_per_level[-1], self.pod_counts
        if spelling := level.individual:
            values = [f"{spelling.prefix}{root}{spelling.suffix}" for root in spelling.roots]
        else:
            values = [level.universal]
        yield from zip(values, counts.individual or [counts.universal] * len(values), strict=False)


class TopologyAssignment(Shape, frozen=True):
    levels: tuple[str, ...] = ()
    domains: tuple[Domain, ...] = ()
    """In v1beta1."""
    slices: tuple[DomainSlice, ...] = ()
    """In v1beta2."""

    def hosts(self) -> dict[str, int]:
        """Pods by hostname label. Empty if the topology stops above the node."""
        counts: Counter[str] = Counter()
        if self.levels[-1:] == (keys.HOSTNAME,):
            for domain in self.domains:
                if domain.values:
                    counts[domain.values[-1]] += domain.count
            for domain_slice in self.slices:
                for host, count in domain_slice.lowest_level():
                    counts[host] += count
        return dict(counts)


class KueueAssignment(Shape, frozen=True):
    name: str = "main"
    count: int | None = None
    flavors: dict[str, str] = {}
    """By resource."""
    topology_assignment: TopologyAssignment | None = None


class KueueAdmission(Shape, frozen=True):
    pod_set_assignments: tuple[KueueAssignment, ...] = ()


class ReclaimablePods(Shape, frozen=True):
    name: str
    count: int = 0


class KueueTemplate(Shape, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()


class KueuePodSet(PodSet, frozen=True):
    template: KueueTemplate | None = None


class PriorityClassRef(Shape, frozen=True):
    kind: str = ""


class AdmissionCheck(Shape, frozen=True):
    name: str = ""


class KueueSpec(Shape, frozen=True):
    pod_sets: tuple[KueuePodSet, ...] = ()
    active: bool = True
    priority: int | None = None
    priority_class_ref: PriorityClassRef | None = None
    """In v1beta2."""
    priority_class_source: str = ""
    """In v1beta1."""

    @property
    def has_workload_priority_class(self) -> bool:
        if self.priority_class_ref:
            return self.priority_class_ref.kind == "WorkloadPriorityClass"
        return self.priority_class_source == "kueue.x-k8s.io/workloadpriorityclass"


class KueueStatus(Shape, frozen=True):
    admission: KueueAdmission | None = None
    unhealthy_nodes: tuple[UnhealthyNode, ...] = ()
    """The nodes that Kueue itself is replacing."""
    reclaimable_pods: tuple[ReclaimablePods, ...] = ()
    requeue_state: RequeueState | None = None
    admission_checks: tuple[AdmissionCheck, ...] = ()
    conditions: tuple[Condition, ...] = ()


class KueueWorkload(Object, frozen=True):
    spec: KueueSpec = KueueSpec()
    status: KueueStatus = KueueStatus()

    @property
    def finished(self) -> bool:
        return is_true(self.status.conditions, FINISHED)

    @property
    def replaced(self) -> bool:
        """Whether its Job was resized, and runs on under another Workload."""
        finished = find_condition(self.status.conditions, FINISHED)
        return finished is not None and finished.reason == "WorkloadSliceReplaced"

    @property
    def active(self) -> bool:
        return self.spec.active and self.metadata.deletion_timestamp is None and not self.finished

    @property
    def assignments(self) -> tuple[KueueAssignment, ...]:
        """Empty once it has finished, although Kueue leaves the admission in place."""
        admission = self.status.admission
        return admission.pod_set_assignments if admission and not self.finished else ()

    @property
    def topology_aware(self) -> bool:
        return any(assignment.topology_assignment for assignment in self.assignments)

    @property
    def kept_out(self) -> bool:
        return is_true(self.status.conditions, KEPT_OUT)

    def unfinished_pods(self, pod_set: PodSet) -> int:
        done = (each.count for each in self.status.reclaimable_pods if each.name == pod_set.name)
        return pod_set.count - sum(done)

    def index_keys(self) -> Iterator[Hashable]:
        yield ("namespace", self.namespace)
        if self.kept_out:
            yield "kept-out"
        if self.spec.has_workload_priority_class and not self.finished:
            yield "workload-priority-class"
        for owner in self.metadata.owner_references:
            yield ("owner", self.namespace, owner.uid)
        if self.assignments:
            yield "admitted"
            if earlier := self.metadata.annotations.get(_REPLACEMENT_FOR):
                yield ("replaces", self.namespace, earlier)
            if is_true(self.status.conditions, EVICTED):
                yield "evicting"
        for assignment in self.assignments:
            if assignment.topology_assignment:
                yield "topology-aware"
                for host in assignment.topology_assignment.hosts():
                    yield ("host", host)
