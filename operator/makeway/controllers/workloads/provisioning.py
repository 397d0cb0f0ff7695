"""Asks the cluster's autoscaler for the nodes that a Workload waits for.

No autoscaler sees a gated pod. Where the ProvisioningRequest API is served, one request stands for
the members that have no room. The Workload's condition is its only record.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from makeway.controllers.gang_state import set_condition, write_status
from makeway.controllers.locks import gang_lock
from makeway.controllers.runtime import Controller
from makeway.kube.client.http import StatusError
from makeway.model.gangs.gang import Gang, GangSet, reference_to
from makeway.model.gangs.registry import gang_from
from makeway.model.meta import Stored, epoch, find_condition, is_true
from makeway.model.pins import own_affinity
from makeway.model.pod import Pod
from makeway.model.reasons import Code
from makeway.model.workloads import ADMITTED, CANNOT_BIND, PODS_READY, PROVISIONING, Workload
from makeway.planning.gangs.search import by_kind
from makeway.planning.recovery.preempting import is_preempting

_API = "autoscaling.x-k8s.io/v1"
_CLASS = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
_PREEMPTION_FIRST = 1.0
_RENEW_AFTER = 600.0
"""A request is answered once, and the nodes that it brought may have gone to other work."""
_ASK_AGAIN = 30.0
_MOST_POD_SETS = 32  # in one ProvisioningRequest


class ProvisioningController(Controller):
    name = "provisioning"
    workers = 1
    runs_in_dry_run = False
    watches = (Workload,)

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if isinstance(new, Workload):
            self._consider(new)

    def resync(self) -> None:
        for workload in self.runtime.cluster.all(Workload).values():
            self._consider(workload)

    async def reconcile(self, key: str) -> float | None:
        runtime = self.runtime
        if (workload := runtime.cluster.get(Workload, key)) is None:
            return None  # its request goes with it
        try:
            return await self._reconcile(workload)
        except StatusError as error:
            if error.outdated:
                raise
            message = f"no nodes could be requested: {error}"
            runtime.events.emit(workload, "ProvisioningFailed", message, warning=True)
            return _ASK_AGAIN

    def _consider(self, workload: Workload) -> None:
        if _lacks_room(workload) or is_true(workload.status.conditions, PROVISIONING):
            self.enqueue(workload.key, delay=_PREEMPTION_FIRST)

    async def _reconcile(self, workload: Workload) -> float | None:
        runtime, gang = self.runtime, gang_from(self.runtime.cluster, workload)
        wanted = _lacks_room(workload) and not is_preempting(runtime.cluster, gang)
        made = find_condition(workload.status.conditions, PROVISIONING)
        if made and made.status == "True":
            left = (epoch(made.last_transition_time) or 0) + _RENEW_AFTER - runtime.clock.now()
            if wanted and left > 0 and made.observed_generation == workload.metadata.generation:
                return left
            await self._delete(workload)
            await self._record(workload, False, "Withdrawn", "no request for nodes is open")
            return None
        groups = _without_room(gang)
        if not (wanted and groups):
            return None
        if not await self._served():
            return None  # until the next resync
        # Whatever is left of an earlier one may describe other pods.
        await self._delete(workload, len(groups))
        if await self._create(workload, groups):
            count = sum(map(len, groups))
            message = (
                f"ProvisioningRequest {_name(workload)} asks for nodes for {count} of its pods"
            )
            await self._record(workload, True, "Requested", message)
            runtime.events.emit(workload, PROVISIONING, message)
        return None

    async def _served(self) -> bool:
        listing = await self._call("GET", f"/apis/{_API}") or {}
        return any(each["name"] == "provisioningrequests" for each in listing.get("resources", ()))

    async def _create(self, workload: Workload, groups: Sequence[Sequence[Pod]]) -> bool:
        owner = reference_to(workload)
        owners = [
            {
                "apiVersion": owner.api_version,
                "kind": owner.kind,
                "name": owner.name,
                "uid": owner.uid,
            }
        ]
        pod_sets = []
        for index, pods in enumerate(groups):
            # The cache keeps too little of a pod to make a template of.
            if (pod := await self._call("GET", self.runtime.api.path(Pod, pods[0].key))) is None:
                return False
            name = f"{_name(workload)}-{index}"
            spec = _as_created(pod["spec"], pods[0])
            template = {"metadata": {"labels": pods[0].labels}, "spec": spec}
            body = {"metadata": {"name": name, "ownerReferences": owners}, "template": template}
            await self._call("POST", _templates(workload), body)
            pod_sets.append({"podTemplateRef": {"name": name}, "count": len(pods)})
        request = {
            "apiVersion": _API,
            "kind": "ProvisioningRequest",
            "metadata": {"name": _name(workload), "ownerReferences": owners},
            "spec": {"provisioningClassName": _CLASS, "podSets": pod_sets},
        }
        return await self._call("POST", _requests(workload), request) is not None

    async def _delete(self, workload: Workload, templates: int = 0) -> None:
        """Its templates are numbered. Among the first `templates`, some may have gone already."""
        await self._call("DELETE", f"{_requests(workload)}/{_name(workload)}")
        for index in range(_MOST_POD_SETS):
            found = await self._call("DELETE", f"{_templates(workload)}/{_name(workload)}-{index}")
            if found is None and index >= max(templates, len(workload.spec.pod_sets)) - 1:
                break

    async def _record(self, seen: Workload, holds: bool, reason: str, message: str) -> None:
        async with gang_lock(seen.uid):
            workload = self.runtime.cluster.get(Workload, seen.key)
            if workload and workload.uid == seen.uid:
                status = set_condition(seen, workload.status, PROVISIONING, holds, reason, message)
                await write_status(self.runtime, workload, status)

    async def _call(self, method: str, path: str, body: object = None) -> dict[str, Any] | None:
        """None if there is no such thing."""
        try:
            answer = await self.runtime.api.client.request(method, path, body=body)
        except StatusError as error:
            if error.status != 404:
                raise
            return None
        return msgspec.json.decode(answer, type=dict[str, Any])


def _lacks_room(workload: Workload) -> bool:
    admitted = find_condition(workload.status.conditions, ADMITTED)
    ready = find_condition(workload.status.conditions, PODS_READY)
    if admitted and admitted.reason == "Pending":
        return workload.active and Code.ROOM_COMING.sentence not in (admitted.message or "")
    return workload.active and ready is not None and ready.reason == CANNOT_BIND


def _without_room(gang: Gang) -> list[Sequence[Pod]]:
    """The members that need a node, in groups that one template stands for."""
    sets: list[Sequence[Pod]] = [pods for pods in map(_needed, gang.sets) if pods]
    kinds: list[Sequence[Pod]] = [k for pods in sets for k in by_kind([*map(_sized, pods)])]
    return kinds if len(kinds) <= _MOST_POD_SETS else sets


def _needed(pod_set: GangSet) -> list[Pod]:
    """Up to its minimum, those that cannot bind where they are pinned, and those at the gate."""
    refused = (p for p in pod_set.members if p.unschedulable_since and not (p.node or p.gates))
    waiting = [*refused, *pod_set.gated]
    return waiting[: max(pod_set.minimum - len(pod_set.members) + len(waiting), 0)]


def _sized(pod: Pod) -> Pod:
    """Without its pin and its volumes, in which alone the pods of a StatefulSet differ."""
    needs = replace(pod.needs, node_affinity=own_affinity(pod), volumes=())
    return replace(pod, annotations={}, needs=needs)  # or it would still count as pinned


def _as_created(spec: dict[str, Any], pod: Pod) -> dict[str, Any]:
    """The pod's spec with no gate and no pin, either of which would keep it off a new node."""
    spec = {**spec, "schedulingGates": []}
    if node_affinity := spec.get("affinity", {}).get("nodeAffinity"):
        node_affinity["requiredDuringSchedulingIgnoredDuringExecution"] = own_affinity(pod)
    return spec


def _name(workload: Workload) -> str:
    """The UID keeps it apart from any object of the tenant's own."""
    return f"{workload.name}-{workload.uid[:8]}"


def _requests(workload: Workload) -> str:
    return f"/apis/{_API}/namespaces/{workload.namespace}/provisioningrequests"


def _templates(workload: Workload) -> str:
    return f"/api/v1/namespaces/{workload.namespace}/podtemplates"
