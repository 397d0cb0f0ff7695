"""A namespace's costly Workloads hold up nobody's admission, and rest longer each time."""

from itertools import pairwise
from types import SimpleNamespace

import pytest

from makeway.controllers.workloads.costly import CostlyWorkloads
from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import gang_from
from makeway.model.reasons import Code, Reason
from makeway.model.workloads import Workload
from makeway.planning.gangs.admission_queue import AdmissionDecision, plan_quickly, quick_steps
from makeway.planning.snapshot import Snapshot
from tests.unit.builders import NOW, build, node
from tests.unit.device_builders import device, device_class, request, resource_slice, template
from tests.unit.gang_builders import member, waiting_gang

DIGITS = list(range(10))
SERIAL = "device.attributes[device.driver].serial"


def nested_loops(index):
    return [f"{DIGITS}.exists(a, {DIGITS}.exists(b, {SERIAL} == -1 - {index} - a - b))"]


def many_selectors(index):
    return [*(f"{SERIAL} != -1 - {index} - {n}" for n in range(31)), "false"]


def long_selectors(index):
    return [*(f"size({[index, n] * 500}) > 0" for n in range(31)), "false"]


def costly(index, selectors):
    """A Workload of the namespace `noisy`, with selectors of its own that match no device."""
    name = f"costly-{index}"
    claims = [{"name": "gpu", "resourceClaimTemplateName": name}]
    return [
        template(name, request(1, *selectors(index)), namespace="noisy"),
        build(Workload, name, "noisy", spec={"podSets": [{"count": 1}]}),
        member(name, name, namespace="noisy", priority=1000, resourceClaims=claims),
    ]


def quick_pass(noisy_objects):
    """On 400 distinct GPUs. Returns the decisions for them, and the steps of one share."""
    objects = [device_class(), *waiting_gang("fits", 2)]
    for n in range(50):
        gpus = [device(f"gpu-{i}", attributes={"serial": 8 * n + i}) for i in range(8)]
        objects += [node(f"n{n}"), resource_slice(f"n{n}", gpus)]
    cluster = Cluster([*objects, *noisy_objects])
    *noisy, fits = plan_quickly(Snapshot(cluster, now=NOW), cluster.all(Workload).values())
    assert fits.assignments
    return noisy, quick_steps(cluster)


@pytest.mark.parametrize("selectors", [nested_loops, many_selectors, long_selectors])
def test_a_pass_spends_one_share_on_a_namespace_and_admits_the_gang_behind_it(selectors):
    noisy, share = quick_pass(each for index in range(40) for each in costly(index, selectors))

    assert noisy[0].costly
    assert sum(decision.steps for decision in noisy) < 3 * share
    assert sum(decision.steps > 0 for decision in noisy) <= 2


def test_a_long_node_affinity_counts_towards_the_share():
    def for_absent_nodes(name):
        fields = (
            {"key": "metadata.name", "operator": "In", "values": [f"{name}-{n}"]}
            for n in range(1000)
        )
        required = {"nodeSelectorTerms": [{"matchFields": [each]} for each in fields]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
        yield build(Workload, name, "noisy", spec={"podSets": [{"count": 1}]})
        yield member(name, name, namespace="noisy", priority=1000, affinity=affinity)

    noisy, _ = quick_pass(each for index in range(5) for each in for_absent_nodes(f"w{index}"))

    assert noisy[0].costly
    assert sum(decision.steps > 0 for decision in noisy) <= 2


def test_namespaces_share_the_thorough_plans_and_a_hopeless_one_rests_longer_each_time():
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    queue, refusals = CostlyWorkloads(clock), {}
    for namespace, name in [*(("noisy", f"w{i}") for i in range(3)), ("quiet", "only")]:
        source = build(Workload, name, namespace, spec={"podSets": [{"count": 1}]})
        gang = gang_from(Cluster([source]), source)
        queue.add(AdmissionDecision(gang))
        refusals[source.uid] = AdmissionDecision(gang, None, (Reason(Code.NO_NODES),), 50_000)

    planned = []
    while clock.now < 100:
        queue.room_changed()
        uid, wait = queue.next_due()
        if uid:
            planned.append((refusals[uid].gang.source.name, clock.now))
            queue.planned(uid, refusals[uid])
        clock.now += wait or 0

    assert [name for name, _ in planned[:2]] == ["w0", "only"]
    times = [at for name, at in planned if name == "only"]
    assert [round(later - earlier) for earlier, later in pairwise(times)] == [2, 4, 8, 16, 32]
