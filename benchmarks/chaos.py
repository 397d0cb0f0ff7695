"""Every feature at once, while the leader is killed, the API server restarts and nodes are lost.

The seed fixes what is asked for and which faults come when. It cannot fix the races between the
processes, so two runs of one seed differ.
"""

import itertools
import time
from collections import Counter
from contextlib import suppress
from random import Random

from benchmarks import chaos_judge, report
from benchmarks.observer import GPUS, Observer
from benchmarks.report import count
from benchmarks.stage import scaled
from tests.e2e.gang_helpers import member
from tests.harness.audit import AuditLog
from tests.harness.cluster import sandbox_cluster
from tests.harness.world import World

SEEDS = (1, 2)
SECONDS = 75
NODES = 12
PRIORITIES = (10, 200, 500, 1000)
"""Of the pods that arrive. The lowest can only have others moved."""
FAULT_EVERY = 12
QUIET_WITHIN = 120
BROKEN = "example.com/broken"
MIN_AVAILABLE = {"guarded": 4, "web": 8, "api": 4}


def chaos(scale, seeds=SEEDS):
    totals, violations = Counter(), []
    for seed in seeds:
        with sandbox_cluster(alpha_dra=False) as cluster:
            verdict = _Chaos(cluster, Random(seed)).run(scaled(SECONDS, scale))
        totals += verdict.counts
        violations += [(kind, f"seed {seed}: {what}") for kind, what in verdict.violations]
        report.print_table(f"Seed {seed}", ["", "Count"], _cells(verdict.counts))
        report.print_table("Wasted evictions", chaos_judge.WASTED_COLUMNS, verdict.wasted)
        report.print_table("Abandoned", chaos_judge.ABANDONED_COLUMNS, verdict.abandoned)
    if violations:
        report.print_table("Violations", ["Kind", "What"], violations)
    broken = sum(kind == chaos_judge.BUDGET for kind, _ in violations)
    case = f"Chaos, {totals['preemptions']} preemptions and {totals['faults']} faults"
    wasted = f"  wasted, of {totals['evictions']} evictions"
    return [
        report.exactly(f"{case}: budgets broken", broken, 0),
        report.exactly("  other promises broken", len(violations) - broken, 0),
        report.alone(wasted, totals["wasted"], count),
        report.alone("  moves", totals["moves"], count),
    ]


def _cells(counts):
    return [(name, count(number)) for name, number in sorted(counts.items())]


class _Chaos:
    def __init__(self, cluster, random):
        self._cluster, self._random = cluster, random
        self._world = World(cluster)
        self._numbers = itertools.count()
        self._visitors = {}
        """By app: its objects, how many pods it has, and for how long they are to run."""
        self._repairs = {}

    def run(self, seconds):
        world, audit = self._world, AuditLog(self._cluster.plane)
        self._operator = self._cluster.operators.start()
        with Observer(self._cluster.plane) as self._seen:
            self._fill()
            kinds = [self._kill_leader, self._restart_api_server, self._lose_node]
            self._random.shuffle(kinds)
            faults = itertools.cycle(kinds)
            for second in range(1, seconds + 1):
                self._random.choices([self._pod, self._gang, self._resize], [6, 1, 1])[0]()
                time.sleep(self._random.random())
                if second % FAULT_EVERY == 0:
                    next(faults)()
                self._tidy()
                time.sleep(0.5)
            with suppress(AssertionError):  # the judge says what is left
                world.wait_for(self._is_quiet, timeout=QUIET_WITHIN)
            verdict = chaos_judge.judge(world, self._seen, audit.calls(), MIN_AVAILABLE)
        verdict.counts["faults"] = seconds // FAULT_EVERY
        return verdict

    def _fill(self):
        """Seven eighths of the GPUs are taken, so that there is room to move pods into."""
        world = self._world
        self._nodes = world.nodes(NODES, gpus=8)
        protect = [
            {"match": {"podSelector": {"matchLabels": {"app": app}}}, **terms}
            for app, terms in {
                "noticed": {"notice": "2s"},
                "young": {"minRuntime": "5s", "weight": 3},
                "guarded": {"guard": True},
            }.items()
        ]
        classes = [world.priority_class(value, never=True) for value in (100, *PRIORITIES)]
        policy = world.preemption_policy(take_over=classes, protect=protect)
        relocate = {"for": world.match(), "from": world.match(), "readyTimeout": "20s"}
        world.patch(policy, {"spec": {"preempt": {"minimize": "WorkLost"}, "relocate": relocate}})
        world.taint_policy()
        world.placement_policy(pack=True, match=10)
        residents = {
            "batch": (20, 10, 1),
            "noticed": (6, 10, 2),
            "young": (6, 10, 2),
            "guarded": (6, 10, 2),
            "web": (8, 500, 1),
            "api": (6, 200, 2),
        }
        for app, (replicas, priority, gpus) in residents.items():
            options = self._options(priority, gpus, never=priority > 10)
            world.wait_replicas(world.deployment(app, replicas, **options))
        for app, least in MIN_AVAILABLE.items():
            world.wait_budget(world.pdb(app, min_available=least), residents[app][0] - least)
        world.workload("train", 2)
        world.deployment("train", 2, **member("train", **self._options(100, 4)))

    def _options(self, priority, gpus, *, never=True):
        times = {"start": self._random.choice([0, 0.5]), "stop": self._random.choice([0, 0.5, 2])}
        labels = {GPUS: str(gpus)}
        return {"priority": priority, "never": never, "gpus": gpus, "labels": labels, **times}

    def _pod(self):
        random, name = self._random, f"pod-{next(self._numbers)}"
        options = self._options(random.choice(PRIORITIES), random.choice([1, 2, 2, 4, 4, 8]))
        self._visitors[name] = [self._world.pod(name, **options)], 1, random.uniform(3, 12)

    def _gang(self):
        random, name = self._random, f"gang-{next(self._numbers)}"
        size = random.choice([2, 3])
        options = member(name, **self._options(random.choice(PRIORITIES[1:]), 2))
        made = [self._world.deployment(name, size, **options), self._world.workload(name, size)]
        self._visitors[name] = made, size, random.uniform(6, 15)

    def _resize(self):
        batch = self._world.get("Deployment", "batch")
        self._world.patch(batch, {"spec": {"replicas": self._random.randint(8, 24)}})

    def _kill_leader(self):
        self._operator.restart()

    def _restart_api_server(self):
        self._cluster.plane.restart_api_server()

    def _lose_node(self):
        node = self._random.choice(self._nodes)
        if node.name not in self._repairs:
            self._world.taint(node, BROKEN, "NoExecute")
            self._repairs[node.name] = time.time() + self._random.uniform(5, 15)

    def _tidy(self):
        """Mend nodes, and take away what has run for long enough. Nothing leaves while it waits."""
        now = time.time()
        for node in [node for node, due in self._repairs.items() if due <= now]:
            self._world.untaint(node, BROKEN)
            del self._repairs[node]
        for app, (made, size, life) in list(self._visitors.items()):
            pods = self._seen.pods(app)
            starts = sorted(pod.started for pod in pods if pod.started)
            evicted = len(made) == 1 and any(pod.stopped for pod in pods)
            if evicted or (len(starts) >= size and now >= starts[size - 1] + life):
                for obj in made:
                    self._world.delete(obj)
                del self._visitors[app]

    def _is_quiet(self):
        """Those who still wait then are no fault: there may be no victim for them."""
        self._tidy()
        running = any(pod.ready for app in self._visitors for pod in self._seen.pods(app))
        return not (self._repairs or running or chaos_judge.leftovers(self._world))
