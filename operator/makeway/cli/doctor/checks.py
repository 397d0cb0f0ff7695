"""The checks of `makeway doctor` on the install, the policies, holds and gates."""

from collections.abc import Iterator

from makeway.cli.doctor.finding import Finding, failure, passed, warning
from makeway.cli.output import counted, some
from makeway.cli.snapshot.capture import View
from makeway.cli.status.overview import all_policies
from makeway.kube.client.preflight import reinstall
from makeway.model import keys
from makeway.model.devices import DeviceClass, ResourceClaim, ResourceSlice
from makeway.model.gangs.registry import workload_of
from makeway.model.kinds import KIND_OF
from makeway.model.meta import epoch, find_condition
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.policies.taint import TaintPolicy
from makeway.model.preemption import Preemption
from makeway.model.versions import version_warning
from makeway.model.workloads import Workload
from makeway.planning.policy_lint import Mistake, mistakes_in

_GATE_DELAY = 60
"""Seconds for which a placement gate may be on its way off."""
_LIST_SKEW = 10
"""A hold may have been listed this long before its Preemption was."""
_UNREADABLE_SHOWN = 5
_START_OR_CLEAN = "start the operator, which removes them, or run `makeway cleanup`"


def check_objects(view: View) -> Iterator[Finding]:
    for (stored, key), cause in sorted(view.cluster.unreadable.items(), key=str)[
        :_UNREADABLE_SHOWN
    ]:
        kind = KIND_OF[stored]
        report = failure if kind.group == keys.GROUP else warning
        yield report(
            "objects", f"{kind.name} {key} cannot be read: {cause}", "correct or delete it"
        )


def check_crds(view: View) -> Iterator[Finding]:
    if view.missing_crds:
        yield failure("crds", f"missing: {some(view.missing_crds)}", reinstall("crds"))
    else:
        yield passed("crds", "all are served")


def check_leader(view: View) -> Iterator[Finding]:
    namespace = view.settings.namespace
    if view.leader:
        yield passed("leader", f"{view.leader} holds the Lease")
    else:
        yield failure(
            "leader",
            f"no operator holds the Lease in namespace {namespace}",
            f"see `kubectl -n {namespace} get pods`, or name makeway's namespace with -n",
        )
    if view.leader and view.settings.dry_run:
        yield warning("leader", "it runs with --dry-run, so it evicts nothing")
    if view.cluster.paused:
        yield warning("leader", "makeway is paused", "makeway resume")


def check_version(view: View) -> Iterator[Finding]:
    server = view.cluster.server_version
    if message := version_warning(server):
        yield warning("version", message, "upgrade makeway")
    else:
        yield passed("version", f"Kubernetes {server.git_version or 'of an unknown version'}")


def check_dra(view: View) -> Iterator[Finding]:
    if KIND_OF[ResourceClaim] in view.absent:
        yield warning(
            "dra",
            "resource.k8s.io/v1 is not served, so nothing is preempted for DRA devices",
            "use Kubernetes 1.34 or later",
        )
        return
    classes, slices = view.cluster.all(DeviceClass), view.cluster.all(ResourceSlice)
    devices = sum(len(resource_slice.spec.devices) for resource_slice in slices.values())
    if not devices:
        yield warning("dra", "the API is served, but no driver publishes a device")
    elif not classes:
        yield warning("dra", "no DeviceClass exists, so no device can be claimed", "create one")
    else:
        yield passed(
            "dra", f"{counted(devices, 'device')} in {counted(len(slices), 'ResourceSlice')}"
        )


def check_policies(view: View) -> Iterator[Finding]:
    policies = list(all_policies(view.cluster))
    findings = [
        Finding(
            check="policies",
            result="fail" if mistake.grave else "warn",
            message=f"{type(policy).__name__} {policy.name}: {mistake.message}",
            remedy=mistake.remedy,
        )
        for policy in policies
        for mistake in (*mistakes_in(view.cluster, policy), *_reported(policy))
    ]
    if not policies:
        yield warning("policies", "there is none, so nothing is evicted", "see manifests/examples")
    elif not findings:
        enforced = sum(policy.spec.mode == "Enforce" for policy in policies)
        yield passed("policies", f"{enforced} enforced, {len(policies) - enforced} in dry run")
    yield from findings


def _reported(policy: PreemptionPolicy | TaintPolicy | PlacementPolicy) -> list[Mistake]:
    ready = find_condition(policy.status.conditions, "Ready")
    if (
        ready
        and ready.status == "False"
        and ready.observed_generation == policy.metadata.generation
    ):
        return [Mistake(f"it is not Ready: {ready.message}", grave=True)]
    return []


def check_holds(view: View) -> Iterator[Finding]:
    cluster, key = view.cluster, view.settings.hold_taint_key
    held = cluster.indexed(Node, ("taint", key))
    owned = {
        (node.name, node.hold)
        for record in cluster.all(Preemption).values()
        if record.open or (epoch(record.status.finished_at) or 0) > view.now - _LIST_SKEW
        for node in record.status.nodes
    }
    values = {(name, taint.value) for name, node in held.items() if (taint := node.taint(key))}
    if orphans := [name for name, _ in values - owned]:
        yield failure(
            "holds", f"no open Preemption owns the hold on {some(orphans)}", _START_OR_CLEAN
        )
    elif held and not view.leader:
        yield failure("holds", f"no operator is there to release {some(held)}", _START_OR_CLEAN)
    else:
        yield passed("holds", f"{len(held)} in place, each for a Preemption" if held else "none")


def check_gates(view: View) -> list[Finding]:
    gated = [pod for pod in view.cluster.indexed(Pod, "waiting").values() if pod.gates]
    stuck = [
        p.key
        for p in gated
        if keys.PLACEMENT_GATE in p.gates and view.now - p.created > _GATE_DELAY
    ]
    longest = _GATE_DELAY + (view.settings.max_hold if view.leader else 0)
    held = [p.key for p in gated if keys.HOLD_GATE in p.gates and view.now - p.created > longest]
    orphans = [
        pod.key
        for pod in gated
        if keys.WORKLOAD_GATE in pod.gates
        and not isinstance(workload_of(view.cluster, pod), Workload)
    ]
    findings = []
    if stuck:
        findings.append(
            failure("gates", f"the placement gate is stuck on {some(stuck)}", _START_OR_CLEAN)
        )
    if held:
        findings.append(
            failure("gates", f"the hold's gate is stuck on {some(held)}", _START_OR_CLEAN)
        )
    if orphans:
        findings.append(
            warning(
                "gates",
                f"gated for a Workload that does not exist: {some(orphans)}",
                f"create the Workload that their label {keys.WORKLOAD_LABEL} names",
            )
        )
    return findings or [passed("gates", "none is orphaned")]
