"""Preemption on a real control plane: the stock scheduler, then makeway, on equal clusters.

The stock side has no operator. On makeway's side the preemptors' class says `Never` and is taken
over, so the scheduler evicts nobody. Victims have no controller, and stop at once.
"""

import functools
import statistics
import time
from dataclasses import dataclass

from benchmarks import report, stage
from benchmarks.report import Row, seconds
from benchmarks.stage import BATCH, TAKEN_OVER, URGENT, create_all, pod, scaled
from benchmarks.usage import Usage, cpu_by_process, metered, print_usage, settle
from makeway.model.settings import Settings
from makeway.sandbox import objects

NODES = 500
BURST = 200
ROUNDS = 21
PAIRS = 3
STOCK_DEVICE_PATIENCE = 10
AFTERMATH = 2  # longer than makeway waits before it sends the Events that it has put off


@dataclass
class Run:
    seconds: float
    victims: int
    usage: Usage
    cpu_until_idle: float
    """Of all processes. It includes what was put off until after the last bind."""


def single(scale):
    """One preemptor at a time. Each leaves its node full, so one cluster serves both sides."""
    nodes = max(scaled(NODES, scale), 2 * ROUNDS)
    medians, usages = {}, {}
    with stage.stage() as cluster:
        _fill(cluster, [[1] * 4] * nodes)
        for side, class_name in (("stock", URGENT), ("makeway", TAKEN_OVER)):
            if side == "makeway":
                _start_makeway(cluster, preemptors=1, victims=3 * ROUNDS)
            times = []
            with metered(cluster) as usages[side]:
                for index in range(ROUNDS):
                    urgent = pod(f"{side}-{index}", URGENT, cpu=3, priorityClassName=class_name)
                    create = functools.partial(cluster.plane.client.create, urgent)
                    times.append(stage.seconds_to_bind(cluster, URGENT, 1, create))
                    settle(cluster)
            medians[side] = statistics.median(times)
    print_usage(f"{ROUNDS} single preemptors, with the pauses between them", **usages)
    case = f"One preemptor on {nodes:,} full nodes, creation to bind, median"
    return [report.beside(case, medians["stock"], medians["makeway"], seconds, at_most=1.5)]


def burst(scale):
    return _burst_rows(scale, qps=500, at_most=1.25, pairs=PAIRS)


def burst_at_default_qps(scale):
    return _burst_rows(scale, qps=50, at_most=0.8, pairs=1)


def device_burst(scale):
    """Eight GPUs a node, two for each of four pods. A preemptor asks for six."""
    nodes, size = scaled(NODES, scale), scaled(BURST, scale)
    with stage.stage() as cluster:
        residents = _fill_devices(cluster, nodes)
        preemptors = [pod(f"urgent-{index}", URGENT, cpu="100m", gpus=6) for index in range(size)]
        bound_by_stock = _bound_without_makeway(cluster, preemptors)
        _start_makeway(cluster, preemptors=size, victims=3 * size)
        run = _race(cluster, preemptors, residents)
    by_cpu = _cpu_burst(scale, 500, makeway=True)
    print_usage(f"{size} preemptors at once, makeway", CPU=by_cpu.usage, devices=run.usage)
    ratio = run.seconds / by_cpu.seconds
    return [
        Row(
            f"{size} preemptors at once for DRA devices, against makeway's CPU burst",
            seconds(run.seconds),
            f"{bound_by_stock} bound" if bound_by_stock else "never",
            ratio,
            "≤ 1.5x",
            ratio <= 1.5,
        ),
        report.exactly("  victims", run.victims, 3 * size),
    ]


