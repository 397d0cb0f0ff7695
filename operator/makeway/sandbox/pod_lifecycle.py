"""What a simulated kubelet does next for one pod, and the status that it reports."""

import datetime
import math
from typing import Any, Literal, NamedTuple

import msgspec

from makeway.sandbox import marks

TERMINAL = ("Succeeded", "Failed")


class SimulatedMetadata(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    annotations: dict[str, str] = {}
    continue_token: str = msgspec.field(default="", name="continue")  # on a list


class SimulatedContainer(msgspec.Struct, gc=False):
    name: str
    image: str = ""


class Spec(msgspec.Struct, rename="camel", gc=False):
    node_name: str = ""
    containers: list[SimulatedContainer] = []


class SimulatedCondition(msgspec.Struct, gc=False):
    type: str
    status: str


class Status(msgspec.Struct, rename="camel", gc=False):
    phase: str = "Pending"
    start_time: str | None = None
    conditions: list[SimulatedCondition] = []


class Resource(msgspec.Struct, gc=False):
    """The few fields of a Pod or a Node that a kubelet needs."""

    metadata: SimulatedMetadata
    spec: Spec = msgspec.field(default_factory=Spec)
    status: Status = msgspec.field(default_factory=Status)


class Step(NamedTuple):
    action: Literal["report", "remove"]
    delay: float = 0  # from when the pod was seen bound, or seen terminating
    phase: str = ""
    ready: bool = False


def next_step(pod: Resource) -> Step | None:
    meta, phase = pod.metadata, pod.status.phase
    if phase in TERMINAL:
        # A grace of 0 means that the removal is confirmed, and only a finalizer keeps the pod.
        return Step("remove") if meta.deletion_grace_period_seconds else None
    unasked = "Succeeded" if marks.HELM_HOOK in meta.annotations else None
    if (finish := meta.annotations.get(marks.FINISH, unasked)) in TERMINAL:
        return Step("report", phase=str(finish))
    if meta.deletion_timestamp:
        return Step("report", _seconds(meta, marks.STOP_SECONDS), "Failed")
    ready = meta.annotations.get(marks.READY) != "false"
    if phase != "Running":
        return Step("report", _seconds(meta, marks.START_SECONDS), "Running", ready)
    if ready != (SimulatedCondition("Ready", "True") in pod.status.conditions):
        return Step("report", 0, "Running", ready)
    return None


def status_patch(pod: Resource, step: Step) -> dict[str, Any]:
    """A strategic merge patch, so that the conditions of other writers are kept."""
    now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    started = pod.status.start_time or now
    running = step.phase == "Running"
    ended = {"exitCode": 0 if step.phase == "Succeeded" else 143, "finishedAt": now}
    state = {"running": {"startedAt": started}} if running else {"terminated": ended}
    conditions = {"Initialized": True, "ContainersReady": step.ready, "Ready": step.ready}
    return {
        "metadata": {"uid": pod.metadata.uid},  # refused if a namesake has taken the pod's place
        "status": {
            "phase": step.phase,
            "startTime": started,
            "conditions": [
                {"type": name, "status": str(holds), "lastTransitionTime": now}
                for name, holds in conditions.items()
            ],
            "containerStatuses": [
                {
                    "name": container.name,
                    "image": container.image,
                    "imageID": "",
                    "restartCount": 0,
                    "ready": step.ready,
                    "started": running,
                    "state": state,
                }
                for container in pod.spec.containers
            ],
        },
    }


def _seconds(meta: SimulatedMetadata, key: str) -> float:
    text = meta.annotations.get(key, "0")
    try:
        seconds = math.inf if text == marks.NEVER else float(text)
    except ValueError:
        return 0
    return seconds if seconds > 0 else 0
