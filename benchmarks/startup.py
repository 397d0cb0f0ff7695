"""Start to ready, and peak memory, of kube-scheduler and of makeway on one large cluster.

The scheduler is ready when it binds a pod that was created while it was down, and makeway when
/readyz says so. Peak memory is read once the process has gone idle. Both have been started once
before, so makeway's bytecode is compiled, as it is in the image.
"""

import json
import statistics
import time

from benchmarks import report, stage
from benchmarks.stage import BATCH, URGENT, create_all, pod, scaled
from benchmarks.usage import cpu_seconds, resident_bytes, settle
from makeway.sandbox import objects

NODES = 1000
PODS_PER_NODE = 30
POD_BYTES = 3500
STARTS = 3
REPLICAS = 50


def startup(scale):
    nodes = scaled(NODES, scale)
    with stage.stage() as cluster:
        _makeway(cluster)
        size = _fill(cluster, nodes)
        cluster.plane.client.create(stage.preemption_policy())
        starts = [(_scheduler(cluster, index), _makeway(cluster)) for index in range(STARTS)]
    stock, ours = (
        [statistics.median(figures) for figures in zip(*side, strict=True)]
        for side in zip(*starts, strict=True)
    )
    pods = f"{nodes * PODS_PER_NODE:,} pods of {size / 1000:.1f} kB"
    case = f"Start to ready on {nodes:,} nodes and {pods}"
    return [
        report.beside(case, stock[0], ours[0], report.seconds, at_most=3),
        report.beside("  peak memory", stock[1], ours[1], report.megabytes, at_most=0.5),
        report.beside("  CPU until idle", stock[2], ours[2], report.seconds),
    ]


def _scheduler(cluster, index):
    plane = cluster.plane
    plane.children["kube-scheduler"].kill()
    plane.client.create(pod(f"probe-{index}", URGENT, cpu="1m"))
    took = stage.seconds_to_bind(cluster, URGENT, 1, plane.restart_scheduler)
    return took, *_once_idle(cluster, plane.children["kube-scheduler"].pid)


def _makeway(cluster):
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{cluster.plane.folder}/pyc"}
    operator = cluster.operators.start(wait=False, env=bytecode)
    began = time.perf_counter()
    while operator.http("/readyz")[0] != 200:
        operator.check()
        time.sleep(0.05)
    figures = time.perf_counter() - began, *_once_idle(cluster, operator.pid)
    operator.stop()
    return figures


def _once_idle(cluster, pid):
    settle(cluster)
    return resident_bytes(pid, peak=True), cpu_seconds(pid)


def _fill(cluster, nodes):
    """Returns the size of one pod, as the API server sends it in JSON."""
    create_all(cluster, [objects.node(f"node-{index}") for index in range(nodes)])

    def add(indexes, padding):
        create_all(cluster, (_resident(index, nodes, padding) for index in indexes))
        stage.wait_all_running(cluster, BATCH)
        stored = cluster.plane.client.get(f"{stage.pods_path(BATCH)}/batch-{indexes[-1]}")
        return len(json.dumps(stored, separators=(",", ":")))

    unpadded = add([0], 1)
    return add(range(1, nodes * PODS_PER_NODE), max(POD_BYTES - unpadded, 1))


def _resident(index, nodes, padding):
    return pod(
        f"batch-{index}",
        BATCH,
        cpu=f"{100 + index // REPLICAS % 40 * 10}m",
        meta={"labels": {"app": f"app-{index // REPLICAS}"}},
        container={"env": [{"name": "SETTINGS", "value": "x" * padding}]},
        nodeName=f"node-{index % nodes}",
    )
