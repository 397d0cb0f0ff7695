"""The controllers that a leader runs."""

from makeway.controllers import kueue, placement, preemption, recovery, workloads
from makeway.controllers.runtime import Controller

CONTROLLERS: tuple[type[Controller], ...] = (
    *preemption.CONTROLLERS,
    *workloads.CONTROLLERS,
    *recovery.CONTROLLERS,
    *placement.CONTROLLERS,
    *kueue.CONTROLLERS,
)
