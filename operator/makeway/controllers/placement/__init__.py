"""PlacementPolicy: preferred nodes first, and default topology spread."""

from makeway.controllers.placement.nominator import Nominator
from makeway.controllers.placement.rehearsal import Rehearsal
from makeway.controllers.placement.stale import StaleNominations
from makeway.controllers.placement.status import PolicyStatus
from makeway.controllers.runtime import Controller

CONTROLLERS: tuple[type[Controller], ...] = (Nominator, StaleNominations, Rehearsal, PolicyStatus)
