"""The check of `makeway doctor` for gangs that are half alive."""

from collections.abc import Iterator

from makeway.cli.doctor.finding import Finding, passed, warning
from makeway.cli.output import counted
from makeway.cli.snapshot.capture import View
from makeway.planning.recovery.shortfall import stuck_gangs
from makeway.planning.snapshot import Snapshot

_SHOWN = 10
_REMEDY = "add room, let it preempt with a PreemptionPolicy, or have a TaintPolicy stop it"


def check_gangs(view: View) -> Iterator[Finding]:
    stuck = stuck_gangs(Snapshot(view.cluster, now=view.now, settings=view.settings))
    for gang, why in stuck[:_SHOWN]:
        message = f"{gang.adapter.kind_name} {gang.source.key} is stuck: {why.message}"
        yield warning("gangs", message, _REMEDY if why.reason == "NoRoom" else "")
    if more := stuck[_SHOWN:]:
        yield warning("gangs", f"and {counted(len(more), 'other gang')}")
    if not stuck:
        yield passed("gangs", "none is stuck")
