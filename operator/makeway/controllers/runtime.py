"""What every controller is given, and what it must provide."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from makeway.controllers.eviction.executor import EvictionExecutor
from makeway.controllers.eviction.rate_limit import RateLimit
from makeway.controllers.reservations import Reservations
from makeway.controllers.unseen_allocations import UnseenAllocations
from makeway.kube.actions.events import Events
from makeway.kube.client.api import Api
from makeway.kube.clock import Clock
from makeway.kube.informer.cache import Cache
from makeway.kube.leader_election import Leadership
from makeway.kube.workqueue import WorkQueue
from makeway.model.cluster import Cluster
from makeway.model.gangs.kueue import ranking_for
from makeway.model.meta import Stored
from makeway.model.settings import Settings
from makeway.planning.snapshot import Snapshot


@dataclass
class Runtime:
    """Each term as leader starts with an empty queue, no reservations, and new controllers."""

    settings: Settings
    api: Api
    cache: Cache
    queue: WorkQueue
    reservations: Reservations
    events: Events
    rate_limit: RateLimit
    leadership: Leadership
    webhook_api: Api
    """Needs no Lease: only for the side effects of a review, which any replica may be sent."""
    serves_webhooks: bool = False
    """Whether this replica serves the webhooks, and registers them when it leads."""
    clock: Clock = field(default_factory=Clock)
    scheduler_freed_devices: bool = False
    """Whether the stock scheduler has been seen to preempt for DRA devices."""
    sees_new_pods: bool | None = None
    """Whether the mutating webhook is registered for all pods. None until the registrar knows."""
    unseen_allocations: UnseenAllocations = field(init=False, default_factory=UnseenAllocations)

    def __post_init__(self) -> None:
        self.cluster.rank_by(ranking_for(self.settings))

    @cached_property
    def executor(self) -> EvictionExecutor:
        return EvictionExecutor(self)

    @property
    def cluster(self) -> Cluster:
        """The live view. It may change at any await."""
        return self.cache.cluster

    def snapshot(self, without: Collection[str] = ()) -> Snapshot:
        """A planner's input as of now, less the reservations of those owners."""
        cluster, now = self.cluster.fork(), self.clock.now()
        self.unseen_allocations.assume_in(cluster, now)
        return Snapshot(cluster, self.reservations.all(without), now, self.settings)


class Controller:
    """Level-triggered: the hooks only say which keys to look at, and `reconcile` does the rest."""

    name: ClassVar[str]
    workers: ClassVar[int] = 4
    watches: ClassVar[tuple[type[Stored], ...]] = ()
    runs_in_dry_run: ClassVar[bool] = True
    """False for one that does nothing but change pods or nodes: `--dry-run` does not start it."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def enqueue(self, key: str, *, priority: int = 0, delay: float = 0) -> None:
        self.runtime.queue.add(self.name, key, priority=priority, delay=delay)

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        """An object of a kind in `watches` has changed in the cache. Must be very cheap."""

    def look_at(self, kind: type[Stored], key: str) -> None:
        """Kopf has seen this object change. The cache may be ahead of it, or behind."""

    def resync(self) -> None:
        """Enqueue everything, sweeps included.

        Called on every controller before any reconciles, which is the time to rebuild reservations
        from API objects, and then once a minute.
        """

    def reconsider(self) -> None:
        """An unreadable object has been mended, or the server upgraded: any answer may differ."""
        self.resync()

    async def reconcile(self, key: str) -> float | None:
        """Returns the seconds until it wants to run again."""
        raise NotImplementedError
