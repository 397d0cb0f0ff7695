"""What a step of a Preemption answers."""

from enum import Enum, auto

from makeway.planning.preemption.endings import Ending

LOOK_AGAIN = 2.0
"""An open Preemption takes a step at least this often, for changes that no index shows."""
SOON = 0.5


class Go(Enum):
    REPLAN = auto()
    WAIT = auto()
    """No eviction is left to do: wait for the room to come free, and the preemptor to be bound."""


Next = float | Go | Ending
"""The seconds until the next step, or what to do at once."""
