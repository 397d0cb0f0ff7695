"""Why a Workload has pods beyond its count, and what to do about them."""

from makeway.model import keys
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.workload import pod_set_of
from makeway.model.pod import Pod
from makeway.model.workloads import Workload


def extra_pods(gang: Gang) -> tuple[str, str] | None:
    """The reason and message: for members beyond a lowered count, or the oldest gated pod."""
    assert isinstance(gang.source, Workload)
    for pod_set, spec in zip(gang.sets, gang.source.spec.pod_sets, strict=True):
        if len(pod_set.members) > spec.count:
            return "BeyondCount", (
                f"pod set {spec.name} has {len(pod_set.members)} members, and a count of "
                f"{spec.count}: scale their owner down, since makeway evicts none for a lower count"
            )
    gated = (pod for pod in gang.outsiders if keys.WORKLOAD_GATE in pod.gates)
    return why_extra(gang, pod) if (pod := next(gated, None)) else None


def why_extra(gang: Gang, pod: Pod) -> tuple[str, str]:
    """For a gated pod that names the Workload, and is not a member."""
    assert isinstance(gang.source, Workload)
    specs = {spec.name: spec for spec in gang.source.spec.pod_sets}
    if not (name := pod_set_of(pod, specs.keys())):
        return "NoPodSet", (
            f"pod {pod.name} names no pod set of the Workload: "
            f"set its label {keys.POD_SET_LABEL} to one of {', '.join(specs)}"
        )
    members = next(pod_set.members for pod_set in gang.sets if pod_set.name == name)
    full = f"pod {pod.name} waits because pod set {name} has its count of {specs[name].count}"
    if any(_rolls_out(member, pod) for member in members):
        # Unless the new pods can get ready, a rolling update replaces only some of the old.
        running = gang.admitted_at is not None
        return "Rollout", (
            f"{full}, and a rollout adds a pod before it removes one: give the Deployment "
            "`strategy: Recreate`" + ", or a `maxUnavailable` of 1 or more" * running
        )
    how = "raise `count`" if specs[name].min_count else "set `minCount` and raise `count`"
    return "BeyondCount", f"{full}: {how}, or have its owner or autoscaler create fewer pods"


def _rolls_out(old: Pod, new: Pod) -> bool:
    """Whether they belong to two ReplicaSets of one Deployment, which differ in a last hash."""
    first, second = old.controller, new.controller
    if not (first and second) or {first.kind, second.kind} != {"ReplicaSet"}:
        return False
    same_deployment = first.name.rpartition("-")[0] == second.name.rpartition("-")[0]
    return same_deployment and first.uid != second.uid
