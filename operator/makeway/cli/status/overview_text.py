"""The overview of `makeway status`, drawn for people."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.table import Table
from rich.text import Text

from makeway.cli.drawing import plain, table
from makeway.cli.explain.answer import SubjectRow
from makeway.cli.explain.answer_text import OUTCOME_STYLES
from makeway.cli.explain.plans import NOBODY_EVICTED
from makeway.cli.output import counted, some
from makeway.cli.status.devices import DeviceGroup, Holder, TaintedDevice
from makeway.cli.status.overview import NodeRow, OpenPreemption, Overview, WaiterRow
from makeway.model.meta import key_of
from makeway.model.units import format_duration

Cells = tuple[Text | str, ...]
Marks = dict[int, tuple[str, str]]
"""A character and its style, by the position of a device."""

_MOST_MARKS = 16
_COOL_TO_WARM = ("blue", "cyan", "green", "yellow", "magenta")
_LEAVING = "red"
_TAINTED = "bold red"


def draw_overview(overview: Overview, limit: int | None) -> Iterator[Text | Table]:
    """At most `limit` nodes: those with a hold, a drain or a fault, then those with devices."""
    yield from _heading(overview)
    ranked = sorted(overview.nodes, key=lambda n: (not n.eventful, not n.device_groups, _order(n)))
    if nodes := sorted(ranked[:limit], key=_order):
        yield Text()
        yield _NodeTable(overview, nodes).draw()
        yield from _left_out(len(ranked) - len(nodes), "more node")
    yield Text()
    if overview.waiters:
        headings = ("WAITING", "PRIORITY", "FOR", "OUTCOME", "WHY")
        yield table(headings, map(_waiter_cells, overview.waiters))
        yield from _left_out(overview.waiters_left_out, "more waiter")
    else:
        yield plain("Nothing is waiting.")
    if overview.preemptions:
        yield Text()
        headings = ("PREEMPTION", "FOR", "PHASE", "EVICTED", "HOLDS")
        yield table(headings, map(_preemption_cells, overview.preemptions))
    if moves := [cells for each in overview.preemptions for cells in _move_cells(each)]:
        yield Text()
        yield table(("MOVE", "ACTION", "FROM", "TO", "FOR", "REPLACEMENT", "PROGRESS"), moves)
    if overview.drains:
        yield Text()
        yield table(
            ("DRAIN", "POLICY", "NODES", "WORKLOADS LEFT", "PODS LEFT", "MESSAGE"),
            (
                (
                    d.taint,
                    d.policy,
                    *map(str, (d.nodes, d.workloads_remaining, d.pods_remaining)),
                    d.message,
                )
                for d in overview.drains
            ),
        )


def _order(node: NodeRow) -> list[str]:
    """node-2 comes before node-10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", node.name)]


def _left_out(count: int, noun: str) -> Iterator[Text]:
    if count:
        yield plain(f"... and {counted(count, noun)}; --all shows them", "dim")


def _heading(overview: Overview) -> Iterator[Text]:
    if overview.leader:
        mode = " with --dry-run" if overview.dry_run else ""
        yield plain("makeway is running", "bold green") + plain(f"{mode}, led by {overview.leader}")
    else:
        yield plain("makeway is not running", "bold red") + plain(": no operator holds the Lease")
    if overview.paused:
        yield plain("Paused", "bold red") + plain(": nothing is evicted until `makeway resume`")
    policies = [p.name + (" (DryRun)" if p.mode == "DryRun" else "") for p in overview.policies]
    yield plain(f"Policies: {', '.join(policies) or 'none, so nothing is evicted'}")
    groups = [g for node in overview.nodes for g in node.device_groups]
    totals: dict[str, tuple[int, int]] = {}
    for group in (*groups, *overview.shared_devices):
        used, total = totals.get(group.source, (0, 0))
        totals[group.source] = used + group.used, total + group.total
    devices = [f"{used:,} of {total:,} {name} in use" for name, (used, total) in totals.items()]
    yield plain(", ".join([counted(len(overview.nodes), "node"), *devices]))
    for each in overview.device_totals:
        if each.stranded:
            yield plain("Stranded", "yellow") + plain(
                f": {each.stranded:,} of the cluster's {each.free:,} free {each.kind}"
            )


