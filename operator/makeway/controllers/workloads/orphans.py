"""Lets a gated pod go when no Workload will: its own was deleted, or never came."""

import time

from makeway.controllers.runtime import Controller, Runtime
from makeway.kube.client import ApiError
from makeway.kube.gates import ungate
from makeway.model import keys
from makeway.model.meta import Stored, key_of
from makeway.model.pod import Pod
from makeway.model.workloads import Workload

_GRACE = 20.0
"""How long a new pod waits for its Workload, which may come later in the same `kubectl apply`."""
_REPLACE_GRACE = 2.0
"""And for a deleted one, which `kubectl replace --force` brings back at once."""


class Orphans(Controller):
    name = "orphans"
    workers = 8
    watches = (Pod, Workload)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._bereaved: dict[str, str] = {}
        """The UIDs of the pods whose Workload was seen to go, by key."""

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if isinstance(new, Pod):
            if keys.WORKLOAD_GATE in new.gates and self._orphaned(new):
                self.enqueue(new.key)
        elif isinstance(old, Workload):
            label = ("workload", old.namespace, old.name)
            if not isinstance(new, Workload) or new.metadata.deletion_timestamp:
                for key, pod in self.runtime.cluster.indexed(Pod, label).items():
                    if keys.WORKLOAD_GATE in pod.gates:
                        self._bereaved[key] = pod.uid
                        self.enqueue(key, delay=_REPLACE_GRACE)

    def resync(self) -> None:
        for pod in self.runtime.cluster.indexed(Pod, "waiting").values():
            if keys.WORKLOAD_GATE in pod.gates and self._orphaned(pod):
                self.enqueue(pod.key)

    async def reconcile(self, key: str) -> float | None:
        runtime = self.runtime
        pod = runtime.cluster.pods.get(key)
        bereaved = self._bereaved.pop(key, None)
        if pod is None or keys.WORKLOAD_GATE not in pod.gates or not pod.waiting:
            return None
        if runtime.settings.dry_run or not self._orphaned(pod):
            return None
        if bereaved != pod.uid and (wait := pod.created + _GRACE - time.time()) > 0:
            return min(wait, _GRACE)
        try:
            await ungate(runtime.api, pod, keys.WORKLOAD_GATE)
        except ApiError as error:
            if error.status != 404:
                raise
            return None
        name = pod.labels.get(keys.WORKLOAD_LABEL)
        why = (
            f"Workload {name} does not exist" if name else f"it has no label {keys.WORKLOAD_LABEL}"
        )
        runtime.events.emit(pod, "Ungated", f"{why}, so the pod is scheduled alone", warning=True)
        return None

    def _orphaned(self, pod: Pod) -> bool:
        cluster = self.runtime.cluster
        key = key_of(pod.namespace, pod.labels.get(keys.WORKLOAD_LABEL, ""))
        workload = cluster.get(Workload, key)
        if workload is None:
            return (Workload, key) not in cluster.unreadable
        return workload.metadata.deletion_timestamp is not None
