"""Whether a pod can be replaced first: whether a second copy of it may run for a while."""

from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.core import PodDisruptionBudget
from makeway.model.deployments import POD_TEMPLATE_HASH, Deployment
from makeway.model.meta import OwnerReference, key_of
from makeway.model.owners import OWNER_KINDS, Owner, ReplicaSet, Service
from makeway.model.pod import Pod
from makeway.model.volumes import PersistentVolumeClaim
from makeway.planning.relocation.quotas import full_quota
from makeway.planning.relocation.replacements import detached

_RENAMED = frozenset({POD_TEMPLATE_HASH, keys.MOVING})


def find_owner(cluster: Cluster, namespace: str, reference: OwnerReference | None) -> Owner | None:
    """That very controller, if it is of a kind that recreates pods, and is not being deleted."""
    kind = reference and OWNER_KINDS.get((reference.api_version, reference.kind))
    if not (reference and kind):
        return None
    owner = cluster.get(kind, key_of(namespace, reference.name))
    alive = owner and owner.uid == reference.uid and not owner.metadata.deletion_timestamp
    return owner if alive else None


def deployment_of(cluster: Cluster, owner: Owner | None) -> Deployment | None:
    reference = owner.metadata.controller if isinstance(owner, ReplicaSet) else None
    if not (owner and reference):
        return None
    found = cluster.get(Deployment, key_of(owner.namespace, reference.name))
    alive = found and found.uid == reference.uid and not found.metadata.deletion_timestamp
    return found if alive else None


def is_rolling_out(cluster: Cluster, deployment: Deployment) -> bool:
    return len(cluster.indexed(ReplicaSet, ("controller", deployment.uid))) > 1


def why_not_replaced_first(cluster: Cluster, pod: Pod) -> str:
    """Empty if it can be."""
    owner = find_owner(cluster, pod.namespace, pod.controller)
    deployment = deployment_of(cluster, owner)
    if not (isinstance(owner, ReplicaSet) and deployment):
        return "it does not belong to a Deployment"
    if deployment.spec.strategy.type != "RollingUpdate":
        return f"Deployment {deployment.name} has the strategy {deployment.spec.strategy.type}"
    if not deployment.surge:
        return f"Deployment {deployment.name} has maxSurge 0"
    if is_rolling_out(cluster, deployment) or not deployment.observed:
        return f"Deployment {deployment.name} is rolling out"
    if POD_TEMPLATE_HASH not in owner.selector.match_labels.keys() & pod.labels.keys():
        return f"ReplicaSet {owner.name} does not select on {POD_TEMPLATE_HASH}"
    return _tie_to_node(cluster, pod) or _selects_hash(cluster, pod) or full_quota(cluster, [pod])


def _tie_to_node(cluster: Cluster, pod: Pod) -> str:
    for claim in pod.needs.claims:
        if claim.resource_claim_name:
            return f"a second copy would share ResourceClaim {claim.resource_claim_name}"
    for volume in pod.needs.volumes:
        source = volume.persistent_volume_claim
        key = key_of(pod.namespace, source.claim_name) if source else ""
        found = cluster.get(PersistentVolumeClaim, key)
        modes = set(found.spec.access_modes if found else ())
        only_read = "ReadOnlyMany" in modes and (len(modes) == 1 or (source and source.read_only))
        if not (volume.ephemeral or "ReadWriteMany" in modes or only_read):
            return f"volume {volume.name} cannot be used on two nodes at once"
    return ""


def _selects_hash(cluster: Cluster, pod: Pod) -> str:
    """A detached pod would drop out of such a Service or budget."""
    for label in pod.labels.items():
        for service in cluster.indexed(Service, ("selects", pod.namespace, *label)).values():
            selector = service.spec.selector or {}
            if POD_TEMPLATE_HASH in selector and selector.items() <= pod.labels.items():
                return f"Service {service.name} selects on {POD_TEMPLATE_HASH}"
    budgets = cluster.in_namespace(PodDisruptionBudget, pod.namespace).values()
    changed = [
        budget.name
        for budget in budgets
        if (rule := budget.spec.selector)
        and (rule.match_expressions or not _RENAMED.isdisjoint(rule.match_labels))
        and rule.matches(pod.labels) != rule.matches(detached(pod).labels)
    ]
    return f"PodDisruptionBudget {min(changed)} selects on {POD_TEMPLATE_HASH}" if changed else ""