class _NodeTable:
    """A row for each node, and under it one for each holder, marking the devices it has."""

    def __init__(self, overview: Overview, nodes: Sequence[NodeRow]) -> None:
        self._nodes, self._shared = nodes, overview.shared_devices
        groups = [*self._shared, *(group for node in nodes for group in node.device_groups)]
        self._name_sources = len({group.source for group in groups}) > 1
        self._priorities = sorted(
            {h.priority for group in groups for h in group.holders if h.priority is not None}
        )
        unicode = (sys.stdout.encoding or "").lower().startswith("utf")
        self._used, self._free, self._other, self._tainted = "■□·✗" if unicode else "#-.x"

    def draw(self) -> Table:
        headings = ("NODE", "CPU", "MEMORY", "DEVICES", "HOLDER", "PRIORITY", "GANG", "STATE")
        return table(headings, self._rows())

    def _rows(self) -> Iterator[Cells]:
        for node in self._nodes:
            start = (plain(node.name, "bold"), f"{node.cpu_percent}%", f"{node.memory_percent}%")
            yield from self._block(start, node.device_groups, _node_state(node))
        if self._shared:
            yield from self._block((plain("(any node)", "bold"), "", ""), self._shared, Text())

    def _block(self, start: Cells, groups: Sequence[DeviceGroup], state: Text) -> Iterator[Cells]:
        blank = ("", "", "")
        if not groups:
            yield (*start, "", "", "", "", state)
        for group in groups:
            places = _places(group)
            used = {
                place: (self._used, self._style(holder))
                for holder, own in zip(group.holders, places, strict=True)
                for place in own
            }
            bar = self._marks(group, used | self._taint_marks(group, group.tainted), self._free)
            source = plain(group.source if self._name_sources else "", "dim")
            yield (*start, bar + plain(f"{group.used}/{group.total}"), source, "", "", state)
            start, state = blank, Text()
            for holder, own in zip(group.holders, places, strict=True):
                style = self._style(holder)
                marks = self._marks(group, dict.fromkeys(own, (self._used, style)), self._other)
                name = key_of(holder.namespace, holder.name)
                priority = plain("" if holder.priority is None else holder.priority, style)
                yield (
                    *blank,
                    marks or str(holder.count),
                    name,
                    priority,
                    holder.gang,
                    plain(holder.state, style),
                )
            for taints in sorted({device.taints for device in group.tainted}):
                devices = [device for device in group.tainted if device.taints == taints]
                marks = self._marks(group, self._taint_marks(group, devices), self._other)
                why = f"tainted {', '.join(taints)} ({some(device.name for device in devices)})"
                yield (*blank, marks or str(len(devices)), "", "", "", plain(why, _TAINTED))

    def _taint_marks(self, group: DeviceGroup, devices: Iterable[TaintedDevice]) -> Marks:
        names = {device.name for device in devices}
        return {n: (self._tainted, _TAINTED) for n, d in enumerate(group.devices) if d in names}

    def _marks(self, group: DeviceGroup, marks: Marks, rest: str) -> Text:
        if group.total > _MOST_MARKS:
            return Text()
        return Text.assemble(*(marks.get(n, (rest, "dim")) for n in range(group.total)), " ")

    def _style(self, holder: Holder) -> str:
        if holder.priority is None:
            return ""
        if holder.state:
            return _LEAVING
        rank = self._priorities.index(holder.priority) / max(len(self._priorities) - 1, 1)
        return _COOL_TO_WARM[round(rank * (len(_COOL_TO_WARM) - 1))]


def _places(group: DeviceGroup) -> list[Iterable[int]]:
    """Where each holder's marks go. Nameless devices are dealt out from the left."""
    if group.total > _MOST_MARKS:
        return [() for _ in group.holders]
    if group.devices:
        return [[group.devices.index(name) for name in h.devices] for h in group.holders]
    places: list[Iterable[int]] = []
    start = 0
    for holder in group.holders:
        places.append(range(start, min(start + holder.count, group.total)))
        start += holder.count
    return places


def _node_state(node: NodeRow) -> Text:
    states = [] if node.ready else [plain("not ready", "red")]
    if node.cordoned:
        states.append(plain("cordoned", "yellow"))
    if node.held_for:
        how = "" if node.hold else " (with no taint)"
        states.append(plain(f"held for {', '.join(node.held_for)}{how}", "bold yellow"))
    elif node.hold:
        states.append(plain("held, by no open Preemption", "bold red"))
    if node.draining:
        states.append(plain(f"draining ({', '.join(node.draining)})", "yellow"))
    return plain(", ").join(states)


def _name(subject: SubjectRow) -> str:
    suffix = "" if subject.kind == "Pod" else f" ({subject.kind})"
    return key_of(subject.namespace, subject.name) + suffix


def _preemption_cells(record: OpenPreemption) -> Cells:
    evicted = f"{record.evicted}/{record.victims}"
    return record.name, _name(record.preemptor), record.phase, evicted, ", ".join(record.nodes)


def _move_cells(record: OpenPreemption) -> Iterator[Cells]:
    for move in record.moves:
        name, preemptor = key_of(move.namespace, move.name), _name(record.preemptor)
        yield name, move.action, move.node, move.to, preemptor, move.replacement, move.progress


def _waiter_cells(waiter: WaiterRow) -> Cells:
    why = waiter.summary
    if why.startswith(NOBODY_EVICTED) and waiter.reasons:  # any other summary matters more
        first, others = waiter.reasons[0], len(waiter.reasons) - 1
        why = first.message + (f" ({counted(first.nodes, 'node')})" if first.nodes else "")
        why += f", and {counted(others, 'more reason')}" if others else ""
    seconds = waiter.waiting_seconds
    return (
        _name(waiter.subject),
        "" if waiter.subject.priority is None else str(waiter.subject.priority),
        format_duration(seconds if seconds < 600 else seconds // 60 * 60),
        plain(waiter.outcome + " (dry run)" * waiter.dry_run, OUTCOME_STYLES[waiter.outcome]),
        why,
    )
