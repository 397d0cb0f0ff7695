"""Gives a detached pod back to its ReplicaSet if no open Preemption is moving it."""

from makeway.controllers.runtime import Controller
from makeway.kube.actions.detach import reattach
from makeway.model.meta import Stored
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption
from makeway.planning.relocation.replacements import is_detached

_WHILE_MOVING = 2.0


class DetachedPodSweeper(Controller):
    """Keyed by pod."""

    name = "detached-pods"
    runs_in_dry_run = False
    watches = (Pod,)

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if isinstance(new, Pod) and is_detached(new):
            self.enqueue(new.key)

    def resync(self) -> None:
        for key in self.runtime.cluster.indexed(Pod, "moving"):
            self.enqueue(key)

    async def reconcile(self, key: str) -> float | None:
        cluster = self.runtime.cluster
        pod = cluster.pods.get(key)
        if pod is None or pod.terminating or not is_detached(pod):
            return None
        for record in cluster.indexed(Preemption, ("victim", key)).values():
            named = (victim for victim in record.status.victims if victim.uid == pod.uid)
            if record.open and any(v.move and (v.planned or v.removed) for v in named):
                return _WHILE_MOVING
        await reattach(self.runtime.api, pod)
        return None
