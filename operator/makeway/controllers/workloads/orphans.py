"""Lets a gated pod go when no Workload will: its own was deleted, or never came."""

from makeway.controllers.runtime import Controller, Runtime
from makeway.kube.actions.gates import ungate
from makeway.kube.client.http import StatusError
from makeway.model import keys
from makeway.model.meta import Stored, key_of
from makeway.model.pod import Pod
from makeway.model.units import format_time
from makeway.model.workloads import Workload

_GRACE = 300.0
"""How long a new pod waits for its Workload, which a GitOps tool may apply minutes later."""
_SHORT_GRACE = 20.0
"""And one that names no Workload, or whose owner has outlived it."""
_REPLACE_GRACE = 2.0
"""And one whose Workload is deleted: `kubectl replace --force` brings that back at once."""


class Orphans(Controller):
    name = "orphans"
    workers = 8
    runs_in_dry_run = False
    watches = (Pod, Workload)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._bereaved: dict[str, str] = {}
        """The UIDs of the pods whose Workload was seen to go, by key."""
        self._outliving: set[str] = set()
        """The UIDs of the controllers whose pods' Workload was seen to go."""

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if isinstance(new, Pod):
            if keys.WORKLOAD_GATE in new.gates and self._orphaned(new):
                self.enqueue(new.key)
        elif isinstance(old, Workload):
            label = ("workload", old.namespace, old.name)
            if not isinstance(new, Workload) or new.metadata.deletion_timestamp:
                for key, pod in self.runtime.cluster.indexed(Pod, label).items():
                    if pod.controller:
                        self._outliving.add(pod.controller.uid)
                    if keys.WORKLOAD_GATE in pod.gates:
                        self._bereaved[key] = pod.uid
                        self.enqueue(key, delay=_REPLACE_GRACE)

    def resync(self) -> None:
        cluster = self.runtime.cluster
        self._outliving = {u for u in self._outliving if cluster.indexed(Pod, ("controller", u))}
        for pod in cluster.indexed(Pod, "waiting").values():
            if keys.WORKLOAD_GATE in pod.gates and self._orphaned(pod):
                self.enqueue(pod.key)

    async def reconcile(self, key: str) -> float | None:
        runtime = self.runtime
        pod = runtime.cluster.pods.get(key)
        bereaved = self._bereaved.pop(key, None)
        if pod is None or keys.WORKLOAD_GATE not in pod.gates or not pod.waiting:
            return None
        if not self._orphaned(pod):
            return None
        name = pod.labels.get(keys.WORKLOAD_LABEL)
        why = (
            f"Workload {name} does not exist" if name else f"it has no label {keys.WORKLOAD_LABEL}"
        )
        if bereaved == pod.uid:
            self._bereaved[key] = pod.uid  # for the next try, should this one fail
        elif (wait := pod.created + _SHORT_GRACE - self.runtime.clock.now()) > 0:
            return min(wait, _SHORT_GRACE)
        elif (
            self._may_yet_come(pod)
            and (wait := pod.created + _GRACE - self.runtime.clock.now()) > 0
        ):
            message = f"{why}; the pod waits for it until {format_time(pod.created + _GRACE)}"
            runtime.events.emit(pod, "WaitingForWorkload", message, warning=True)
            return min(wait, _GRACE)
        try:
            await ungate(runtime.api, pod, keys.WORKLOAD_GATE)
        except StatusError as error:
            if error.status != 404:
                raise
        else:
            message = f"{why}, so the pod is scheduled alone"
            runtime.events.emit(pod, "Ungated", message, warning=True)
        self._bereaved.pop(key, None)
        return None

    def _may_yet_come(self, pod: Pod) -> bool:
        name = pod.labels.get(keys.WORKLOAD_LABEL)
        if not name or (pod.controller and pod.controller.uid in self._outliving):
            return False
        # Pods that it once let through tell of a deletion that this leader did not see.
        siblings = self.runtime.cluster.indexed(Pod, ("workload", pod.namespace, name)).values()
        running = (each for each in siblings if each.occupies and not each.terminating)
        return not any(keys.ADMITTED_BY in each.annotations for each in running)

    def _orphaned(self, pod: Pod) -> bool:
        cluster = self.runtime.cluster
        key = key_of(pod.namespace, pod.labels.get(keys.WORKLOAD_LABEL, ""))
        workload = cluster.get(Workload, key)
        if workload is None:
            return (Workload, key) not in cluster.unreadable
        return workload.metadata.deletion_timestamp is not None
