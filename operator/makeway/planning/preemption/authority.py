"""Whether the policies let a preemptor preempt, and in which mode."""

from collections import Counter
from collections.abc import Mapping

from makeway.model.cluster import Cluster
from makeway.model.policies.common import Mode
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Preemption
from makeway.model.reasons import Code, Reason
from makeway.model.settings import Settings
from makeway.planning.policy import Grant, Policies
from makeway.planning.preemption.plan import Decision, blocked
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.relocation.grants import move_grants


def first_mode(cluster: Cluster, settings: Settings, preemptor: Preemptor) -> Mode:
    """The mode in which the operator plans for it: DryRun unless an enforced policy applies."""
    policies = Policies(cluster)
    allowed = (
        not preemptor.pods
        or isinstance(permitted(policies, preemptor), list)
        or move_grants(policies, cluster, preemptor.pods)
    )
    return "Enforce" if allowed and not settings.dry_run else "DryRun"


def worth_a_dry_run(cluster: Cluster, preemptor: Preemptor, enforced: Decision) -> bool:
    """Whether the enforced policies cannot help it, and a DryRun policy might."""
    if not enforced.reasons or enforced.blocked_by(Code.LIMIT, Code.WRITE_REFUSED):
        return False
    policies, pods = Policies(cluster, "DryRun"), preemptor.pods
    modes = [grant.mode for grant in policies.grants(pods)]
    return "DryRun" in (*modes, *(grant.mode for grant in move_grants(policies, cluster, pods)))


def permitted(policies: Policies, preemptor: Preemptor) -> list[Grant] | Reason:
    """The grants under which the preemptor may preempt, now or after their delay."""
    grants = policies.grants(preemptor.pods)
    if not grants:
        return Reason(Code.NO_POLICY)
    never = [pod for pod in preemptor.pods if pod.never_preempts]
    grants = [grant for grant in grants if all(map(grant.takes_over, never))]
    return grants or Reason(Code.NEVER_PREEMPTS)


def unreadable_policy(cluster: Cluster) -> Reason | None:
    """A policy that cannot be read may protect the very pods that would be chosen."""
    names = sorted(key for kind, key in cluster.unreadable if kind is PreemptionPolicy)
    return Reason(Code.UNREADABLE, f"PreemptionPolicy {names[0]}") if names else None


def full_namespaces(
    cluster: Cluster, settings: Settings, opening: Mapping[str, str]
) -> set[str] | None:
    """The namespaces that may open no more Preemptions. None if no namespace may.

    `opening` has the namespace of each record that is still being created, by its name.
    """
    recorded = cluster.indexed(Preemption, "open").items()
    opened = {**opening, **{key: record.spec.preemptor.namespace for key, record in recorded}}
    if len(opened) >= settings.max_open_preemptions:
        return None
    counts = Counter(opened.values()).items()
    return {namespace for namespace, n in counts if n >= settings.max_open_per_namespace}


def limit_reached(full: set[str] | None, namespace: str) -> Decision | None:
    if full is None:
        return blocked(Reason(Code.LIMIT, "--max-open-preemptions"))
    return blocked(Reason(Code.LIMIT, "--max-open-per-namespace")) if namespace in full else None
