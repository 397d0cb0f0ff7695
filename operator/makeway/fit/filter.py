"""What every filter offers the Fitter, and the helpers that filters share."""

from collections.abc import Collection, Iterator, Set

from makeway.fit.obstacle import Obstacle
from makeway.model.cluster import NodeState
from makeway.model.node import Node
from makeway.model.reasons import Reason

NOBODY: Set[str] = frozenset()


class Filter:
    """One of the scheduler's checks, prepared for one pod."""

    needed = True
    """False if it can object to no node, so that the Fitter leaves it out."""

    def excluded(self, node: Node) -> Reason | None:
        """What keeps the pod off the node whoever leaves."""
        return None

    def obstacles(self, state: NodeState, gone: Set[str]) -> Iterator[Obstacle]:
        """What else keeps it off once those pods have gone. Only for a node not `excluded`."""
        return iter(())

    def fits(self, state: NodeState) -> bool:
        return next(self.obstacles(state, NOBODY), None) is None


def all_must_go(reason: Reason, blockers: Collection[str], gone: Set[str]) -> Iterator[Obstacle]:
    """The obstacle, if any is left, of pods that each keep the pod away on their own."""
    if freeable := {key: 1 for key in blockers if key not in gone}:
        yield Obstacle(reason, len(freeable), freeable)
