"""Keeps each pod's `evict-at` annotation as the reservations have it.

The annotation only informs, since a tenant can edit it. What binds is the reserved time.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from makeway.controllers.reservations import Reservations
from makeway.kube.actions.notices import give_notice, withdraw_notice
from makeway.kube.client.api import Api
from makeway.kube.concurrency import gather_bounded
from makeway.model.pod import Pod
from makeway.model.reservations import announced_times


class Notices:
    def __init__(self, api: Api, reservations: Reservations) -> None:
        self._api = api
        self._reservations = reservations

    def announced(self) -> dict[str, float]:
        """By UID, the time before which no pod may be evicted, for whatever cause."""
        return announced_times(self._reservations.all())

    def end_of(self, pods: Iterable[Pod]) -> float:
        """When the last notice of these pods is over."""
        times = self.announced()
        return max((times.get(p.uid, 0) for p in pods if not p.ready_to_evict), default=0)

    async def publish(
        self,
        pods: Iterable[Pod],
        around: Callable[[Pod], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """Tell each pod its time, or take back a notice that no reservation stands behind."""
        times = self.announced()
        victims = {pod.uid for each in self._reservations.all() for pod in each.victims}

        async def write(pod: Pod) -> None:
            with around(pod):
                if pod.uid in times:
                    await give_notice(self._api, pod, times[pod.uid])
                elif pod.uid not in victims:
                    await withdraw_notice(self._api, pod)

        await gather_bounded(map(write, pods))
