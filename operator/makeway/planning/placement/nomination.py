"""Finds each waiting pod the best node that has room for it now.

Of the nodes that fit, the best is decided by, in this order: the pod's node preferences, its soft
spread and preferred pod affinity, and then packing if the policy asks for it, or else chance.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from enum import StrEnum
from functools import cached_property
from itertools import chain
from random import Random

import msgspec
from msgspec.structs import replace

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.fit.whatif import assume
from makeway.model.cluster import Cluster
from makeway.model.devices import ResourceClaim
from makeway.model.pod import Pod, fingerprint
from makeway.model.preemption import Action
from makeway.model.reasons import Code
from makeway.model.reservations import PodAssignment
from makeway.planning.placement.fragmentation import PodShape
from makeway.planning.placement.node_devices import demands_of
from makeway.planning.placement.node_scoring import Preference, Rankings, Tiers
from makeway.planning.placement.packing import NodeGroup, PackingIndex, shape_of
from makeway.planning.placement.pod_scoring import PodScores
from makeway.planning.relocation.replacements import is_surplus, replaced_by
from makeway.planning.snapshot import Snapshot, present_world, world_with

_STEPS_PER_POD = 50_000
_MAX_DEMANDS = 1024
_CLAIM_PATIENCE = 3
"""A missing claim or template may only mean that its watch is behind."""


class PlacementOutcome(StrEnum):
    NOMINATED = "Nominated"
    NO_PREFERRED_NODE = "NoPreferredNode"
    """No node is preferred to any other."""
    PREFERRED_NODES_FULL = "PreferredNodesFull"
    NO_ROOM = "NoRoom"
    """No node has room for a pod that is to be packed."""
    UNPREDICTABLE = "Unpredictable"
    NOT_STEERED = "NotSteered"
    """No policy applies any more, makeway is paused, or the pod has waited too long."""
    FAILED = "Failed"


class Placement(msgspec.Struct, frozen=True):
    pod: Pod
    verdict: PlacementOutcome
    assignment: PodAssignment | None = None
    """None leaves the choice to the scheduler."""
    message: str = ""
    patience: float = 0
    """Until the pod is this many seconds old, it keeps its gate and is planned again."""


class PlacementCache:
    """What one batch of pods leaves for the next. For one thread at a time."""

    def __init__(self) -> None:
        self.rankings = Rankings()
        self.packing = PackingIndex()


class PlacementPlanner:
    """Places pods one after another on one what-if world, so that each sees those before it.

    All reserved room counts as taken, whatever its priority: displacing a preemptor from the room
    that was made for it would cost a second set of victims.
    """

    def __init__(self, snapshot: Snapshot, cache: PlacementCache, random: Random) -> None:
        self._snapshot = snapshot
        self._rankings = cache.rankings
        self._packing = cache.packing
        self._random = random
        self._refusing: dict[bytes, set[str]] = {}
        """The nodes that did not fit a pod, by `Fitter.shape`."""
        self._scores: dict[Hashable, tuple[PodScores, Tiers]] = {}

    @cached_property
    def world(self) -> Cluster:
        """The cluster, with the reserved room and the pods placed so far."""
        return present_world(self._snapshot)

    def place(self, pod: Pod, preference: Preference) -> Placement:
        try:
            placement = self._search(pod, preference, StepLimit(_STEPS_PER_POD))
        except Refused as refused:
            reason = refused.reason
            patience = _CLAIM_PATIENCE if reason.code is Code.CLAIM_UNAVAILABLE else 0
            return Placement(pod, PlacementOutcome.UNPREDICTABLE, None, reason.message(), patience)
        except Exhausted:
            return _left(pod, PlacementOutcome.UNPREDICTABLE, "the search for a node is too long")
        if placement.assignment:
            self.assume(placement.assignment)
        return placement

    def assume(self, assignment: PodAssignment) -> None:
        """Count the pod as running on that node."""
        before = self.world.states
        assume(self.world, assignment, StepLimit(_STEPS_PER_POD))
        self._packing.update_node(self.world, assignment.node, before)
        for scores, _ in self._scores.values():
            scores.add(assignment.pod, self.world.nodes[assignment.node])

    def _search(self, pod: Pod, preference: Preference, steps: StepLimit) -> Placement:
        tiers = self._rankings.tiers(self._snapshot.cluster.nodes, preference, steps)
        if not (tiers or preference.pack):
            return _left(pod, PlacementOutcome.NO_PREFERRED_NODE, "it prefers no node to another")
        fitter = Fitter(self.world, pod, steps)
        # The world only fills up, so a node that refused one pod refuses its equals too, unless
        # the answer depends on pods elsewhere.
        refusing = (
            set() if fitter.context is None else self._refusing.setdefault(fitter.shape, set())
        )
        groups = self._groups(pod, preference, tiers, steps)
        if not preference.pack:
            names = chain.from_iterable(self._shuffled(group, refusing) for group in groups)
            full = _left(pod, PlacementOutcome.PREFERRED_NODES_FULL, "no preferred node fits it")
            return self._first_fit(fitter, names, refusing) or full

        full = _left(pod, PlacementOutcome.NO_ROOM, "no node has room for it")
        if fitter.shape not in self._packing.demands:
            sample = self._first_fit(fitter, chain.from_iterable(tiers), refusing)
            if not (sample and sample.assignment):
                return full
            self._learn_demands(fitter.shape, sample.assignment)
        demands = self._packing.demands[fitter.shape]
        if demands is not None:
            best_first = self._packed(list(groups), shape_of(pod, demands), steps)
            return self._first_fit(fitter, best_first, refusing) or full
        if preference.plugins:
            return self._search(pod, preference.without_packing(), steps)
        return _left(pod, PlacementOutcome.NOT_STEERED, "its claim has a list of alternatives")

    def _learn_demands(self, shape: bytes, assignment: PodAssignment) -> None:
        """From one node's allocation. None if the pod ranks its devices, which packing ignores."""
        world, known = self.world, self._packing.demands
        if len(known) >= _MAX_DEMANDS:
            known.clear()
        claims = [
            claim
            for claim in assignment.claims or ()
            if not ((present := world.get(ResourceClaim, claim.key)) and present.devices)
        ]
        ranked = any(len(r.first_available) > 1 for c in claims for r in c.spec.devices.requests)
        state = world.states[assignment.node]
        known[shape] = None if ranked else demands_of(world, state, assignment.pod, claims)

    def _groups(
        self, pod: Pod, preference: Preference, tiers: Tiers, steps: StepLimit
    ) -> Iterator[Sequence[str]]:
        """The nodes in groups that the pod likes equally, best first."""
        needs = pod.needs
        if preference.pack and not (
            needs.spread or needs.preferred_affinity or needs.preferred_anti_affinity
        ):
            yield from tiers
            return
        key = pod.namespace, pod.label_key, fingerprint((pod.controller, needs)), id(tiers)
        if key not in self._scores:
            self._scores[key] = PodScores(self.world, pod, steps, pack=preference.pack), tiers
        for tier in tiers:
            yield from self._scores[key][0].groups(tier, steps)

    def _shuffled(self, group: Sequence[str], refusing: set[str]) -> Iterator[str]:
        """Draws one at a time, since the first usually fits."""
        names = [name for name in group if name not in refusing] if refusing else list(group)
        while names:
            index = self._random.randrange(len(names))
            names[index], names[-1] = names[-1], names[index]
            yield names.pop()

    def _packed(
        self, groups: Sequence[Sequence[str]], shape: PodShape, steps: StepLimit
    ) -> Iterator[str]:
        self._packing.update(self.world)
        fitting, rest = self._packing.ranked(shape, steps)
        for group in groups:
            # The amounts are estimates, so the filters are asked about every node of a group
            # before the pod is sent to one that it likes less.
            ranked: Iterable[NodeGroup] = fitting if group is groups[-1] else chain(fitting, rest)
            members = None if len(groups) == 1 else set(group)
            for equal in ranked:
                yield from sorted(equal.names if members is None else equal.names & members)

    def _first_fit(
        self, fitter: Fitter, names: Iterable[str], refusing: set[str]
    ) -> Placement | None:
        states = self.world.states
        for name in names:
            if name not in refusing:
                state = states[name]
                if state.node.ready and fitter.fits(state) and (found := fitter.assign(state)):
                    return Placement(fitter.pod, PlacementOutcome.NOMINATED, found)
                refusing.add(name)
        return None


