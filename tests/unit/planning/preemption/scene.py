"""Builders for policies and budgets, and the planner's answer in a form that is easy to compare."""

from makeway.model.cluster import Cluster
from makeway.model.core import PodDisruptionBudget
from makeway.model.gangs.sources.coscheduling import CoschedulingPodGroup
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.settings import Settings
from makeway.planning.preemption.planner import decide
from makeway.planning.preemption.preemptor import preemptor_for
from makeway.planning.snapshot import Snapshot
from tests.unit.builders import NOW, build, pod
from tests.unit.gang_builders import owned_by


def policy(name="policy", *, mode="Enforce", protect=(), preempt=True, **rule):
    """By default anyone may preempt anyone, and the class `urgent` is taken over."""
    spec = {"mode": mode, "protect": list(protect)}
    if preempt:
        spec["preempt"] = {"for": {}, "from": {}, "takeOver": ["urgent"], **rule}
    return build(PreemptionPolicy, name, spec=spec)


def app(name):
    return {"podSelector": {"matchLabels": {"app": name}}}


def urgent(name="urgent", *, priority=1000, **fields):
    """A pod that only makeway preempts for."""
    return pod(
        name, priority=priority, priorityClassName="urgent", preemptionPolicy="Never", **fields
    )


def budget(name, *, allowed, desired=0, healthy=None, spec=None, generation=1, **status):
    """Selects the pods with the label app=NAME."""
    status = {
        "observedGeneration": 1,
        "disruptionsAllowed": allowed,
        "desiredHealthy": desired,
        "currentHealthy": desired + allowed if healthy is None else healthy,
        **status,
    }
    spec = {"selector": {"matchLabels": {"app": name}}, **(spec or {})}
    metadata = {"generation": generation}
    return build(PodDisruptionBudget, name, metadata=metadata, spec=spec, status=status)


def pod_group(name, minimum):
    return build(CoschedulingPodGroup, name, spec={"minMember": minimum})


def elastic_member(of, index, *, labels=None, **fields):
    """A pod of the `pod_group` named `of`."""
    own = {"scheduling.x-k8s.io/pod-group": of, "apps.kubernetes.io/pod-index": str(index)}
    return pod(f"{of}-{index}", labels={**own, **(labels or {})}, **fields)


def controlled_by(kind):
    return {"ownerReferences": [owned_by(kind, "owner")]}


def snapshot(*objects, reservations=(), now=NOW, **settings):
    flat = [each for obj in objects for each in (obj if isinstance(obj, list | tuple) else [obj])]
    return Snapshot(Cluster(flat), tuple(reservations), now, Settings(**settings))


def decision(*objects, name="urgent", reservations=(), now=NOW, **options):
    view = snapshot(*objects, reservations=reservations, now=now)
    preemptor = preemptor_for(view.cluster, view.cluster.get(Pod, f"default/{name}"))
    return decide(view, preemptor, **options)


def victims(decided):
    assert decided.plan, decided
    return sorted(victim.pod.name for victim in decided.plan.victims)


def codes(decided):
    assert decided.outcome == "Blocked", decided
    return [reason.code.value for reason in decided.reasons]
