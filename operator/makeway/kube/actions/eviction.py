"""The two requests that remove a running pod. Only the eviction executor may import them."""

from typing import Any

from makeway.kube.client.api import Api
from makeway.model.pod import Pod


async def request_eviction(api: Api, pod: Pod, *, dry_run: bool) -> None:
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": _options(pod, dry_run),
    }
    await api.send("POST", pod, eviction, subresource="eviction", dry_run=dry_run)


async def request_deletion(api: Api, pod: Pod, *, dry_run: bool) -> None:
    """Past the pod's PodDisruptionBudget, and with its own grace period."""
    await api.send("DELETE", pod, _options(pod, dry_run), dry_run=dry_run)


def _options(pod: Pod, dry_run: bool) -> dict[str, Any]:
    return {"preconditions": {"uid": pod.uid}} | ({"dryRun": ["All"]} if dry_run else {})
