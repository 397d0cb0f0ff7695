"""Twenty minutes of churn through every controller, and then a cluster at rest.

Each round, urgent pods take GPUs from a Deployment and give them back, a gang loses a node and is
swapped, pods are placed on preferred nodes, and one pod waits in vain.
"""

import itertools
import statistics
import time
from typing import NamedTuple

from benchmarks import report
from benchmarks.report import count, megabytes
from benchmarks.stage import scaled
from benchmarks.usage import cpu_seconds, metered, resident_bytes, settle
from tests.e2e.gang_helpers import assignment, running_gang, wait_ready
from tests.harness.builders import in_parallel
from tests.harness.cluster import sandbox_cluster
from tests.harness.world import World

CHURN_SECONDS = 1200
REST_SECONDS = 130  # two of the operator's resyncs
NODES = 20
PREEMPTORS = 8
FLAGS = ("--record-ttl=20s", "--max-evictions-per-minute=10000")
BROKEN = "example.com/broken"
READS = ("GET", "LIST")


class Sample(NamedTuple):
    memory: int
    tasks: float
    files: float


def soak(scale):
    duration = scaled(CHURN_SECONDS, scale)
    with sandbox_cluster(audit=False, alpha_dra=False) as cluster:
        operator = cluster.operators.start(*FLAGS)
        world = World(cluster)
        _fill(world)
        _round(world, 0)
        before = _at_rest(cluster, world, operator)

        samples, began, cpu = [], time.monotonic(), cpu_seconds(operator.pid)
        for index in itertools.count(1):
            _round(world, index)
            samples.append(_sample(operator))
            if len(samples) >= 4 and time.monotonic() - began > duration:
                break
        cores = (cpu_seconds(operator.pid) - cpu) / (time.monotonic() - began)

        after = _at_rest(cluster, world, operator)
        rest = scaled(REST_SECONDS, scale)
        with metered(cluster) as usage:
            time.sleep(rest)
        evictions, faults = operator.metric("makeway_evictions_total"), len(operator.tracebacks())

    writes = {
        kind: times
        for kind, times in usage.requests.items()
        if not kind.startswith(READS) and "leases" not in kind
    }
    quarter = len(samples) // 4
    memory = [
        statistics.median(sample.memory for sample in samples[n * quarter : (n + 1) * quarter])
        for n in range(4)
    ]
    print(f"Memory by quarter: {', '.join(map(megabytes, memory))}. Writes at rest: {writes}")
    churn = (
        f"{duration / 60:.0f} minutes of churn ({len(samples)} rounds, {evictions:,.0f} evictions)"
    )
    return [
        report.against(
            f"Memory in {churn}, last quarter against second",
            memory[1],
            memory[3],
            megabytes,
            at_most=1.05,
        ),
        report.alone("  tasks at rest, against before", after.tasks, count, at_most=before.tasks),
        report.alone(f"  open files at rest; {before.files:.0f} before", after.files, count),
        report.exactly("  tracebacks logged", faults, 0),
        report.exactly(f"  API writes but Leases in {rest} s at rest", sum(writes.values()), 0),
        report.alone("  CPU during the churn", cores, _millicores),
        report.alone("  CPU at rest", usage.cpu["makeway"] / rest, _millicores),
    ]


def _fill(world):
    world.nodes(NODES, gpus=8)
    world.nodes(3, "spare", resources={"example.com/slot": 1}, labels={"pool": "fast"})
    world.preemption_policy(for_=1000, from_=10)
    world.taint_policy()
    world.placement_policy(preferredFirst=["NodeAffinity"])
    world.wait_replicas(world.deployment("batch", 4 * NODES, priority=10, gpus=2))
    world.pod("hopeless", priority=1000, gpus=9)


def _round(world, index):
    def urgent(number):
        return world.pod(f"urgent-{index}-{number}", priority=1000, gpus=2 + 2 * (number % 3))

    fast = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["fast"]}]}
    preferred = [{"weight": 1, "preference": fast}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    steered = {"affinity": affinity, "tolerations": [{"key": BROKEN, "operator": "Exists"}]}
    # A new size each round, so that no cache is spared by pods that are all alike.
    waiting = world.pod(f"waiting-{index}", priority=1000, gpus=9, cpu=f"{index + 1}m")
    placed = world.pod(f"placed-{index}", cpu=f"{index + 1}m", spec=steered)
    preemptors = in_parallel(urgent, range(PREEMPTORS))
    _swap(world, f"train-{index}")
    world.wait_running(placed, *preemptors)
    in_parallel(world.delete, [waiting, placed, *preemptors])
    world.wait_replicas("batch", 4 * NODES)


def _swap(world, name):
    workload, _ = running_gang(world, name, 2, resources={"example.com/slot": 1})
    lost = min(assignment(world, workload))
    world.taint(lost, BROKEN, "NoExecute")
    world.wait_for(lambda: lost not in assignment(world, workload), "the swap")
    wait_ready(world, workload, 2)
    world.untaint(lost, BROKEN)
    world.delete("Deployment", name)
    world.delete(workload)
    world.wait_for(lambda: not world.pods(name), "the gang to go")


def _at_rest(cluster, world, operator):
    """The least of a few samples, since a watch that is being renewed has tasks of its own."""
    world.wait_for(lambda: not world.list("Preemption"), "the records to expire")
    settle(cluster)
    samples = []
    for _ in range(10):
        time.sleep(0.5)
        samples.append(_sample(operator))
    return Sample(*map(min, zip(*samples, strict=True)))


def _sample(operator):
    tasks, files = operator.metric("makeway_tasks"), operator.metric("process_open_fds")
    assert tasks, "the operator does not report makeway_tasks"
    return Sample(resident_bytes(operator.pid), tasks, files)


def _millicores(cores):
    return f"{cores * 1000:.0f}m"
