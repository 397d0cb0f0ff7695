"""Gang preemption over unlike pods, topology and affinity, held against brute force."""

import itertools
import random
from collections import Counter

import pytest

from makeway.fit.obstacle import StepLimit
from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import gang_from
from makeway.planning.gangs.admission import place_gang
from makeway.planning.preemption.reprieve import AssignmentCheck
from tests.unit.builders import node, pod
from tests.unit.device_builders import device_class, holder, request, resource_slice, template
from tests.unit.gang_builders import member, running_gang, waiting_gang, workload
from tests.unit.planning.preemption.scene import app, codes, decision, policy, victims

PRIORITY = 1000


def near(role, key="rack"):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"role": role}}}
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def gang_of(*sets):
    """Each set is its name, its count, its topology, and the fields of its pods."""
    specs = [{"name": name, "count": n, "topologyRequest": where} for name, n, where, _ in sets]
    pods = [
        member("g", f"{name}-{i}", pod_set=name, labels={"role": name}, priority=PRIORITY, **fields)
        for name, n, _, fields in sets
        for i in range(n)
    ]
    return [workload("g", sets=specs), *pods]


def racks(**sizes):
    return [node(name, cpu=cpu, labels={"rack": name[0]}) for name, cpu in sizes.items()]


def nodes_of(decided):
    return sorted(assignment.node for assignment in decided.plan.assignments)


def test_the_head_gets_the_only_node_that_it_can_use_though_workers_would_find_it_cheapest():
    head = {"cpu": 1, "nodeSelector": {"rack": "a"}}
    gang = gang_of(("head", 1, {}, head), ("worker", 2, {}, {"cpu": 2}))
    running = [pod(f"on-{n}", on=n, cpu=2, priority=p) for n, p in {"a": 1, "b": 5, "c": 5}.items()]
    decided = decision(racks(a=2, b=2, c=2), policy(), running, gang, name="head-0")
    assert victims(decided) == ["on-a", "on-b", "on-c"]


def test_members_that_keep_to_one_rack_take_the_rack_that_is_cheapest_for_all():
    gang = gang_of(
        ("leader", 1, {}, {"cpu": 1}), ("worker", 2, {}, {"cpu": 1, "affinity": near("leader")})
    )
    running = [pod(f"on-{name}", on=name, cpu=1) for name in ("a2", "a3", "b3")]
    nodes = racks(a1=1, a2=1, a3=1, b1=1, b2=1, b3=1)
    assert victims(decision(nodes, policy(), running, gang, name="leader-0")) == ["on-b3"]


def test_a_plan_holds_in_whatever_order_its_members_are_recorded():
    objects = gang_of(("leader", 1, {}, {}), ("worker", 1, {}, {"affinity": near("leader")}))
    cluster = Cluster([*racks(a1=1), *objects])
    assignments = place_gang(cluster, gang_from(cluster, objects[0]), StepLimit(10_000))
    assert not AssignmentCheck(cluster, assignments[::-1], "hold", StepLimit(10_000)).obstacles(())
    assert AssignmentCheck(cluster, assignments[1:], "hold", StepLimit(10_000)).obstacles(())


def test_a_preferred_domain_decides_between_as_many_victims():
    ages = {"a1": 10, "a2": 9000, "b1": 20, "b2": 30}
    running = [pod(f"on-{name}", on=name, cpu=1, age=age) for name, age in ages.items()]
    gang = waiting_gang("g", 2, cpu=1, priority=PRIORITY, topology={"preferred": "rack"})
    decided = decision(racks(a1=1, a2=1, b1=1, b2=1), policy(), running, gang, name="g-0")
    assert nodes_of(decided) == ["b1", "b2"]


def test_a_preferred_domain_is_not_worth_another_victim():
    running = [pod(f"on-{name}", on=name, cpu=1) for name in ("b1", "b2")]
    gang = waiting_gang("g", 2, cpu=1, priority=PRIORITY, topology={"preferred": "rack"})
    assert len(victims(decision(racks(a1=1, b1=1, b2=1), policy(), running, gang, name="g-0"))) == 1


def apart(role):
    return {"podAntiAffinity": near(role, "kubernetes.io/hostname")["podAffinity"]}