def place_replacement(snapshot: Snapshot, pod: Pod) -> Placement | None:
    """None if the pod is not the replacement of a moved one.

    The scheduler would preempt for a replacement that has no room. While the old pod still runs,
    that is needless, so the replacement waits for another target, or to be deleted.
    """
    if snapshot.settings.dry_run:
        return None
    waits = Placement(pod, PlacementOutcome.NOT_STEERED, patience=math.inf)
    if is_surplus(snapshot.cluster, pod):
        return waits
    if (victim := replaced_by(snapshot.cluster, pod)) is None:
        return None
    if victim.action == Action.REPLACE and victim.planned and _is_taken(snapshot, pod, victim.to):
        return waits
    return Placement(pod, PlacementOutcome.NOMINATED, PodAssignment(pod, victim.to))


def _is_taken(snapshot: Snapshot, pod: Pod, node: str) -> bool:
    """As the scheduler would see it, which knows of nominations but not of reservations."""
    nominees = replace(snapshot, reservations=()).assignments(pod.priority, mine=[pod])
    world = world_with(snapshot.cluster, assignments=(a for a in nominees if a.node == node))
    state = world.states.get(node)
    try:
        return not (state and Fitter(world, pod, StepLimit(_STEPS_PER_POD)).fits(state))
    except (Refused, Exhausted):
        return False


def _left(pod: Pod, outcome: PlacementOutcome, message: str) -> Placement:
    return Placement(pod, outcome, message=message)
