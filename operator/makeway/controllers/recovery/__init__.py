"""TaintPolicies: swapping a gang's lost nodes, draining it, or evicting it whole."""

from makeway.controllers.recovery.controller import RecoveryController
from makeway.controllers.runtime import Controller

CONTROLLERS: tuple[type[Controller], ...] = (RecoveryController,)
