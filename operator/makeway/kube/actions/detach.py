"""Takes a pod away from its ReplicaSet, which then starts another, and gives it back."""

from collections.abc import Callable
from typing import Any

import msgspec

from makeway.kube.client.api import Api
from makeway.kube.client.http import StatusError
from makeway.kube.concurrency import retry_on_conflict
from makeway.model import keys
from makeway.model.deployments import (
    DELETION_COST,
    LOWEST_DELETION_COST,
    POD_TEMPLATE_HASH,
    Deployment,
)
from makeway.model.pod import Pod

Metadata = dict[str, Any]


async def detach(api: Api, pod: Pod, deployment: Deployment) -> None:
    """Both stay its owners, though neither controls it, so it is collected with them.

    The garbage collector drops a reference to an owner that has gone, hence the annotation.
    """
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment.name}

    def change(metadata: Metadata) -> Metadata | None:
        owners = [{**each, "controller": False} for each in metadata.get("ownerReferences", ())]
        owners = [each for each in owners if each["uid"] != deployment.uid]
        origin = next((f"{o['name']}/{o['uid']}" for o in owners if _is_replica_set(o)), None)
        labels = _renamed(metadata, POD_TEMPLATE_HASH, keys.MOVING)
        return labels and {
            **labels,
            "annotations": {keys.DETACHED_FROM: origin},
            "ownerReferences": [*owners, {**owner, "uid": deployment.uid}],
        }

    await _edit(api, pod, change)


async def reattach(api: Api, pod: Pod, replacement: Pod | None = None) -> None:
    """The ReplicaSet adopts it, and deletes the pod that it then has too many.

    If the ReplicaSet has gone, the pod names it as its owner again, and so follows its siblings.
    """

    def change(metadata: Metadata) -> Metadata | None:
        owners = [o for o in metadata.get("ownerReferences", ()) if o["kind"] != "Deployment"]
        name, _, uid = metadata.get("annotations", {}).get(keys.DETACHED_FROM, "").partition("/")
        if name and uid and not any(map(_is_replica_set, owners)):
            owners.append({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid})
        labels = _renamed(metadata, keys.MOVING, POD_TEMPLATE_HASH)
        rest = {"annotations": {keys.DETACHED_FROM: None}, "ownerReferences": owners}
        return labels and {**labels, **rest}

    if replacement:  # once that is Ready, the ReplicaSet might pick any other
        await _edit(
            api, replacement, lambda _: {"annotations": {DELETION_COST: LOWEST_DELETION_COST}}
        )
    await _edit(api, pod, change)


def _is_replica_set(owner: Metadata) -> bool:
    return bool(owner["kind"] == "ReplicaSet")


def _renamed(metadata: Metadata, old: str, new: str) -> Metadata | None:
    labels = metadata.get("labels", {})
    return {"labels": {old: None, new: labels[old]}} if old in labels else None


async def _edit(api: Api, pod: Pod, change: Callable[[Metadata], Metadata | None]) -> None:
    """From a live read: the cache keeps no owner but the controller. The pod may have gone."""

    async def read() -> Metadata:
        answer = await api.client.request("GET", api.path(Pod, pod.key))
        api.take(Pod, answer)
        metadata: Metadata = msgspec.json.decode(answer)["metadata"]
        return metadata

    async def write(metadata: Metadata) -> None:
        if metadata["uid"] == pod.uid and (patch := change(metadata)):
            version = {"resourceVersion": metadata["resourceVersion"]}
            await api.patch(pod, {"metadata": {**patch, **version}})

    try:
        await retry_on_conflict(await read(), write, read)
    except StatusError as error:
        if error.status != 404:
            raise
