"""Judges a chaos run from the benchmark's own watch and the audit log.

Preemptions are read only for whom each eviction was meant, and to compare them with what happened.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec

from benchmarks.observer import removals
from makeway.model import keys
from makeway.model.preemption import Phase, Preemption
from tests.harness.audit import ADMIN, OPERATOR, READS, SCHEDULER

BUDGET = "budget broken"
WASTED_COLUMNS = ("Preemptor", "Priority", "Victim", "Node", "Ending", "Seconds to the end")
ABANDONED_COLUMNS = ("Preemptor", "Nodes", "Ending", "Message")
_PASSING = (keys.MOVING, keys.EVICT_AT, keys.PLACEMENT_GATE)
_TAKEN_WITHIN = 10
"""Freed GPUs count as used if they were taken by this long after the Preemption ended."""


@dataclass
class Verdict:
    counts: Counter = field(default_factory=Counter)
    violations: list[tuple[str, str]] = field(default_factory=list)
    wasted: list[tuple[str, ...]] = field(default_factory=list)
    abandoned: list[tuple[str, ...]] = field(default_factory=list)


def judge(world, seen, calls, min_available):
    records = [msgspec.convert(dict(each), Preemption) for each in world.preemptions()]
    removed = removed_by_makeway(calls, seen)
    gangs = {pod.app for pod in seen.pods() if pod.app.startswith(("gang-", "train"))}
    verdict = Verdict(Counter(preemptions=len(records)))
    verdict.counts.update(f"ended as {record.status.reason}" for record in records)
    verdict.violations = [
        *budgets_broken(removals(calls, seen, OPERATOR, SCHEDULER), min_available),
        *_improper_calls(calls),
        *_untrue_records(records, removed, seen, gangs),
        *(("left behind", what) for what in leftovers(world)),
        *(
            ("traceback", text.strip().splitlines()[-1])
            for operator in world.cluster.operators.all
            for text in operator.tracebacks()
        ),
    ]
    times = {pod.uid: call.time for pod, call in removed}
    pods = {pod.uid: pod for pod in seen.pods()}
    for record in records:
        done = [v for v in record.status.victims if v.removed and v.uid in times]
        victims = [pods[victim.uid] for victim in done if not victim.is_move]
        verdict.counts.update(evictions=len(victims), moves=len(done) - len(victims))
        verdict.counts["wasted, as makeway counts"] += record.status.wasted_evictions or 0
        if record.open:
            continue
        preemptor, finished = record.spec.preemptor, record.status.finished_at.timestamp()
        if (status := record.status).phase == Phase.ABANDONED:
            nodes = " ".join(node.name for node in status.nodes)
            verdict.abandoned.append((preemptor.name, nodes, status.reason, status.message))
        since = min((times[victim.uid] for victim in victims), default=finished)
        takers = [
            pod
            for pod in seen.pods()
            if pod.bound and since <= pod.bound <= finished + _TAKEN_WITHIN
            if pod.app == preemptor.name or pod.priority > preemptor.priority
        ]
        for victim in wasted(victims, takers, gangs):
            verdict.counts.update(["wasted", f"wasted, ended as {record.status.reason}"])
            row = preemptor.name, preemptor.priority, victim.name, victim.node, record.status.reason
            verdict.wasted.append((*map(str, row), f"{finished - times[victim.uid]:.0f}"))
    return verdict


def removed_by_makeway(calls, seen):
    """The API server also accepts the eviction of a pod that the benchmark has just deleted."""
    first = removals(calls, seen, OPERATOR, ADMIN)
    return [(pod, call) for pod, call in first if call.user == OPERATOR]


def wasted(victims, takers, gangs):
    """The victims that the GPUs taken on their node did not need. A gang counts as one."""
    demand, useful = Counter(), set()
    for pod in takers:
        demand[pod.node] += pod.gpus

    def unit(pod):
        return pod.app if pod.app in gangs else pod.uid

    for victim in sorted(victims, key=lambda pod: pod.gpus):
        if demand[victim.node] > 0:
            demand[victim.node] -= victim.gpus
            useful.add(unit(victim))
    return [victim for victim in victims if unit(victim) not in useful]


def budgets_broken(removed, min_available):
    for pod, call in removed:
        left = pod.ready_peers_left
        if left is not None and left < min_available.get(pod.app, 0):
            yield BUDGET, f"{call.user} removed {pod.name}, which left {left} ready"


def _improper_calls(calls):
    for call in calls:
        if call.user != OPERATOR or call.dry_run:
            continue
        if (call.verb, call.resource) == ("delete", "pods"):
            yield "pod deleted", call.name
        elif call.resource == "pods/eviction" and call.body:
            options = call.body.get("deleteOptions", {})
            if "gracePeriodSeconds" in options or not options.get("preconditions", {}).get("uid"):
                yield "eviction with a grace period, or with no UID", call.name
        elif call.resource.startswith("resourceclaims") and call.verb not in READS:
            yield "claim written", call.name


def _untrue_records(records, removed, seen, gangs):
    """A gang may also be stopped because it has lost a node, which leaves no Preemption."""
    evicted, owners = {pod.uid: pod for pod, _ in removed}, defaultdict(list)
    stopped = {pod.uid for pod in seen.pods() if pod.stopped}
    for record in records:
        for victim in (each for each in record.status.victims if each.removed):
            owners[victim.uid].append(record.name)
            if victim.uid not in stopped:
                yield "recorded as evicted, and still there", victim.name
            elif (pod := evicted.get(victim.uid)) is None:
                continue  # a killed API server may have logged no outcome
            elif victim.is_move and not pod.ready_peers_left:
                yield "moved with no replacement ready", victim.name
            elif not victim.is_move and pod.priority >= record.spec.preemptor.priority:
                yield "victim of no lower priority", victim.name
    for uid, pod in evicted.items():
        if len(owners[uid]) > 1:
            yield "evicted by two Preemptions", f"{pod.name}: {', '.join(owners[uid])}"
        elif not owners[uid] and pod.app not in gangs:
            yield "evicted, and not recorded so", pod.name


def leftovers(world):
    """What must be gone once nothing happens any more."""
    found = [f"the hold on {node}" for node in world.holds()]
    for record in world.preemptions():
        if record.phase not in ("Succeeded", "Abandoned"):
            found.append(f"Preemption {record.name}: {record.status.get('message')}")
    running = Counter()
    for pod in (pod for pod in world.pods() if not pod.terminating):
        marks = {*pod.labels, *pod.at("metadata.annotations", {}), *pod.gates}
        found += [f"{mark} on {pod.name}" for mark in _PASSING if mark in marks]
        running[pod.labels.get(keys.WORKLOAD_LABEL)] += bool(pod.running)
    for workload in world.list("Workload"):
        if 0 < running[workload.name] < workload.spec["podSets"][0]["count"]:
            found.append(f"gang {workload.name}, with {running[workload.name]} members running")
    return found
