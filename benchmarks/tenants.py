"""One tenant's gang, and its preemptor, beside another tenant's costly and hopeless Workloads.

Each of those has one pod, of the same priority as the first tenant's, and a selector of its own
that is slow to evaluate and matches none of the GPUs, which all differ.
"""

import statistics
import time
from functools import partial

from benchmarks import report, stage
from benchmarks.report import seconds
from benchmarks.stage import BATCH, URGENT, create_all, pod, scaled
from benchmarks.usage import metered, print_usage
from makeway.model import keys
from makeway.sandbox import objects

NODES = 50
COSTLY = 100
ROUNDS = 9
PAUSE = 1.0
NOISY = "noisy"
TARGET = 2


def tenants(scale):
    costly, rounds = scaled(COSTLY, scale), max(scaled(ROUNDS, scale), 2)
    with stage.stage() as cluster:
        _fill(cluster, residents=2 * rounds)
        stage.start_operator(cluster)
        alone = [_round(cluster, index) for index in range(rounds)]
        with metered(cluster) as usage:
            create_all(cluster, [each for index in range(costly) for each in _costly(index)])
            beside = [_round(cluster, rounds + index) for index in range(rounds)]
    print_usage(f"{rounds} rounds beside {costly} costly Workloads", makeway=usage)
    rows = []
    for side, what in enumerate(("gang", "preemptor")):
        base, waits = ([each[side] for each in times] for times in (alone, beside))
        case = f"A {what} beside {costly} costly Workloads, creation to bind, worst of {rounds}"
        median = f"  median; alone {seconds(statistics.median(base))}"
        rows.append(report.alone(case, max(waits), seconds, at_most=TARGET))
        rows.append(report.alone(median, statistics.median(waits), seconds))
    return rows


def _fill(cluster, residents):
    """One node for each preemptor is full, and the others are empty."""
    cluster.plane.client.create_namespace(NOISY)
    manifests = [objects.device_class(), stage.preemption_policy()]
    for node in range(NODES):
        gpus = [objects.gpu(8 * node + index) for index in range(8)]
        manifests += [objects.node(f"node-{node}"), objects.resource_slice(f"node-{node}", gpus)]
    templates = [(BATCH, 8), (URGENT, 8), (URGENT, 1)]
    create_all(cluster, [*manifests, *(stage.gpu_template(*each) for each in templates)])
    batch = [pod(f"batch-{n}", BATCH, cpu=1, gpus=8, **_on(n)) for n in range(residents)]
    create_all(cluster, batch)
    stage.wait_all_running(cluster, BATCH)


def _round(cluster, index):
    """The seconds until a gang of two is bound, and then until a preemptor is."""
    gang = _gang(f"gang-{index}", URGENT, 2, gpus=1, **_on(NODES - 1 - index))
    preemptor = [pod(f"urgent-{index}", URGENT, cpu=1, gpus=8, **_on(index))]
    waits = [
        stage.seconds_to_bind(cluster, URGENT, pods, partial(create_all, cluster, manifests))
        for pods, manifests in ((2, gang), (1, preemptor))
    ]
    time.sleep(PAUSE)
    return waits


def _on(node):
    return {"nodeSelector": {keys.HOSTNAME: f"node-{node}"}}


def _gang(name, namespace, count, **options):
    spec = {"podSets": [{"name": "main", "count": count}]}
    member = {
        "meta": {"labels": {keys.WORKLOAD_LABEL: name}},
        "schedulingGates": [{"name": keys.WORKLOAD_GATE}],
        "priorityClassName": URGENT,
    }
    members = [pod(f"{name}-{n}", namespace, cpu=1, **member, **options) for n in range(count)]
    return [*members, stage.custom("Workload", name, spec, namespace=namespace)]


def _costly(index):
    name, digits = f"costly-{index}", list(range(12))
    test = f'device.attributes["{objects.GPU_DRIVER}"].index + a + b + c == -{index + 1}'
    selector = f"{digits}.exists(a, {digits}.exists(b, {digits}.exists(c, {test})))"
    template = objects.claim_template(name, NOISY, objects.claim_spec(1, selector=selector))
    claims = [{"name": "gpu", "resourceClaimTemplateName": name}]
    return [template, *_gang(name, NOISY, 1, resourceClaims=claims)]
