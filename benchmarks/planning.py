"""The planner alone, on a generated view: a stream of preemptors, and one large gang."""

import random
import statistics
import time
from dataclasses import dataclass

from benchmarks import report
from benchmarks.report import megabytes, seconds
from benchmarks.stage import scaled
from benchmarks.usage import resident_bytes
from benchmarks.view import View, in_fresh_process, metadata, pod_with_claim, policy, preemptor
from makeway.model import keys
from makeway.model.gangs.registry import gang_from
from makeway.model.workloads import Workload
from makeway.planning.preemption.plan import Outcome
from makeway.planning.preemption.planner import decide, prepare
from makeway.planning.snapshot import Snapshot

PLANS = 100
GANG_RUNS = 5
REPLACED_BETWEEN_PLANS = 20


@dataclass
class Stream:
    preparation: float
    first: float
    median: float
    worst: float
    blocked: float
    first_blocked: float
    memory: int
    median_by_work: float
    worst_by_work: float


def planning(scale):
    sizes = max(scaled(500, scale), 20), max(scaled(5000, scale), 200)
    small, large = (in_fresh_process(stream, nodes) for nodes in sizes)

    among_jobs = in_fresh_process(stream_among_jobs, sizes[0])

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
        *rows("Median plan, minimize: WorkLost", "median_by_work", seconds, growth=12),
        *rows("Worst plan, minimize: WorkLost", "worst_by_work", seconds, growth=12),
        report.alone(
            f"Median plan where any eviction fails a Job, {sizes[0]:,} nodes", among_jobs, seconds
        ),
        *rows("Preparation after start-up, in the background", "preparation", seconds),
        *rows("First plan after that", "first", seconds, at_most=0.25, growth=12),
        *rows("Plan for a pod that cannot be helped", "blocked", seconds, at_most=0.25, growth=12),
        report.alone("  the first of its kind", large.first_blocked, seconds, at_most=0.25),
        *rows("Memory of the view and plans", "memory", megabytes, at_most=550e6, growth=12),
    ]


def gang(scale):
    nodes = max(scaled(1000, scale), 2)
    runs = sorted(in_fresh_process(gang_plan, nodes) for _ in range(GANG_RUNS))
    took, victims = runs[GANG_RUNS // 2]
    case = f"Plan for a gang that needs half of {nodes:,} full eight-GPU nodes, median"
    return [
        report.alone(case, took, seconds, at_most=1.5),
        report.alone("  the quickest run", runs[0][0], seconds),
        report.alone("  the slowest", runs[-1][0], seconds),
        report.exactly("  victims", victims, 8 * (nodes // 2)),
    ]


def stream(nodes):
    """Between two plans, the victims and some other pods are replaced: the nodes stay full."""
    empty = resident_bytes()
    view = View(nodes)
    preparation, (first, *rest) = _plans(view)
    blocked = [_blocked(view, index) for index in range(5)]
    memory = resident_bytes() - empty
    figures = statistics.median(rest), max(rest), statistics.median(blocked), blocked[0]
    stored, by_work = policy(minimize="WorkLost")
    view.apply([view.event(stored, "MODIFIED", by_work)])
    _, (_, *rest) = _plans(view)
    return Stream(preparation, first, *figures, memory, statistics.median(rest), max(rest))


def stream_among_jobs(nodes):
    """A Job's price depends on other nodes, so the cached bounds rule out far fewer."""
    _, times = _plans(View(nodes, budgets=False, jobs=True), PLANS // 5)
    return statistics.median(times)


def _plans(view, plans=PLANS):
    """The time that the preparation takes, and that of each plan after it."""
    rng, times, planned = random.Random(2), [], 0
    began = time.perf_counter()
    prepare(Snapshot(view.cluster.fork(), now=time.time()))
    preparation = time.perf_counter() - began
    for index in range(1, plans + 2):
        took, decision = _decide_for(view, preemptor(index, rng))
        times.append(took)
        planned += bool(decision.plan)
    assert planned > plans // 2, f"only {planned} of the preemptors got a plan"
    return preparation, times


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
    took, decision = _decide_for(view, pod_with_claim(f"hopeless-{index}", "team-0", **needs))
    assert decision.outcome == Outcome.BLOCKED
    return took


def _decide_for(view, objects):
    view.add(objects)
    meta = objects[-1][1]["metadata"]
    took, decision = _timed(view, view.cluster.pods[f"{meta['namespace']}/{meta['name']}"])
    view.delete(objects)
    for victim in decision.plan.victims if decision.plan else ():
        view.apply(view.replacement(victim.pod))
    for _ in range(REPLACED_BETWEEN_PLANS):
        view.apply(view.replacement())
    return took, decision


def _timed(view, preemptor):
    began = time.perf_counter()
    decision = decide(Snapshot(view.cluster.fork(), now=time.time()), preemptor)
    return time.perf_counter() - began, decision
