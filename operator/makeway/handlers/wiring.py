"""The controllers that a leader runs."""

from makeway.controllers import placement, taints, workloads
from makeway.controllers.runtime import Controller

CONTROLLERS: tuple[type[Controller], ...] = (
    *workloads.CONTROLLERS,
    *taints.CONTROLLERS,
    *placement.CONTROLLERS,
)
