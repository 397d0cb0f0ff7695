"""Finds each waiting pod the most preferred node that has room for it now."""

from enum import StrEnum
from functools import cached_property
from random import Random

import msgspec

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.fit.whatif import assume
from makeway.model.cluster import Cluster
from makeway.model.pod import Pod, fingerprint
from makeway.model.reservations import PodAssignment
from makeway.planning.placement.node_scoring import Preference, Rankings, Tiers
from makeway.planning.snapshot import Snapshot, present_world

_STEPS_PER_POD = 50_000


class PlacementOutcome(StrEnum):
    NOMINATED = "Nominated"
    NO_PREFERRED_NODE = "NoPreferredNode"
    """No node is preferred to any other."""
    PREFERRED_NODES_FULL = "PreferredNodesFull"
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


class Placer:
    """Places pods one after another on one what-if world, so that each sees those before it.

    All promised room counts as taken, whatever its priority: displacing a preemptor from the room
    that was made for it would cost a second set of victims.
    """

    def __init__(self, snapshot: Snapshot, rankings: Rankings, random: Random) -> None:
        self._snapshot = snapshot
        self._rankings = rankings
        self._random = random
        self._untried: dict[tuple[bytes, bytes], list[list[str]]] = {}

    @cached_property
    def _world(self) -> Cluster:
        return present_world(self._snapshot)

    def place(self, pod: Pod, preference: Preference) -> Placement:
        tiers = self._rankings.tiers(self._snapshot.cluster.nodes, preference)
        if not tiers:
            return Placement(
                pod, PlacementOutcome.NO_PREFERRED_NODE, message="it prefers no node to another"
            )
        try:
            fitter = Fitter(self._world, pod, StepLimit(_STEPS_PER_POD))
            assignment = self._first_fit(fitter, self._candidates(fitter, preference, tiers))
        except Refused as refused:
            return Placement(pod, PlacementOutcome.UNPREDICTABLE, message=refused.reason.message())
        except Exhausted:
            return Placement(
                pod, PlacementOutcome.UNPREDICTABLE, message="the search for a node is too long"
            )
        if assignment is None:
            return Placement(
                pod, PlacementOutcome.PREFERRED_NODES_FULL, message="no preferred node fits it"
            )
        assume(self._world, assignment, StepLimit(_STEPS_PER_POD))
        return Placement(pod, PlacementOutcome.NOMINATED, assignment)

    def _candidates(self, fitter: Fitter, preference: Preference, tiers: Tiers) -> list[list[str]]:
        # The world only fills up, so a node that refused one pod refuses its equals too, unless
        # the answer depends on pods elsewhere.
        if fitter.context is None:
            return [list(tier) for tier in tiers]
        key = (fitter.shape, fingerprint(preference))
        if key not in self._untried:
            self._untried[key] = [list(tier) for tier in tiers]
        return self._untried[key]

    def _first_fit(self, fitter: Fitter, tiers: list[list[str]]) -> PodAssignment | None:
        """Draws nodes at random from the best tier, and drops those that do not fit."""
        for names in tiers:
            while names:
                index = self._random.randrange(len(names))
                state = self._world.states[names[index]]
                if state.node.ready and (assignment := fitter.assign(state)):
                    return assignment
                names[index] = names[-1]
                names.pop()
        return None
