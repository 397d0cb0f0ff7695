"""The planner alone, on a generated view: a stream of preemptors, and one large gang."""

import random
import statistics
import time
from dataclasses import dataclass

from benchmarks import report
from benchmarks.report import megabytes, seconds
from benchmarks.stage import scaled
from benchmarks.usage import resident_bytes
from benchmarks.view import View, in_fresh_process, metadata, pod_with_claim, preemptor
from makeway.fit.obstacle import Effort
from makeway.fit.whatif import take_seat, vacate
from makeway.model import keys
from makeway.model.gangs import gang_from
from makeway.model.workloads import Workload
from makeway.planning.plan import Outcome
from makeway.planning.preemption import FULL_EFFORT, decide
from makeway.planning.situation import Situation

PLANS = 100
REPLACED_BETWEEN_PLANS = 20


@dataclass
class Stream:
    first: float
    median: float
    worst: float
    blocked: float
    memory: int


def planning(scale):
    sizes = max(scaled(500, scale), 20), max(scaled(5000, scale), 200)
    small, large = (in_fresh_process(stream, nodes) for nodes in sizes)

    def rows(what, figure, show, *, at_most=None, growth=None):
        few, many = getattr(small, figure), getattr(large, figure)
        grown = f"  growth from {show(few)} at {sizes[0]:,} nodes"
        return [
            report.alone(f"{what}, {sizes[1]:,} nodes", many, show, at_most=at_most),
            report.against(grown, few, many, show, at_most=growth),
        ]

    return [
        *rows("Median plan", "median", seconds, at_most=0.05, growth=12),
        *rows("Worst plan", "worst", seconds, at_most=0.25, growth=12),
        *rows("First plan after start-up", "first", seconds, at_most=0.25, growth=12),
        *rows("Plan for a pod that cannot be helped", "blocked", seconds, at_most=0.25, growth=12),
        *rows("Memory of the view and plans", "memory", megabytes, at_most=1e9, growth=12),
    ]


def gang(scale):
    nodes = max(scaled(1000, scale), 2)
    took, victims = in_fresh_process(gang_plan, nodes)
    case = f"Plan for a gang that needs half of {nodes:,} full eight-GPU nodes"
    return [
        report.alone(case, took, seconds, at_most=10),
        report.exactly("  victims", victims, 8 * (nodes // 2)),
    ]


def stream(nodes):
    """Each plan is carried out, and other pods are replaced, before the next."""
    empty = resident_bytes()
    view, rng, times = View(nodes), random.Random(2), []
    for index in range(1, PLANS + 2):
        objects = preemptor(index, rng)
        took, decision = _timed(view, _arrive(view, objects))
        if decision.outcome == Outcome.BLOCKED:
            view.delete(objects)
        elif decision.plan:
            for victim in decision.plan.victims:
                vacate(view.cluster, victim.pod)
            take_seat(view.cluster, decision.plan.seats[0], Effort(FULL_EFFORT))
        else:
            view.delete(objects)
        times += [took] * bool(decision.plan)
        for _ in range(REPLACED_BETWEEN_PLANS):
            view.apply(view.replacement())
    assert len(times) > PLANS // 2, f"only {len(times)} of the preemptors got a plan"
    blocked = statistics.median(_blocked(view, index) for index in range(5))
    first, *rest = times
    return Stream(first, statistics.median(rest), max(rest), blocked, resident_bytes() - empty)


def gang_plan(nodes):
    """With no budgets, which would not let half of the pods go."""
    view = View(nodes, budgets=False)
    member = {
        "meta": {"labels": {keys.WORKLOAD_LABEL: "train"}},
        "schedulingGates": [{"name": keys.WORKLOAD_GATE}],
    }
    for index in range(nodes // 2):
        needs = {"cpu": 1000, "memory": 1024, "gpus": 8, "priority": 3000}
        view.add(pod_with_claim(f"train-{index}", "team-0", **needs, **member))
    spec = {"podSets": [{"name": "main", "count": nodes // 2}]}
    view.add([(Workload, {"metadata": metadata("train", "team-0"), "spec": spec})])
    took, decision = _timed(
        view, gang_from(view.cluster, view.cluster.get(Workload, "team-0/train"))
    )
    assert decision.plan, decision.reasons
    return took, len(decision.plan.victims)


def _blocked(view, index):
    """It needs all GPUs of a node, and outranks too few of their holders."""
    needs = {"cpu": 1000 + 500 * index, "memory": 1024, "gpus": 8, "priority": 5}
    objects = pod_with_claim(f"hopeless-{index}", "team-0", **needs)
    took, decision = _timed(view, _arrive(view, objects))
    assert decision.outcome == Outcome.BLOCKED
    view.delete(objects)
    for _ in range(REPLACED_BETWEEN_PLANS):
        view.apply(view.replacement())
    return took


def _arrive(view, objects):
    view.add(objects)
    meta = objects[-1][1]["metadata"]
    return view.cluster.pods[f"{meta['namespace']}/{meta['name']}"]


def _timed(view, subject):
    began = time.perf_counter()
    decision = decide(Situation(view.cluster.fork(), now=time.time()), subject)
    return time.perf_counter() - began, decision
