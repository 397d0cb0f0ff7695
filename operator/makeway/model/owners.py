"""The objects that a pod belongs to, cut down to their selectors and a Job's progress."""

from collections.abc import Hashable, Iterable

from makeway.model.cluster import Cluster
from makeway.model.meta import Condition, Object, OwnerReference, Shape, key_of
from makeway.model.pod import Pod
from makeway.model.selectors import LabelSelector


class MapSelectorSpec(Shape, frozen=True):
    selector: dict[str, str] | None = None


class SelectorSpec(Shape, frozen=True):
    selector: LabelSelector | None = None


class Service(Object, frozen=True):
    spec: MapSelectorSpec = MapSelectorSpec()

    def index_keys(self) -> Iterable[Hashable]:
        """One label that it selects on, so that a pod's Services are found by the pod's labels."""
        selector = self.spec.selector
        return (("selects", self.namespace, *min(selector.items())),) if selector else ()


class ReplicationController(Object, frozen=True):
    spec: MapSelectorSpec = MapSelectorSpec()

    @property
    def selector(self) -> LabelSelector:
        return LabelSelector(match_labels=self.spec.selector or {})


class _SelectingOwner(Object, frozen=True):
    spec: SelectorSpec = SelectorSpec()

    @property
    def selector(self) -> LabelSelector:
        return self.spec.selector or LabelSelector()


class TemplateSpec(Shape, frozen=True):
    node_name: str = ""


class PodTemplate(Shape, frozen=True):
    spec: TemplateSpec = TemplateSpec()


class ReplicaSetSpec(SelectorSpec, frozen=True):
    replicas: int = 1
    template: PodTemplate | None = None


class ReplicaSetStatus(Shape, frozen=True):
    conditions: tuple[Condition, ...] = ()


class ReplicaSet(_SelectingOwner, frozen=True):
    spec: ReplicaSetSpec = ReplicaSetSpec()
    status: ReplicaSetStatus = ReplicaSetStatus()

    def index_keys(self) -> Iterable[Hashable]:
        owner = self.metadata.controller
        return (("controller", owner.uid),) if owner and self.spec.replicas else ()


class StatefulSetSpec(SelectorSpec, frozen=True):
    replicas: int = 1
    template: PodTemplate | None = None


class StatefulSet(_SelectingOwner, frozen=True):
    spec: StatefulSetSpec = StatefulSetSpec()


class OnExitCodes(Shape, frozen=True):
    operator: str = "In"
    values: tuple[int, ...] = ()


class OnPodCondition(Shape, frozen=True):
    type: str = ""
    status: str = "True"


class PodFailureRule(Shape, frozen=True):
    action: str = "Count"
    on_exit_codes: OnExitCodes | None = None
    on_pod_conditions: tuple[OnPodCondition, ...] | None = None


class PodFailurePolicy(Shape, frozen=True):
    rules: tuple[PodFailureRule, ...] | None = None


class JobSpec(SelectorSpec, frozen=True):
    template: PodTemplate | None = None
    parallelism: int = 1
    completions: int | None = None
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: PodFailurePolicy | None = None
    pod_replacement_policy: str = ""


class UncountedPods(Shape, frozen=True):
    failed: tuple[str, ...] = ()


class JobStatus(Shape, frozen=True):
    succeeded: int = 0
    failed: int = 0
    uncounted_terminated_pods: UncountedPods = UncountedPods()
    conditions: tuple[Condition, ...] = ()


class Job(_SelectingOwner, frozen=True):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


Owner = ReplicationController | ReplicaSet | StatefulSet | Job

OWNER_KINDS: dict[tuple[str, str], type[Owner]] = {
    ("v1", "ReplicationController"): ReplicationController,
    ("apps/v1", "ReplicaSet"): ReplicaSet,
    ("apps/v1", "StatefulSet"): StatefulSet,
    ("batch/v1", "Job"): Job,
}
"""By the `apiVersion` and `kind` of an owner reference."""


def owner_of(cluster: Cluster, pod: Pod) -> OwnerReference | None:
    """Its controller or, since each rollout makes a new ReplicaSet, that ReplicaSet's."""
    owner = pod.controller
    if owner and owner.kind == "ReplicaSet":
        replica_set = cluster.get(ReplicaSet, key_of(pod.namespace, owner.name))
        if replica_set and replica_set.uid == owner.uid:
            return replica_set.metadata.controller or owner
    return owner
