"""Removes scheduling gates."""

from typing import Any

from makeway.kube.client.api import Api
from makeway.model.pod import Pod


async def ungate(
    api: Api, pod: Pod, gate: str, *, node_selector: dict[str, str] | None = None
) -> Pod:
    """Remove that one gate, and add to the node selector in the same write.

    The gate is named, not the list replaced, so a gate that its owner removes meanwhile stays off.
    """
    spec: dict[str, Any] = {"schedulingGates": [{"$patch": "delete", "name": gate}]}
    if node_selector:
        spec["nodeSelector"] = node_selector
    return await api.patch(pod, {"spec": spec}, style="strategic")
