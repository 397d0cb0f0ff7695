"""TaintPolicies: swapping a gang's lost nodes, draining it, or evicting it whole."""

from makeway.controllers.runtime import Controller
from makeway.controllers.taints.watcher import Taints

CONTROLLERS: tuple[type[Controller], ...] = (Taints,)
