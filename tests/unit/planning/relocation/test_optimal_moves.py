"""On small random clusters: each plan works step by step, and brute force finds no better one."""

import itertools
from collections import Counter
from functools import partial
from random import Random

import pytest
from msgspec.structs import replace

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import StepLimit
from makeway.fit.whatif import assume, vacate
from makeway.model.pod import Pod
from makeway.planning.preemption.planner import decide
from makeway.planning.preemption.preemptor import preemptor_for
from tests.unit.builders import node, pod
from tests.unit.device_builders import (
    device_class,
    device_pod,
    holder,
    request,
    resource_slice,
    template,
)
from tests.unit.gang_builders import waiting_gang
from tests.unit.planning.preemption.scene import policy, snapshot, urgent
from tests.unit.planning.relocation.owners import deployment, relocate, stateful_set

SIZE = 4
MOST = 3
SEEDS = 60


def social_rule(random, app):
    selector = {"labelSelector": {"matchLabels": {"app": app}}}
    key = random.choice(["zone", "kubernetes.io/hostname"])
    if random.random() < 0.5:
        terms = {
            "requiredDuringSchedulingIgnoredDuringExecution": [{**selector, "topologyKey": key}]
        }
        return {"affinity": {"podAntiAffinity": terms}}
    rule = {**selector, "topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule]}


def random_cluster(random, kind):
    """The objects, the preemptor's name, and the actions that each pod allows."""
    names = [f"n{index}" for index in range(random.randint(3, 4))]
    evict_first = random.random() < 0.7
    objects = [relocate(maxMoves=MOST, evictFirst=evict_first), device_class()]
    objects += [template(f"gpu{n}", request(n)) for n in range(1, SIZE + 1)]
    for name in names:
        objects += [node(name, cpu=SIZE, memory=SIZE, labels={"zone": random.choice("ab")})]
        objects += [resource_slice(name, SIZE)]
    used, allowed = Counter(), {}

    def running(name, *, on, size, **fields):
        first, used[on] = used[on], used[on] + size
        if kind == "devices":
            devices = [f"gpu-{index}" for index in range(first, first + size)]
            made = holder(name, devices, on=on, **fields)
            wanted = device_pod(name, f"gpu{size}").needs
            return [replace(each, needs=wanted) if isinstance(each, Pod) else each for each in made]
        return pod(name, on=on, cpu=size, **fields)

    apps = [f"app{index}" for index in range(random.randint(4, 7))]
    for app in apps:
        size, count = random.choice([1, 1, 1, 2]), random.choice([1, 1, 2])
        room = [name for name in names if used[name] + size < SIZE + (random.random() < 0.3)]
        nodes = random.sample(room, min(count, len(room)))
        fields = {"size": size, "make": running, "priority": random.choice([0, 0, 0, 2000])}
        if kind == "social" and random.random() < 0.5:
            fields |= social_rule(random, random.choice([app, app, *apps]))
        elif kind != "devices" and random.random() < 0.3:
            fields |= random.choice(
                [{"requests": {"memory": size}}, {"nodeSelector": {"zone": random.choice("ab")}}]
            )
        owner = random.choice([deployment, deployment, deployment, stateful_set])
        objects += owner(app, *nodes, **fields)
        ways = ["Replace"] * (owner is deployment)
        ways += ["Restart"] * (evict_first and fields["priority"] == 0)
        allowed |= {f"default/{app}-{index}": ways for index in range(len(nodes))}

    size = random.randint(3, SIZE)
    if kind == "gang":
        topology = random.choice([None, {"required": "zone"}])
        gang = waiting_gang("urgent", 2, cpu=size - 1, priority=1000, topology=topology)
        return [*objects, *gang], "urgent-0", allowed
    if kind == "devices":
        return [*objects, device_pod("urgent", f"gpu{size}", priority=0)], "urgent", allowed
    if kind == "mixed":
        objects.append(policy())
    rule = social_rule(random, apps[0]) if kind == "social" and random.random() < 0.3 else {}
    return [*objects, urgent(cpu=size, **rule)], "urgent", allowed


def placed(world, new, name):
    """The world with the pod on that node, if the real filters let it be there."""
    assignment = Fitter(world, new, StepLimit(10**6)).assign(world.states[name])
    if assignment is None:
        return None
    world = world.fork()
    assume(world, assignment, StepLimit(10**6))
    return world


def after_move(world, old, action, target):
    new = replace(old, key=old.key + "-new", name=old.name + "-new", uid="", node="")
    world = world.fork()
    if action == "Restart":
        vacate(world, old)
    if world := placed(world, replace(new, claim_statuses=()), target):
        vacate(world, old)
    return world


def preemptor_fits(world, pods, nodes, victims):
    world = world.fork()
    for victim in victims:
        vacate(world, victim)
    for each, name in zip(pods, nodes, strict=True):
        world = world and placed(world, each, name)
    return world is not None


def can_move(world, moved, allowed, targets, done):
    """In any order, by any action that is allowed, to any of the targets."""
    if not moved:
        return done(world)
    return any(
        can_move(after, [other for other in moved if other is not old], allowed, targets, done)
        for old in moved
        for action in allowed[old.key]
        for target in targets
        if target != old.node and (after := after_move(world, old, action, target))
    )


def brute_force(cluster, preemptor, allowed, *, may_evict):
    """The fewest victims, and with those the fewest moves of pods that are in the way."""
    required = preemptor.gang and preemptor.gang.sets[0].required
    places = [
        nodes
        for nodes in itertools.combinations_with_replacement(cluster.nodes, len(preemptor.pods))
        if not required or len({cluster.nodes[name].labels[required] for name in nodes}) == 1
    ]
    running = [each for each in cluster.pods.values() if each.node]
    social = preemptor.pods[0].needs.spread or any(
        p.needs.anti_affinity for p in cluster.pods.values()
    )
    for killed, count in itertools.product(range(SIZE + 1 if may_evict else 1), range(MOST + 1)):
        for nodes in places:
            near = [each for each in running if social or each.node in nodes]
            targets = [name for name in cluster.nodes if name not in nodes]
            for victims in itertools.combinations([p for p in near if p.priority < 1000], killed):
                others = [each for each in near if each not in victims]
                for moved in itertools.combinations(others, count):
                    fits = partial(preemptor_fits, cluster, preemptor.pods, nodes)
                    fewer = itertools.combinations(moved, count - 1) if count else ()
                    if not fits([*victims, *moved]) or any(fits([*victims, *f]) for f in fewer):
                        continue

                    def done(world, nodes=nodes, victims=victims):
                        return preemptor_fits(world, preemptor.pods, nodes, victims)

                    if can_move(cluster, moved, allowed, targets, done):
                        return killed, count
    return None


@pytest.mark.parametrize("kind", ["resources", "devices", "social", "gang", "mixed"])
def test_plans_work_at_each_step_and_have_the_fewest_moves(kind):
    seen = Counter()
    for seed in range(SEEDS):
        objects, name, allowed = random_cluster(Random(f"{kind}{seed}"), kind)
        view = snapshot(*objects)
        preemptor = preemptor_for(view.cluster, view.cluster.pods[f"default/{name}"])
        decided = decide(view, preemptor)
        best = brute_force(view.cluster, preemptor, allowed, may_evict=kind == "mixed")
        seen[best] += 1
        if decided.plan is None:
            assert best == ((0, 0) if decided.outcome == "Fits" else None), (seed, decided)
            continue

        world, nodes = view.cluster, [each.node for each in decided.plan.assignments]
        moves = [victim for victim in decided.plan.victims if victim.move]
        for move in moves:
            assert move.action in allowed[move.pod.key] and move.to not in nodes, seed
            world = after_move(world, move.pod, move.action, move.to)
            assert world, (seed, move)
        victims = [victim.pod for victim in decided.plan.victims[len(moves) :]]
        pods = [each.pod for each in decided.plan.assignments]
        assert preemptor_fits(world, pods, nodes, victims), seed
        assert best and len(victims) == best[0], seed
        # Among as many victims, less work lost is worth more moves.
        assert len(moves) == best[1] or (victims and len(moves) > best[1]), seed
    with_moves = [best for best in seen if best and best[1]]
    assert len(with_moves) >= 2 and sum(map(seen.get, with_moves)) >= SEEDS // 8, seen
