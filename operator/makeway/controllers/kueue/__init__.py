"""What keeps Kueue's Workloads, and other new pods, out of room that is not yet theirs."""

from makeway.controllers.kueue.gate import HoldGateController
from makeway.controllers.kueue.keep_out import KeepOutController
from makeway.controllers.kueue.priorities import PriorityWarningController

CONTROLLERS = (KeepOutController, HoldGateController, PriorityWarningController)
