"""Preemption: one controller plans and records, one carries records out, the rest tidy up."""

from makeway.controllers.preemption.executor import Executor
from makeway.controllers.preemption.holds import HoldKeeper
from makeway.controllers.preemption.planner import Planner
from makeway.controllers.preemption.sweepers import NoticeSweeper, RecordSweeper

CONTROLLERS = (Executor, HoldKeeper, Planner, NoticeSweeper, RecordSweeper)
