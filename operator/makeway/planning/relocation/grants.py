"""Which `relocate` rules let pods be moved for a preemptor."""

from collections.abc import Sequence

import msgspec

from makeway.model.cluster import Cluster
from makeway.model.pod import Pod
from makeway.model.policies.common import Mode
from makeway.model.policies.preemption import Relocate
from makeway.planning.policy import Policies


class MoveGrant(msgspec.Struct, frozen=True):
    """One policy's permission to move pods."""

    policy: str
    rule: Relocate
    mode: Mode


def move_grants(policies: Policies, cluster: Cluster, pods: Sequence[Pod]) -> list[MoveGrant]:
    """From the policies whose `relocate.for` matches every one of the pods."""
    labels = cluster.namespace_labels(pods[0].namespace)
    return [
        MoveGrant(policy.name, rule, policy.spec.mode)
        for policy in policies.in_force
        if (rule := policy.spec.relocate) and all(rule.for_.matches(p, labels) for p in pods)
    ]
