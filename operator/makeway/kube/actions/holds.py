"""The hold: a taint that keeps freed room for the pods that are given its toleration."""

import json
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from makeway.kube.actions.admission import undone_by_admission
from makeway.kube.client.api import Api
from makeway.kube.concurrency import retry_on_conflict
from makeway.model import keys
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reservations import hold_taint
from makeway.model.selectors import Taint, Toleration, tolerated


async def tolerate(api: Api, pod: Pod, holds: Sequence[Taint], *, dry_run: bool = False) -> None:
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
        pod = await api.patch(pod, patch, style="json", dry_run=dry_run)
    else:
        pod = await api.patch(pod, {"spec": {"tolerations": missing}}, locked=True, dry_run=dry_run)
    if not (dry_run or all(tolerated(hold, pod.needs.tolerations) for hold in holds)):
        raise undone_by_admission()


async def nominate(api: Api, pod: Pod, node: str) -> None:
    """Have the scheduler try that node first, and keep its CPU and memory from lower priorities."""
    if pod.nominated_node != node:
        await api.patch(pod, {"status": {"nominatedNodeName": node or None}}, subresource="status")


async def set_hold(
    api: Api,
    node: Node,
    key: str,
    wanted: Callable[[], str],
    may_taint: Callable[[], bool] = lambda: True,
) -> None:
    """Give the node's hold the value that `wanted` returns, or remove it for an empty one.

    While `may_taint` is false, a held node gets only the annotations.

    Taints can only be written as a whole list, so the write is conditional on the node's version,
    and `wanted` is asked again after each conflict: another preemptor may have joined or left.
    """

    async def write(latest: Node) -> None:
        value, present = wanted(), latest.taint(key)
        annotations = _annotations(latest, held=bool(value))
        value = value if value and may_taint() else ""
        if (present.value if present else "") == value and not annotations:
            return
        taints = [taint for taint in latest.taints if taint.key != key]
        if value:
            taints.append(hold_taint(key, value))
        body = {"metadata": {"annotations": annotations}, "spec": {"taints": taints or None}}
        await api.patch(latest, body, locked=True)

    await retry_on_conflict(node, write, partial(api.get, Node, node.name))


def _annotations(node: Node, *, held: bool) -> dict[str, str | None]:
    """The changes that keep autoscalers from removing a held node as empty, or that undo them."""
    present = node.hold_annotations
    if held == (keys.BEFORE_HOLD in present):
        return {}
    if held:
        before = {name: present[name] for name in keys.DO_NOT_REMOVE if name in present}
        return {keys.BEFORE_HOLD: json.dumps(before), **dict.fromkeys(keys.DO_NOT_REMOVE, "true")}
    try:
        before = msgspec.json.decode(present[keys.BEFORE_HOLD], type=dict[str, str])
    except msgspec.DecodeError:
        before = {}
    # A value that someone has changed during the hold is theirs.
    ours = (name for name in keys.DO_NOT_REMOVE if present.get(name) == "true")
    return {keys.BEFORE_HOLD: None, **{name: before.get(name) for name in ours}}
