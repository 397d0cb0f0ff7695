"""What the mutating webhook changes in a new pod. It reads the cache, and writes nothing."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from makeway.controllers.runtime import Runtime
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.pod import Pod, slim_pod
from makeway.model.podspec import PodManifest
from makeway.model.policies.placement import PlacementPolicy, winning_policy
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.workloads import Workload
from makeway.planning.kueue.rivals import rooms_open_to
from makeway.planning.placement.default_spread import default_spread
from makeway.planning.placement.node_scoring import PLUGINS, preference_of
from makeway.planning.relocation.replacements import is_being_moved

_BRIEF_INTERRUPTION = 10  # seconds


@dataclass(frozen=True)
class Mutation:
    patch: dict[str, Any] = field(default_factory=dict)
    """A merge patch."""
    warnings: list[str] = field(default_factory=list)


def wanted(cluster: Cluster) -> bool:
    """Whether the webhook has to be registered."""
    return wanted_for_all_pods(cluster) or bool(cluster.all(Workload))


def wanted_for_all_pods(cluster: Cluster) -> bool:
    """If not, the webhook needs to see only the pods with the workload label."""
    placing = (policy.spec.mode for policy in cluster.all(PlacementPolicy).values())
    moving = (p.spec.mode for p in cluster.all(PreemptionPolicy).values() if p.spec.relocate)
    return "Enforce" in (*placing, *moving)


def mutate(runtime: Runtime, body: dict[str, Any]) -> Mutation:
    """The changes to a pod that is being created. Asked again about the result, it finds none."""
    cluster = runtime.cluster
    pod = slim_pod(msgspec.convert(body, PodManifest))
    policies = cluster.all(PlacementPolicy).values()
    policy = winning_policy(policies, pod, cluster.namespace_labels(pod.namespace), "Enforce")
    warnings = _plugin_warnings(pod, policy) if policy else []
    if runtime.settings.dry_run:
        return Mutation(warnings=warnings)

    may_gate = _gate_would_be_removed(runtime)
    steered = may_gate and policy is not None and _steered(runtime, pod, policy)
    spread = default_spread(cluster, pod, policy) if policy else ()
    replaces = may_gate and is_being_moved(cluster, pod)
    gates = _gates(pod, steered or replaces)
    may_wait = may_gate and not replaces  # a move waits for its replacement
    if may_wait and rooms_open_to(cluster, pod, runtime.settings):
        gates = tuple(dict.fromkeys((*gates, keys.HOLD_GATE)))

    patch: dict[str, Any] = {}
    if gates != pod.gates:
        patch["spec"] = {"schedulingGates": [{"name": gate} for gate in gates]}
    if spread:
        patch.setdefault("spec", {})["topologySpreadConstraints"] = msgspec.json.decode(
            msgspec.json.encode(spread)
        )
    if policy and (steered or spread) and pod.annotations.get(keys.PLACEMENT_POLICY) != policy.name:
        patch["metadata"] = {"annotations": {keys.PLACEMENT_POLICY: policy.name}}
    return Mutation(patch, warnings)


def _gate_would_be_removed(runtime: Runtime) -> bool:
    """Only a leader removes gates, and only while its watches work."""
    cache = runtime.cache
    return runtime.leadership.leader_alive and (
        cache.fresh or not cache.failing(longer_than=_BRIEF_INTERRUPTION)
    )


def _steered(runtime: Runtime, pod: Pod, policy: PlacementPolicy) -> bool:
    return not runtime.cluster.paused and preference_of(pod, policy, runtime.settings) is not None


def _gates(pod: Pod, steered: bool) -> tuple[str, ...]:
    if pod.node:
        # The API server refuses a gate beside `nodeName`, which another webhook may have set
        # since this one added the gate.
        return tuple(
            gate for gate in pod.gates if gate not in (keys.PLACEMENT_GATE, keys.HOLD_GATE)
        )
    if pod.labels.get(keys.WORKLOAD_LABEL) and not pod.belongs_to_node:
        gate = keys.WORKLOAD_GATE
    elif steered:
        gate = keys.PLACEMENT_GATE
    else:
        return pod.gates
    return pod.gates if gate in pod.gates else (*pod.gates, gate)


def _plugin_warnings(pod: Pod, policy: PlacementPolicy) -> list[str]:
    chosen = pod.annotations.get(keys.PREFERRED_PLUGIN)
    if chosen is None or chosen in PLUGINS:
        return []
    return [
        f"{keys.PREFERRED_PLUGIN}: {chosen[:40]!r} is not {' or '.join(PLUGINS)}, "
        f"so PlacementPolicy {policy.name} decides"
    ]
