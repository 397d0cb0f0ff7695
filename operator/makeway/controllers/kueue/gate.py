"""Takes the hold's gate off new pods, once they can no longer take a preemptor's room."""

import asyncio

from makeway.controllers.runtime import Controller
from makeway.kube.actions.gates import ungate
from makeway.kube.concurrency import gather_bounded
from makeway.model import keys
from makeway.model.core import PauseSwitch
from makeway.model.meta import Stored
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption
from makeway.planning.kueue.rivals import free_to_go

_ALL = "gated"
_SETTLE = 0.1
_LOOK_AGAIN = 1.0


class HoldGateController(Controller):
    """All gated pods share one key, so that two are not let go for one place."""

    name = "hold-gate"
    workers = 1
    runs_in_dry_run = False
    watches = (Pod, Preemption, PauseSwitch)

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if not isinstance(obj := new or old, Pod) or keys.HOLD_GATE in obj.gates:
            self.resync()

    def resync(self) -> None:
        if self._any_gated():
            self.enqueue(_ALL, delay=_SETTLE)

    async def reconcile(self, key: str) -> float | None:
        pods = await asyncio.to_thread(free_to_go, self.runtime.snapshot())
        await gather_bounded(ungate(self.runtime.api, pod, keys.HOLD_GATE) for pod in pods)
        return _LOOK_AGAIN if self._any_gated() else None

    def _any_gated(self) -> bool:
        return bool(self.runtime.cluster.indexed(Pod, ("gate", keys.HOLD_GATE)))