def fewest_victims(scale):
    """Five nodes, spread through the list, have one large pod; the others have four small."""
    nodes = max(scaled(1000, scale), 10)
    cheap = {nodes * (2 * fifth + 1) // 10 for fifth in range(5)}
    layout = [[4] if index in cheap else [1] * 4 for index in range(nodes)]
    stock, ours = (_run(layout, 5, cpu=4, qps=500, makeway=side) for side in (False, True))
    case = f"Victims of 5 preemptors on {nodes:,} nodes, of which 5 need only one"
    return [report.exactly(case, ours.victims, 5, stock=stock.victims)]


def _burst_rows(scale, *, qps, at_most, pairs):
    """The sides alternate, since a machine's speed drifts. The pair of the median ratio counts."""
    size = scaled(BURST, scale)
    runs = [[_cpu_burst(scale, qps, makeway=side) for side in (False, True)] for _ in range(pairs)]
    stock, ours = sorted(runs, key=lambda pair: pair[1].seconds / pair[0].seconds)[pairs // 2]
    case = f"{size} preemptors at once, until all are bound; scheduler at {qps} QPS"
    print_usage(case, stock=stock.usage, makeway=ours.usage)
    return [
        report.beside(case, stock.seconds, ours.seconds, seconds, at_most=at_most),
        *(
            report.beside(f"  pair {number}", first.seconds, second.seconds, seconds)
            for number, (first, second) in enumerate(runs, 1)
            if pairs > 1
        ),
        report.exactly("  victims", ours.victims, 3 * size, stock=stock.victims),
        report.beside(
            "  CPU of all processes, until idle", stock.cpu_until_idle, ours.cpu_until_idle, seconds
        ),
    ]


def _cpu_burst(scale, qps, *, makeway):
    layout = [[1] * 4] * scaled(NODES, scale)
    return _run(layout, scaled(BURST, scale), cpu=3, qps=qps, makeway=makeway)


def _run(layout, size, *, cpu, qps, makeway):
    with stage.stage(scheduler_qps=qps) as cluster:
        residents = _fill(cluster, layout)
        if makeway:
            _start_makeway(cluster, preemptors=size, victims=cpu * size)
        class_name = TAKEN_OVER if makeway else URGENT
        preemptors = [
            pod(f"urgent-{index}", URGENT, cpu=cpu, priorityClassName=class_name)
            for index in range(size)
        ]
        return _race(cluster, preemptors, residents)


def _race(cluster, preemptors, residents):
    cpu = cpu_by_process(cluster)
    with metered(cluster) as usage:
        create = functools.partial(create_all, cluster, preemptors)
        took = stage.seconds_to_bind(cluster, URGENT, len(preemptors), create)
    time.sleep(AFTERMATH)
    settle(cluster)  # an eviction that comes late counts too
    cpu_until_idle = (cpu_by_process(cluster) - cpu).total()
    left = cluster.plane.client.items(stage.pods_path(BATCH))
    survivors = sum("deletionTimestamp" not in each["metadata"] for each in left)
    return Run(took, residents - survivors, usage, cpu_until_idle)


def _start_makeway(cluster, *, preemptors, victims):
    """Each limit keeps its default, unless the case would run into it."""
    defaults = Settings()
    cluster.plane.client.create(stage.preemption_policy())
    stage.start_operator(
        cluster,
        f"--max-open-preemptions={max(preemptors, defaults.max_open_preemptions)}",
        f"--max-open-per-namespace={max(preemptors, defaults.max_open_per_namespace)}",
        f"--max-evictions-per-minute={max(victims, defaults.max_evictions_per_minute)}",
    )


def _fill(cluster, layout):
    """Nodes of four CPUs. `layout` has, for each, the CPUs of its pods. Returns how many pods."""
    create_all(cluster, [objects.node(f"node-{index}", cpu=4) for index in range(len(layout))])
    pods = [
        pod(f"batch-{index}-{slot}", BATCH, cpu=cpu, nodeName=f"node-{index}")
        for index, sizes in enumerate(layout)
        for slot, cpu in enumerate(sizes)
    ]
    create_all(cluster, pods)
    stage.wait_all_running(cluster, BATCH)
    return len(pods)


def _fill_devices(cluster, nodes):
    """The scheduler binds these pods, since only it allocates their claims."""
    templates = [stage.gpu_template(BATCH, 2), stage.gpu_template(URGENT, 6)]
    create_all(cluster, [*objects.gpu_nodes(nodes, 8), *templates])
    pods = [
        pod(f"batch-{index}-{slot}", BATCH, cpu="100m", gpus=2, affinity=_only_on(index + 1))
        for slot in range(4)
        for index in range(nodes)
    ]
    create_all(cluster, pods)
    stage.wait_all_running(cluster, BATCH)
    return len(pods)


def _only_on(number):
    here = {"key": "metadata.name", "operator": "In", "values": [f"node-{number}"]}
    required = {"nodeSelectorTerms": [{"matchFields": [here]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def _bound_without_makeway(cluster, preemptors):
    """Give the stock scheduler its chance with a few of them, and then take them away."""
    client, path = cluster.plane.client, stage.pods_path(URGENT)
    create_all(cluster, preemptors[:5])
    time.sleep(STOCK_DEVICE_PATIENCE)
    bound = sum("nodeName" in each["spec"] for each in client.items(path))
    client.request("DELETE", path)
    settle(cluster)
    return bound
