"""Measures makeway beside the stock scheduler. docs/performance.md gives the method."""

import argparse
import inspect
import os
import sys
import time
import traceback
from functools import partial
from pathlib import Path

from benchmarks import (
    allocation,
    chaos,
    controllers,
    fragmentation,
    openb,
    placement,
    planning,
    preemption,
    relocation,
    replay,
    soak,
    startup,
    swap,
    tenants,
    trace,
    webhook,
)
from benchmarks.report import hardware, print_results, save_tables

HEADLINE = {
    "trace": trace.trace,
    "tenants": tenants.tenants,
    "burst": preemption.burst,
    "single": preemption.single,
    "placement": placement.placement,
    "gang": planning.gang,
    "relocation": relocation.relocation,
    "planning": planning.planning,
    "chaos": chaos.chaos,
    "allocation": allocation.allocation,
    "fragmentation": fragmentation.fragmentation,
}
CASES = HEADLINE | {
    "trace-dra": partial(trace.trace, kinds=[replay.DRA]),
    "trace-plugin": partial(trace.trace, kinds=[replay.PLUGIN]),
    "preferred-first": placement.preferred_first,
    "burst-50": preemption.burst_at_default_qps,
    "burst-dra": preemption.device_burst,
    "fewest": preemption.fewest_victims,
    "startup": startup.startup,
    "waiters": controllers.waiters,
    "events": controllers.events,
    "webhook": webhook.webhook,
    "swap": swap.swap,
    "soak": soak.soak,
}
"""Each is called with those of the command's options that it has a parameter for."""


def takes(name, option):
    return option in inspect.signature(CASES[name]).parameters


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    others = ", ".join(name for name in CASES if name not in HEADLINE)
    cases = f"by default {', '.join(HEADLINE)}; also {others}"
    parser.add_argument("cases", nargs="*", metavar="CASE", help=cases)
    parser.add_argument(
        "--scale", type=float, default=1, help="the share of full size, such as 0.1 for a trial"
    )
    parser.add_argument("--traces", metavar="FOLDER", help="the folder with the openb trace")
    parser.add_argument(
        "--seed", type=int, action="append", dest="seeds", help="for chaos and allocation; repeats"
    )
    parser.add_argument(
        "--results",
        type=Path,
        default=Path("dist/bench"),
        metavar="FOLDER",
        help="each case writes its tables there as it ends (default: %(default)s)",
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"no case is named {unknown[0]}; choose from {', '.join(CASES)}")
    if not arguments.traces and (needy := [n for n in arguments.cases if takes(n, "traces")]):
        parser.error(f"case {needy[0]} needs --traces FOLDER")
    if not 0 < arguments.scale <= 10:
        parser.error("--scale must be above 0, and at most 10")
    if sys.platform != "linux":
        parser.error("the benchmarks read /proc, and so need Linux")
    try:
        if arguments.traces:
            openb.read_nodes(arguments.traces)
            openb.read_pods(arguments.traces)
        arguments.results.mkdir(parents=True, exist_ok=True)
    except (openb.TraceError, OSError) as error:
        parser.error(str(error))
    return arguments


def main():
    """A missed target is a result. Only a case that could not be measured is a failure."""
    arguments = parse_arguments()
    rows, failed = [], []
    trial = "" if arguments.scale == 1 else f" A trial at scale {arguments.scale:g}."
    for name in arguments.cases or HEADLINE:
        if takes(name, "traces") and not arguments.traces:
            print(f"Leaving out {name}, which needs --traces FOLDER")
            continue
        print(f"Running {name}", flush=True)
        began, load = time.monotonic(), os.getloadavg()[0]
        options = {key: v for key, v in vars(arguments).items() if v and takes(name, key)}
        try:
            found = CASES[name](**options)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        else:
            took = time.monotonic() - began
            print_results(f"{name} took {took:.0f} s. Load before: {load:.1f}.{trial}", found)
            rows += found
        save_tables(arguments.results / f"{name}.md")
    print_results(f"{hardware()}.{trial}", rows)
    save_tables(arguments.results / "summary.md")
    return f"Could not measure: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
