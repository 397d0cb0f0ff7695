"""The one writer of a policy's status, for all three kinds."""

from typing import TypeVar

from msgspec.structs import replace

from makeway.controllers.runtime import Runtime
from makeway.model.conditions import stamped, with_condition
from makeway.model.policies.common import PolicyStatus
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.policies.taint import TaintPolicy
from makeway.model.versions import version_warning

Policy = TypeVar("Policy", PreemptionPolicy, TaintPolicy, PlacementPolicy)
ConditionState = tuple[bool, str, str]
"""Whether a condition holds, its reason and its message."""
_VERSION_KNOWN = "KubernetesVersionKnown"


async def write_policy_status(
    runtime: Runtime, policy: Policy, status: PolicyStatus, **conditions: ConditionState
) -> bool:
    """Write the status with these conditions, by type, if that changes it. Returns whether."""
    merged = policy.status.conditions
    if warning := version_warning(runtime.cluster.server_version):
        conditions[_VERSION_KNOWN] = False, "NewerKubernetes", warning
    else:
        merged = tuple(each for each in merged if each.type != _VERSION_KNOWN)
    for type_, state in conditions.items():
        merged = with_condition(merged, type_, *state, policy.metadata.generation)
    status = replace(status, conditions=stamped(merged, runtime.clock.now()))
    if status == policy.status:
        return False
    await runtime.api.replace_status(policy, status)
    return True
