"""Says, in an Event on each new pod, what a DryRun policy or `--dry-run` would have done to it."""

import asyncio
from collections import deque
from collections.abc import Iterator
from random import Random

from msgspec.structs import replace

from makeway.controllers.placement.controller import placement_owner
from makeway.controllers.runtime import Controller, Runtime
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.meta import Stored
from makeway.model.pod import Pod
from makeway.model.policies.placement import PlacementPolicy, winning_policy
from makeway.planning.placement.default_spread import default_spread
from makeway.planning.placement.node_scoring import preference_of
from makeway.planning.placement.nomination import PlacementCache, PlacementPlanner
from makeway.planning.snapshot import Snapshot, world_with

_BATCH = "new"
_BACKLOG = 1000


class PlacementDryRun(Controller):
    """It works from the cache and not from the webhook, which a dry run alone does not register."""

    name = "placement-dry-run"
    workers = 1
    watches = (Pod,)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._new: deque[tuple[Pod, PlacementPolicy]] = deque(maxlen=_BACKLOG)
        self._cache = PlacementCache()

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if old is None and isinstance(new, Pod) and new.waiting and (policy := self._policy(new)):
            self._new.append((new, policy))
            self.enqueue(_BATCH)

    async def reconcile(self, key: str) -> float | None:
        batch = list(self._new)
        self._new.clear()
        snapshot = self.runtime.snapshot(without={placement_owner(pod.uid) for pod, _ in batch})
        for pod, message in await asyncio.to_thread(list, self._simulate(snapshot, batch)):
            self.runtime.events.emit(pod, "PlacementDryRun", message)
        return None

    def _policy(self, pod: Pod) -> PlacementPolicy | None:
        """The policy that would win if all were enforced, unless it does act on the pod."""
        cluster, settings = self.runtime.cluster, self.runtime.settings
        policies = cluster.all(PlacementPolicy).values()
        if not policies or pod.namespace in ("kube-system", settings.namespace):
            return None
        policy = winning_policy(policies, pod, cluster.namespace_labels(pod.namespace), None)
        return policy if policy and (settings.dry_run or policy.spec.mode == "DryRun") else None

    def _simulate(
        self, snapshot: Snapshot, batch: list[tuple[Pod, PlacementPolicy]]
    ) -> Iterator[tuple[Pod, str]]:
        # The scheduler may have bound these pods by now: they must not be in their own way.
        current = (snapshot.cluster.pod(pod.key, pod.uid) for pod, _ in batch)
        cluster = world_with(snapshot.cluster, gone=filter(None, current))
        planner = PlacementPlanner(replace(snapshot, cluster=cluster), self._cache, Random())
        for seen, policy in batch:
            pod, acts = _before_enforcement(cluster, seen), []
            if spread := default_spread(cluster, pod, policy):
                pod = replace(pod, needs=replace(pod.needs, spread=spread))
                over = dict.fromkeys(constraint.topology_key for constraint in spread)
                acts.append(f"spread it over {', '.join(over)}")
            if preference := preference_of(pod, policy, snapshot.settings):
                placement = planner.place(pod, preference)
                if placement.assignment:
                    why = ", where it strands the fewest devices" if preference.pack else ""
                    acts.append(f"nominate node {placement.assignment.node}{why}")
                else:
                    acts.append(f"nominate no node: {placement.message}")
            if acts:
                yield seen, f"PlacementPolicy {policy.name} would {' and '.join(acts)}"


def _before_enforcement(cluster: Cluster, pod: Pod) -> Pod:
    """The pod without the constraints that an enforced policy has given it."""
    enforced = cluster.get(PlacementPolicy, pod.annotations.get(keys.PLACEMENT_POLICY, ""))
    bare = replace(pod, needs=replace(pod.needs, spread=()))
    given = default_spread(cluster, bare, enforced) if enforced else ()
    return bare if given == pod.needs.spread else pod
