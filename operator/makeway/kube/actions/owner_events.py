"""Which Events are repeated on a pod's owner, where people look once the pod has gone."""

from collections.abc import Iterable
from typing import Any

from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.meta import OwnerReference, Stored
from makeway.model.owners import owner_of
from makeway.model.pod import Pod

PODS_ANNOTATION = f"{keys.GROUP}/pods"
"""On an Event about an owner: the names of the pods that it speaks of, separated by commas."""
KEPT_REASON = "PreemptionRecorded"
"""Of the Event that is kept for two days."""
_ABOUT_A_VICTIM = ("Preempted", "Evicted", "Moving", "Moved", "MoveFailed", "PreemptionNotice")
_ABOUT_A_PREEMPTOR = ("Preempting", "WouldPreempt", "PreemptionBlocked", "PreemptionAbandoned")


def owner_to_tell(cluster: Cluster, obj: Stored, reason: str) -> OwnerReference | None:
    """A victim's or a preemptor's owner. A gang's own object is told when the gang is stopped."""
    if isinstance(obj, Pod) and reason in (*_ABOUT_A_VICTIM, *_ABOUT_A_PREEMPTOR):
        owner = owner_of(cluster, obj)
    elif reason in _ABOUT_A_PREEMPTOR and (metadata := getattr(obj, "metadata", None)):
        owner = metadata.controller
    else:
        return None
    return owner if owner and owner.kind != "Node" else None


def news_for_owner(obj: Stored, reason: str, message: str) -> str:
    """What makes an Event new to the owner. Replicas that wait for one cause say it once."""
    return f"{obj.uid} {message}" if reason in _ABOUT_A_VICTIM else message


def on_owner(event: dict[str, Any], owner: OwnerReference, pods: Iterable[str]) -> dict[str, Any]:
    """The Event, readdressed from a pod to its owner."""
    about = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name}
    return {
        **event,
        "metadata": {**event["metadata"], "annotations": {PODS_ANNOTATION: ",".join(pods)}},
        "involvedObject": {**event["involvedObject"], **about, "uid": owner.uid},
    }
