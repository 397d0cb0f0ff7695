"""Label selectors, node selectors, taints and tolerations, with Kubernetes' matching rules."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime

from makeway.model.meta import Shape

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_INT64 = range(-(2**63), 2**63)


class Requirement(Shape, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                return _compares(value, self.operator, self.values[0])
        return False


def _compares(value: str, operator: str, bound: str, form: re.Pattern[str] = _INTEGER) -> bool:
    if not all(form.fullmatch(text) and int(text) in _INT64 for text in (value, bound)):
        return False
    return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)


class LabelSelector(Shape, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if not self.match_labels.items() <= labels.items():
            return False
        return all(requirement.matches(labels) for requirement in self.match_expressions)

    @property
    def empty(self) -> bool:
        return not self.match_labels and not self.match_expressions

    def telltales(self) -> list[tuple[str, str | None]]:
        """Labels of which every match has one. None is any value, and "" any label or none."""
        if self.match_labels:
            return [max(self.match_labels.items())]
        for entry in self.match_expressions:
            if entry.operator == "In":
                return [(entry.key, value) for value in entry.values]
        present = (entry.key for entry in self.match_expressions if entry.operator == "Exists")
        return [(next(present, ""), None)]

    def narrowed(
        self, labels: Mapping[str, str], same: Iterable[str], different: Iterable[str] = ()
    ) -> "LabelSelector":
        """With `matchLabelKeys` and `mismatchLabelKeys` filled in from a pod's labels."""
        added = [
            Requirement(key=key, operator=operator, values=(labels[key],))
            for operator, keys in (("In", same), ("NotIn", different))
            for key in keys
            if key in labels
        ]
        expressions = (*self.match_expressions, *added)
        return LabelSelector(match_labels=self.match_labels, match_expressions=expressions)


class NodeSelectorTerm(Shape, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """Whether the node of that name and labels matches. An empty term matches none."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(entry.matches(labels) for entry in self.match_expressions)
            and all(entry.matches({"metadata.name": name}) for entry in self.match_fields)
        )


class NodeSelector(Shape, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)


class Taint(Shape, frozen=True):
    """A taint on a node or a device."""

    key: str
    value: str = ""
    effect: str = ""
    time_added: datetime | None = None

    @property
    def blocks(self) -> bool:
        return self.effect in ("NoSchedule", "NoExecute")


class Toleration(Shape, frozen=True):
    """A toleration on a pod or a device request."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return _compares(taint.value, self.operator, self.value, _CANONICAL_INTEGER)
        if self.operator in ("", "Equal"):
            return self.value == taint.value
        return self.operator == "Exists"


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)
