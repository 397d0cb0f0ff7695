"""The Events that say who removed a pod, which write was refused, and why a pod waits."""

from collections.abc import Iterable, Iterator
from datetime import datetime

import msgspec

from makeway.kube.actions.events import WRITE_REFUSED
from makeway.kube.actions.owner_events import KEPT_REASON, PODS_ANNOTATION
from makeway.model.meta import Metadata, Shape, key_of

REMOVAL_REASONS = ("Evicted", "Preempted", "Moved", "TaintManagerEviction", KEPT_REASON)


class RemovalEvent(msgspec.Struct, frozen=True, kw_only=True):
    """An Event which says that a pod was made to leave."""

    key: str
    uid: str = ""
    """The pod's. Not known if the Event is on its owner."""
    source: str
    message: str
    time: datetime | None = None
    owner_kind: str = ""
    owner_name: str = ""


class RefusalEvent(msgspec.Struct, frozen=True, kw_only=True):
    """An Event which says that the API server refused makeway's write to an object."""

    kind: str
    key: str
    uid: str = ""
    message: str
    time: datetime | None = None


class _Involved(Shape, frozen=True):
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Source(Shape, frozen=True):
    component: str = ""


class CoreEvent(Shape, frozen=True):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    involved_object: _Involved = _Involved()
    reason: str = ""
    message: str = ""
    source: _Source = _Source()
    reporting_component: str = ""
    last_timestamp: datetime | None = None
    event_time: datetime | None = None

    @property
    def reporter(self) -> str:
        return self.source.component or self.reporting_component

    @property
    def time(self) -> datetime | None:
        return self.last_timestamp or self.event_time


def removals_in(events: Iterable[CoreEvent]) -> Iterator[RemovalEvent]:
    for event in events:
        # The taint controller uses one reason for an eviction and for calling it off.
        if event.reason not in REMOVAL_REASONS or event.message.startswith("Cancelling"):
            continue
        about = event.involved_object
        on_pod = about.kind == "Pod"
        pods = about.name if on_pod else event.metadata.annotations.get(PODS_ANNOTATION, "")
        for pod in filter(None, pods.split(",")):
            yield RemovalEvent(
                key=key_of(about.namespace, pod),
                uid=about.uid if on_pod else "",
                source=event.reporter,
                message=event.message.removeprefix(f"Pod {pod}: "),
                time=event.time,
                owner_kind="" if on_pod else about.kind,
                owner_name="" if on_pod else about.name,
            )


def refusals_in(events: Iterable[CoreEvent]) -> Iterator[RefusalEvent]:
    return (
        RefusalEvent(
            kind=event.involved_object.kind,
            key=key_of(event.involved_object.namespace, event.involved_object.name),
            uid=event.involved_object.uid,
            message=event.message,
            time=event.time,
        )
        for event in events
        if event.reason == WRITE_REFUSED and event.reporter == "makeway"
    )
