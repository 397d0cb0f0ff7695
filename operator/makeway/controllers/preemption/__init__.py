"""Preemption: one controller plans and records, one carries records out, the rest tidy up."""

from makeway.controllers.preemption.controller import PreemptionController
from makeway.controllers.preemption.dry_run import DryRunCloser
from makeway.controllers.preemption.gc import NoticeSweeper, RecordSweeper
from makeway.controllers.preemption.hold_taints import HoldController
from makeway.controllers.preemption.kept_events import EventRenewer
from makeway.controllers.preemption.pending import PendingController
from makeway.controllers.preemption.stock_scheduler import StockSchedulerController
from makeway.controllers.preemption.waste_review import WasteReviewer
from makeway.controllers.relocation.sweeper import DetachedPodSweeper

CONTROLLERS = (
    PreemptionController,
    HoldController,
    PendingController,
    NoticeSweeper,
    DetachedPodSweeper,
    RecordSweeper,
    WasteReviewer,
    DryRunCloser,
    EventRenewer,
    StockSchedulerController,
)
