"""What each process has used, from /proc, and which requests the API server has served."""

import os
import re
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.report import count, print_table

_TICKS = os.sysconf("SC_CLK_TCK")
_IDLE_CORES = 0.15
_LOOK_SECONDS = 0.5


def cpu_seconds(pid):
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(after_name[11]) + int(after_name[12])) / _TICKS


def resident_bytes(pid="self", *, peak=False):
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[1])


def cpu_by_process(cluster):
    pids = {name: child.pid for name, child in cluster.plane.children.items() if child.alive}
    if living := cluster.operators.living():
        pids["makeway"] = living[0].pid
    pids["the benchmark"] = os.getpid()
    return Counter({name: cpu_seconds(pid) for name, pid in pids.items()})


def settle(cluster, timeout=600):
    """Wait until the processes are idle, so that a measurement pays for nothing before it."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        before = cpu_by_process(cluster)
        time.sleep(_LOOK_SECONDS)
        if (cpu_by_process(cluster) - before).total() < _IDLE_CORES * _LOOK_SECONDS:
            return
    raise TimeoutError(f"the cluster was still busy after {timeout} s")


def requests_served(cluster):
    """From every client, by verb and resource. Watches are left out."""
    served = Counter()
    metrics = cluster.plane.client.get("/metrics")
    for text, value in re.findall(r"^apiserver_request_total\{(.*)\} (\S+)$", metrics, re.M):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', text))
        if labels["resource"] and labels["verb"] != "WATCH":
            resource = ".".join(filter(None, (labels["resource"], labels["group"])))
            path = "/".join(filter(None, (resource, labels["subresource"])))
            remarks = ["dry run"] * bool(labels["dry_run"])
            remarks += [labels["code"]] * (labels["code"] >= "400")
            served[", ".join([f"{labels['verb']} {path}", *remarks])] += int(float(value))
    # makeway is the sandbox's only client with a ServiceAccount.
    dispatched = r'^apiserver_flowcontrol_dispatched_requests_total\{flow_schema="service-accounts"'
    own = sum(int(float(n)) for n in re.findall(rf"{dispatched}.*\}} (\S+)$", metrics, re.M))
    return served, own


@dataclass
class Usage:
    cpu: Counter = field(default_factory=Counter)
    requests: Counter = field(default_factory=Counter)
    own_requests: int = 0


@contextmanager
def metered(cluster):
    """Yields a Usage, which is filled in when the block ends."""
    usage = Usage()
    requests, own = requests_served(cluster)
    cpu = cpu_by_process(cluster)
    yield usage
    usage.cpu = cpu_by_process(cluster) - cpu
    requests_after, own_after = requests_served(cluster)
    usage.requests, usage.own_requests = requests_after - requests, own_after - own


def print_usage(title, **sides):
    usages = sides.values()
    processes = sum((usage.cpu for usage in usages), Counter())
    kinds = sum((usage.requests for usage in usages), Counter())
    rows = [
        *(
            [f"CPU: {name}", *(f"{usage.cpu[name]:.1f} s" for usage in usages)]
            for name, _ in processes.most_common()
        ),
        ["CPU in all", *(f"{usage.cpu.total():.1f} s" for usage in usages)],
        *(
            [kind, *(count(usage.requests[kind]) for usage in usages)]
            for kind, times in kinds.most_common()
            if times * 200 > kinds.total()
        ),
        ["Requests in all", *(count(usage.requests.total()) for usage in usages)],
        ["of which makeway's", *(count(usage.own_requests) for usage in usages)],
    ]
    print_table(title, ["", *sides], rows)
