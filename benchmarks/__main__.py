"""Measures makeway beside the stock scheduler. docs/performance.md gives the method."""

import argparse
import os
import sys
import time
import traceback
from functools import partial

from benchmarks import (
    allocation,
    controllers,
    placement,
    planning,
    preemption,
    soak,
    startup,
    swap,
    webhook,
)
from benchmarks.report import hardware, print_results

CASES = {
    "single": preemption.single,
    "burst": preemption.burst,
    "burst-50": preemption.burst_at_default_qps,
    "burst-dra": preemption.device_burst,
    "fewest": preemption.fewest_victims,
    "startup": startup.startup,
    "planning": planning.planning,
    "gang": planning.gang,
    "waiters": controllers.waiters,
    "events": controllers.events,
    "webhook": webhook.webhook,
    "swap": swap.swap,
    "placement": placement.placement,
    "soak": soak.soak,
}
DEFAULT = [name for name in CASES if name != "soak"]
TRACE_CASES = {"allocation": allocation.allocation}
"""These take the folder of the openb trace too, and run by default only if it is given."""
NAMES = ", ".join([*CASES, *TRACE_CASES])


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{NAMES}. Default: all but soak")
    parser.add_argument(
        "--scale", type=float, default=1, help="the share of full size, such as 0.1 for a trial"
    )
    parser.add_argument("--traces", metavar="FOLDER", help="the folder with the openb trace")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES | TRACE_CASES]:
        parser.error(f"no case is named {unknown[0]}; choose from {NAMES}")
    if not arguments.traces and (needy := TRACE_CASES.keys() & arguments.cases):
        parser.error(f"case {min(needy)} needs --traces FOLDER")
    if not 0 < arguments.scale <= 10:
        parser.error("--scale must be above 0, and at most 10")
    if sys.platform != "linux":
        parser.error("the benchmarks read /proc, and so need Linux")
    return arguments


def main():
    """A missed target is a result. Only a case that could not be measured is a failure."""
    arguments = parse_arguments()
    rows, failed, load = [], [], os.getloadavg()[0]
    traced = {name: partial(case, traces=arguments.traces) for name, case in TRACE_CASES.items()}
    for name in arguments.cases or [*DEFAULT, *(traced if arguments.traces else ())]:
        print(f"Running {name}", flush=True)
        began = time.monotonic()
        try:
            found = (CASES | traced)[name](arguments.scale)
        except Exception:
            traceback.print_exc()
            failed.append(name)
            continue
        print_results(f"{name} took {time.monotonic() - began:.0f} s", found)
        rows += found
    trial = "" if arguments.scale == 1 else f" A trial at scale {arguments.scale:g}."
    print_results(f"{hardware()}. Load before the run: {load:.1f}.{trial}", rows)
    return f"Could not measure: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
