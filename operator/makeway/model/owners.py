"""The objects that a pod belongs to, cut down to their selectors and a Job's progress."""

from collections.abc import Hashable, Iterable

from makeway.model.meta import Condition, Object, Shape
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


class ReplicaSet(_SelectingOwner, frozen=True):
    pass


class StatefulSet(_SelectingOwner, frozen=True):
    pass


class JobSpec(SelectorSpec, frozen=True):
    parallelism: int = 1
    completions: int | None = None


class JobStatus(Shape, frozen=True):
    succeeded: int = 0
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
