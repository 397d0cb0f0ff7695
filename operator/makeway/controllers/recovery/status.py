"""What is known of each recovery, and the TaintPolicy status that it is saved in.

It is saved a moment after it changes. A crash in between restarts a delay or a notice, and so
only ever makes an eviction later.
"""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from makeway.controllers.policy_status import write_policy_status
from makeway.controllers.runtime import Runtime
from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import gang_from, workload_of
from makeway.model.meta import key_of
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.policies.taint import Drain, Recovery, TaintPolicy, TaintPolicyStatus
from makeway.planning.recovery.device_faults import DeviceTaints, devices_held
from makeway.planning.recovery.node_failures import TaintRules, draining, policy_for

# What a status keeps, so that it stays within an API object's size.
_WORKLOADS = 200
_NODES = 2_000
_NOTICED = 10_000


def subject_key(adapter_name: str, key: str) -> str:
    return f"{adapter_name}:{key}"


class Journal:
    def __init__(self, cluster: Cluster) -> None:
        self.entries: dict[str, dict[str, Recovery]] = {}
        """By the Workload's `subject_key`, then by the policy's name."""
        for policy in cluster.all(TaintPolicy).values():
            for entry in policy.status.workloads:
                key = subject_key(entry.adapter_name, key_of(entry.namespace, entry.name))
                self.entries.setdefault(key, {})[policy.name] = entry

    def put(self, key: str, entries: dict[str, Recovery]) -> set[str]:
        """Replace a Workload's entries. Returns the policies whose status is now behind."""
        old = self.entries.pop(key, {})
        if entries:
            self.entries[key] = entries
        return {name for name in {*old, *entries} if old.get(name) != entries.get(name)}

    def of(self, policy: str) -> Iterator[Recovery]:
        return (self.entries[k][policy] for k in sorted(self.entries) if policy in self.entries[k])


async def save(runtime: Runtime, policy: TaintPolicy, journal: Journal) -> None:
    """Bring the policy's status up to date."""
    entries = list(journal.of(policy.name))
    dry = runtime.settings.dry_run or policy.spec.mode == "DryRun"
    reason, message = (
        ("DryRun", "Events and this status say what would be done")
        if dry
        else ("Enforced", "Workloads that match are recovered when they lose a member")
    )
    status = TaintPolicyStatus(
        drains=tuple(_drains(runtime.cluster, policy, entries)),
        workloads=tuple(_bounded(entries)),
    )
    await write_policy_status(runtime, policy, status, Ready=(True, reason, message))


def _bounded(entries: list[Recovery]) -> Iterator[Recovery]:
    nodes, noticed = _NODES, _NOTICED
    # A lost count of evictions could let a loop begin again, so those go first.
    for entry in islice(sorted(entries, key=lambda entry: not entry.evictions), _WORKLOADS):
        kept = replace(entry, nodes=entry.nodes[:nodes], noticed=entry.noticed[:noticed])
        nodes, noticed = nodes - len(kept.nodes), noticed - len(kept.noticed)
        yield kept


def _drains(cluster: Cluster, policy: TaintPolicy, entries: list[Recovery]) -> Iterator[Drain]:
    with_devices = DeviceTaints(cluster).nodes_with(set(policy.spec.drain_taints))
    for key in policy.spec.drain_taints:
        names = {*cluster.indexed(Node, ("taint", key)), *with_devices[key]}
        if nodes := [cluster.nodes[name] for name in names if name in cluster.nodes]:
            yield _progress(cluster, policy, key, nodes, TaintRules(frozenset(), {key}), entries)
    for key in policy.spec.drain_conditions:
        if nodes := list(cluster.indexed(Node, ("condition", key)).values()):
            rules = TaintRules(frozenset(), conditions={key})
            yield _progress(cluster, policy, key, nodes, rules, entries)


def _progress(
    cluster: Cluster,
    policy: TaintPolicy,
    key: str,
    nodes: list[Node],
    rules: TaintRules,
    entries: list[Recovery],
) -> Drain:
    devices = DeviceTaints(cluster)
    covered: dict[str, set[str]] = {}
    remaining: list[str] = []

    def must_leave(node: Node, pod: Pod) -> bool:
        faults = devices.faults(devices_held(cluster, pod), rules)
        return bool(draining(node, pod, rules)) or any(f.taint.key == key for f in faults)

    for node in nodes:
        for pod in cluster.pods_on(node.name).values():
            if (workload := workload_of(cluster, pod)) and must_leave(node, pod):
                if workload.uid not in covered:
                    covered[workload.uid] = _covered(cluster, policy, pod)
                if pod.key in covered[workload.uid]:
                    remaining.append(workload.uid)
    workloads = set(remaining)
    waiting = next((entry for entry in entries if entry.uid in workloads and entry.message), None)
    if waiting:
        message = f"{key_of(waiting.namespace, waiting.name)}: {waiting.message}"
    else:
        message = "pods are stopping" if remaining else "no Workload is left on these nodes"
    return Drain(
        taint=key,
        nodes=len(nodes),
        workloads_remaining=len(workloads),
        pods_remaining=len(remaining),
        message=message,
    )


def _covered(cluster: Cluster, policy: TaintPolicy, pod: Pod) -> set[str]:
    """The keys of the pods of this pod's gang, if the policy applies to that gang."""
    workload = workload_of(cluster, pod)
    assert workload is not None
    gang = gang_from(cluster, workload)
    winner = policy_for(cluster, gang, "Enforce" if policy.spec.mode == "Enforce" else None)
    if winner is None or winner.name != policy.name:
        return set()
    return {each.key for each in (*gang.pods_to_evict, *(p for s in gang.sets for p in s.former))}
