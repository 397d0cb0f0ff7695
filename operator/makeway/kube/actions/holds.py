"""The hold: a taint that keeps freed room for the pods that are given its toleration."""

from collections.abc import Callable, Iterable

from makeway.kube.client.api import Api
from makeway.kube.client.http import StatusError
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reservations import hold_taint
from makeway.model.selectors import Taint, Toleration, tolerated

_TRIES = 5


async def tolerate(api: Api, pod: Pod, holds: Iterable[Taint]) -> None:
    """Let a pod past those holds. A toleration can never be taken back."""
    missing = [
        Toleration(key=hold.key, value=hold.value, effect=hold.effect)
        for hold in dict.fromkeys(holds)
        if not tolerated(hold, pod.needs.tolerations)
    ]
    if not missing:
        return
    if pod.needs.tolerations:
        patch = [{"op": "add", "path": "/spec/tolerations/-", "value": one} for one in missing]
        await api.patch(pod, patch, style="json")
    else:
        await api.patch(pod, {"spec": {"tolerations": missing}}, locked=True)


async def nominate(api: Api, pod: Pod, node: str) -> None:
    """Have the scheduler try that node first, and keep its CPU and memory from lower priorities."""
    if pod.nominated_node != node:
        await api.patch(pod, {"status": {"nominatedNodeName": node or None}}, subresource="status")


async def set_hold(api: Api, node: Node, key: str, wanted: Callable[[], str]) -> None:
    """Give the node's hold the value that `wanted` returns, or remove it for an empty one.

    Taints can only be written as a whole list, so the write is conditional on the node's version,
    and `wanted` is asked again after each conflict: another preemptor may have joined or left.
    """
    for attempt in range(1, _TRIES + 1):
        value = wanted()
        present = node.taint(key)
        if (present.value if present else "") == value:
            return
        taints = [taint for taint in node.taints if taint.key != key]
        if value:
            taints.append(hold_taint(key, value))
        try:
            await api.patch(node, {"spec": {"taints": taints or None}}, locked=True)
        except StatusError as error:
            if error.status not in (404, 409) or attempt == _TRIES:
                raise
        else:
            return
        live = await api.get(Node, node.name)
        if live is None:
            return
        node = live
