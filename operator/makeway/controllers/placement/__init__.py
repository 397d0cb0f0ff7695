"""PlacementPolicy: preferred nodes first, packing, and default topology spread."""

from makeway.controllers.placement.controller import PlacementController
from makeway.controllers.placement.dry_run import PlacementDryRun
from makeway.controllers.placement.stale_nominations import StaleNominations
from makeway.controllers.placement.status import PlacementPolicyController
from makeway.controllers.runtime import Controller

CONTROLLERS: tuple[type[Controller], ...] = (
    PlacementController,
    StaleNominations,
    PlacementDryRun,
    PlacementPolicyController,
)
