"""The controllers that a leader runs."""

from makeway.controllers import placement, preemption, taints, workloads
from makeway.controllers.runtime import Controller

CONTROLLERS: tuple[type[Controller], ...] = (
    *preemption.CONTROLLERS,
    *workloads.CONTROLLERS,
    *taints.CONTROLLERS,
    *placement.CONTROLLERS,
)
