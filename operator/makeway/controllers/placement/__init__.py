"""PlacementPolicy: preferred nodes first, and default topology spread."""

from makeway.controllers.placement.controller import Nominator
from makeway.controllers.placement.dry_run import Rehearsal
from makeway.controllers.placement.stale_nominations import StaleNominations
from makeway.controllers.placement.status import PolicyStatus
from makeway.controllers.runtime import Controller

CONTROLLERS: tuple[type[Controller], ...] = (Nominator, StaleNominations, Rehearsal, PolicyStatus)