def random_case(rng):
    """CPUs by node, the running units as (priority, CPUs by pod and node), and the gang's sets."""
    sizes = {f"{rng.choice('ab')}{i}": rng.randint(2, 5) for i in range(rng.randint(2, 4))}
    free, units = dict(sizes), []
    for _ in range(rng.randint(3, 8)):
        cpu = rng.randint(1, 2)
        roomy = [name for name in free if free[name] >= cpu]
        nodes = rng.sample(roomy, min(len(roomy), rng.choice((1, 1, 1, 2))))
        for name in nodes:
            free[name] -= cpu
        if nodes:
            units.append((rng.choice((1, 5, 5, 9, 2000)), cpu, nodes))
    sets = []
    for index in range(rng.randint(1, 3)):
        fields = {"cpu": rng.randint(1, 3)}
        if rng.random() < 0.25:
            fields["nodeSelector"] = {"kubernetes.io/hostname": rng.choice(list(sizes))}
        if index and rng.random() < 0.4:
            fields["affinity"] = near("s0")
        elif rng.random() < 0.25:
            fields["affinity"] = apart(f"s{index}")
        where = rng.choice(({}, {}, {"required": "rack"}, {"preferred": "rack"}))
        sets.append(
            (f"s{index}", rng.randint(1, 2 if index == 0 or len(sets) < 2 else 1), where, fields)
        )
    return sizes, units, sets


def is_valid(sizes, staying, sets, nodes_by_set):
    used = Counter()
    for _, cpu, nodes in staying:
        used.update(dict.fromkeys(nodes, cpu))
    for (_, _, where, fields), nodes in zip(sets, nodes_by_set, strict=True):
        in_racks = {name[0] for name in nodes}
        if "required" in where and len(in_racks) > 1:
            return False
        affinity = fields.get("affinity", ())
        if "podAffinity" in affinity and not in_racks <= {name[0] for name in nodes_by_set[0]}:
            return False
        if "podAntiAffinity" in affinity and len({*nodes}) < len(nodes):
            return False
        if "nodeSelector" in fields and {*nodes} != {*fields["nodeSelector"].values()}:
            return False
        for name in nodes:
            used[name] += fields["cpu"]
    return all(used[name] <= cpu for name, cpu in sizes.items())


def can_fit(sizes, staying, sets):
    ways = [itertools.combinations_with_replacement(sizes, count) for _, count, _, _ in sets]
    return any(is_valid(sizes, staying, sets, way) for way in itertools.product(*ways))


def in_cpus(sizes, units, sets):
    """Units of several pods are Workloads."""
    running = [
        running_gang(f"u{i}", *nodes, cpu=cpu, priority=priority)
        if nodes[1:]
        else pod(f"u{i}-0", on=nodes[0], cpu=cpu, priority=priority)
        for i, (priority, cpu, nodes) in enumerate(units)
    ]
    return racks(**sizes), policy(), *running, gang_of(*sets)


def in_devices(sizes, units, sets):
    """The same amounts as DRA devices. A label makes the units, and a rule protects the highest."""
    free, running = {name: iter(range(count)) for name, count in sizes.items()}, []
    for i, (priority, count, nodes) in enumerate(units):
        labels = {"unit": str(i), "app": "kept" if priority >= PRIORITY else "batch"}
        for j, name in enumerate(nodes):
            held = itertools.islice(free[name], count)
            running += holder(f"u{i}-{j}", held, on=name, priority=priority % 100, labels=labels)

    def claiming(fields):
        claim = {"name": "gpu", "resourceClaimTemplateName": f"gpus-{fields['cpu']}"}
        return {**fields, "cpu": 0, "resourceClaims": [claim]}

    return (
        racks(**sizes),
        [resource_slice(name, count) for name, count in sizes.items()],
        [device_class(), *(template(f"gpus-{n}", request(n)) for n in (1, 2, 3))],
        policy(protect=[{"groupBy": ["unit"]}, {"match": app("kept"), "preemptible": False}]),
        running,
        gang_of(*((*rest, claiming(fields)) for *rest, fields in sets)),
    )


@pytest.mark.parametrize("objects", [in_cpus, in_devices])
@pytest.mark.parametrize("seed", range(2))
def test_if_the_gang_fits_without_its_permitted_victims_a_plan_is_found_that_spares_all_it_can(
    seed, objects
):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(100):
        sizes, units, sets = case = random_case(rng)
        decided = decision(*objects(*case), name="s0-0")
        outcomes[decided.outcome] += 1

        assert (decided.outcome == "Fits") == can_fit(sizes, units, sets), case
        if not can_fit(sizes, [unit for unit in units if unit[0] >= PRIORITY], sets):
            assert "TooComplex" not in codes(decided), case
        elif decided.outcome != "Fits":
            assert decided.plan, case
            gone = Counter(int(name[1]) for name in victims(decided))
            staying = [unit for i, unit in enumerate(units) if i not in gone]
            planned = [
                [a.node for a in decided.plan.assignments if a.pod.name.startswith(name)]
                for name, *_ in sets
            ]
            assert [len(nodes) for nodes in planned] == [count for _, count, *_ in sets], case
            assert is_valid(sizes, staying, sets, planned), case
            for index, pods in gone.items():
                priority, _, nodes = unit = units[index]
                assert priority < PRIORITY and pods == len(nodes), case
                assert not can_fit(sizes, [*staying, unit], sets), case
    assert min(outcomes[outcome] for outcome in ("Fits", "Preempt", "Blocked")) >= 5
