"""What a user gains on a production trace: three set-ups side by side, each on its own sandbox."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks import replay, report
from benchmarks.chart import bar_chart
from benchmarks.replay import ALL_FEATURES, DRA, PLUGIN, SETUPS, STOCK

MEASURES = {
    "allocated": ("GPUs allocated, %", "{:.1f}"),
    "urgent_wait": ("Wait of urgent pods, min", "{:.1f}"),
    "multi_gpu_wait": ("Wait of multi-GPU pods, min", "{:.1f}"),
    "never_started": ("Pods that never started", "{}"),
    "hours_lost": ("Device-hours lost", "{:.1f}"),
    "job_hours_lost": ("… by jobs alone", "{:.1f}"),
    "evictions": ("Evictions", "{}"),
    "moves": ("Moves", "{}"),
    "budgets_broken": ("Budgets broken", "{}"),
    "cpus": ("CPUs used by all processes", "{:.2f}"),
}
CHARTED = ("allocated", "urgent_wait", "multi_gpu_wait", "hours_lost", "budgets_broken")


def trace(scale, traces, results, kinds=(DRA, PLUGIN)):
    scenario = replay.scenario_from(traces, scale)
    arrivals = scenario.arrivals
    title = (
        f"{len(arrivals)} pods from {arrivals[0].pod.name}"
        f" ({sum(each.pod.qos == replay.URGENT_QOS for each in arrivals)} urgent,"
        f" {sum(each.pod.gpus > 1 for each in arrivals)} multi-GPU,"
        f" {sum(each.is_service for each in arrivals)} services) on {scenario.nodes} nodes"
    )
    outcomes = {}
    for devices in kinds:
        with ProcessPoolExecutor(len(SETUPS), multiprocessing.get_context("spawn")) as pool:
            found = list(pool.map(partial(replay.replay, scenario, devices), SETUPS))
        outcomes[devices] = dict(zip(SETUPS, found, strict=True))
        rows = [
            [label, *(form.format(getattr(outcome, name)) for outcome in found)]
            for name, (label, form) in MEASURES.items()
        ]
        report.print_table(f"{title}, {devices}", [devices, *SETUPS], rows)
    (results / "trace.svg").write_text(chart(outcomes), encoding="utf-8")
    return _rows(outcomes[PLUGIN]) if PLUGIN in outcomes else []


def chart(outcomes):
    values = {
        devices: [[getattr(each, name) for each in by_setup.values()] for name in CHARTED]
        for devices, by_setup in outcomes.items()
    }
    return bar_chart(SETUPS, [MEASURES[name] for name in CHARTED], values)


def _rows(outcomes):
    stock, ours = outcomes[STOCK], outcomes[ALL_FEATURES]
    case, show = "Device-hours lost on the trace with a device plugin", "{:.1f}".format
    return [
        report.beside(case, stock.hours_lost, ours.hours_lost, show, at_most=0.5)
        if stock.hours_lost
        else report.Row(case, show(ours.hours_lost), show(0)),
        report.exactly("  budgets broken", ours.budgets_broken, 0, stock=stock.budgets_broken),
    ]
