"""Preemption: one controller plans and records, one carries records out, the rest tidy up."""

from makeway.controllers.preemption.controller import Executor
from makeway.controllers.preemption.gc import NoticeSweeper, RecordSweeper
from makeway.controllers.preemption.hold_taints import HoldKeeper
from makeway.controllers.preemption.pending import Planner

CONTROLLERS = (Executor, HoldKeeper, Planner, NoticeSweeper, RecordSweeper)
