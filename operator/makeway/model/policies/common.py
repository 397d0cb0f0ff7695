"""What the three kinds of policy share."""

from collections.abc import Mapping
from typing import Literal

from makeway.model.meta import Condition, Shape
from makeway.model.pod import Pod
from makeway.model.selectors import LabelSelector
from makeway.model.units import parse_duration

Mode = Literal["Enforce", "DryRun"]


def check_durations(*durations: str | None) -> None:
    for duration in durations:
        if duration is not None:
            parse_duration(duration)


class Match(Shape, frozen=True):
    namespace_selector: LabelSelector | None = None
    pod_selector: LabelSelector | None = None
    priority_class_names: tuple[str, ...] = ()

    def matches(self, pod: Pod, namespace_labels: Mapping[str, str]) -> bool:
        return (
            (not self.priority_class_names or pod.priority_class in self.priority_class_names)
            and (self.pod_selector is None or self.pod_selector.matches(pod.labels))
            and (
                self.namespace_selector is None or self.namespace_selector.matches(namespace_labels)
            )
        )


class PolicyStatus(Shape, frozen=True):
    conditions: tuple[Condition, ...] = ()
