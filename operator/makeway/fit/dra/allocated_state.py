"""Who holds which device, and what the resourceclaim controller releases when pods go."""

from collections.abc import Iterable, Iterator, Mapping, Set

import msgspec
from msgspec.structs import replace

from makeway.fit.dra.cel import nanos
from makeway.fit.dra.pools import Pool, node_pools, roaming_pools
from makeway.model.cluster import Cluster, NodeState
from makeway.model.devices import ClaimStatus, Consumer, ResourceClaim
from makeway.model.meta import key_of
from makeway.model.pod import Pod

_ANSWER_LIMIT = 16


class DeviceUse(msgspec.Struct, frozen=True, gc=False):
    """One claim's use of one device."""

    share: Mapping[str, int] | None
    """The capacity that it consumes. None if it has the whole device."""
    pods: frozenset[str] | None
    """The pods that must all go to end it. None if no eviction does."""
    pod_group: str = ""
    """The key of a PodGroup that has reserved the claim."""

    def ends(self, gone: Set[str]) -> bool:
        return self.pods is not None and self.pods <= gone


DeviceUses = dict[str, list[DeviceUse]]
"""By the name of a device in one pool."""


def consumer_for(pod: Pod) -> Consumer:
    # The name comes from the key, because a stand-in for a pod has a key of its own.
    return Consumer("pods", pod.key.partition("/")[2], pod.uid)


def _live_pod(cluster: Cluster, claim: ResourceClaim, consumer: Consumer) -> Pod | None:
    """The consumer, unless the controller is about to drop its reservation."""
    pod = cluster.pod(key_of(claim.namespace, consumer.name), consumer.uid)
    return None if pod is None or not (pod.occupies or pod.waiting) else pod


def _is_permanent(cluster: Cluster, claim: ResourceClaim, consumer: Consumer) -> bool:
    """Whether no eviction ends the reservation. A pod that cannot be read has not gone."""
    if not consumer.is_pod:
        return True
    unreadable = cluster.unreadable
    return bool(unreadable) and (Pod, key_of(claim.namespace, consumer.name)) in unreadable


def live_consumers(cluster: Cluster, claim: ResourceClaim) -> tuple[Consumer, ...]:
    reserved = claim.status.reserved_for
    return tuple(
        [c for c in reserved if _is_permanent(cluster, claim, c) or _live_pod(cluster, claim, c)]
    )


def consumers_of(cluster: Cluster, claim: ResourceClaim) -> frozenset[str] | None:
    """The pods whose going clears the claim's allocation. None if no eviction does."""
    keys = []
    for consumer in claim.status.reserved_for:
        if _is_permanent(cluster, claim, consumer):
            return None
        if pod := _live_pod(cluster, claim, consumer):
            if not pod.node:  # the scheduler reserves first, and binds next
                return None
            keys.append(pod.key)
    return frozenset(keys) or None


def pool_claims(cluster: Cluster, pool: Pool) -> Iterable[ResourceClaim]:
    return cluster.indexed(ResourceClaim, ("pool", *pool.id)).values()


def uses_in(cluster: Cluster, pool: Pool, without: Set[str] = frozenset()) -> DeviceUses:
    """The use of a pool by all claims but those with the keys `without`."""
    uses: DeviceUses = {}
    for key, claim in cluster.indexed(ResourceClaim, ("pool", *pool.id)).items():
        if key not in without:
            _add_uses(uses, pool, claim, consumers_of(cluster, claim))
    return uses


def _add_uses(
    uses: DeviceUses, pool: Pool, claim: ResourceClaim, pods: frozenset[str] | None
) -> None:
    for result in claim.devices:
        if not result.admin_access and (result.driver, result.pool) == pool.id:
            share = None
            if result.share_id is not None:
                share = {key: nanos(n) for key, n in (result.consumed_capacity or {}).items()}
            group = "" if pods else _pod_group(claim)
            uses.setdefault(result.device, []).append(DeviceUse(share, pods, group))


def _pod_group(claim: ResourceClaim) -> str:
    groups = (each.name for each in claim.status.reserved_for if each.is_pod_group)
    return next((key_of(claim.namespace, name) for name in groups), "")


class NodeDeviceState:
    """What is known of the devices of one NodeState. It fills up as questions are asked."""

    __slots__ = ("answers", "loose", "pools", "roaming", "uses")

    def __init__(self, _: NodeState) -> None:
        self.pools: list[Pool] | None = None
        self.uses: list[DeviceUses] = []
        """For each of `pools`."""
        self.loose: list[ResourceClaim] = []
        """The claims on `pools` that are not simply reserved by pods of this node."""
        self.roaming: tuple[object, list[Pool]] = None, []
        self.answers: dict[bytes, object] = {}

    def remember(self, question: bytes, answer: object) -> None:
        if len(self.answers) >= _ANSWER_LIMIT:
            self.answers.clear()
        self.answers[question] = answer


def device_state_of(cluster: Cluster, state: NodeState) -> NodeDeviceState:
    own = state.derived(NodeDeviceState)
    if own.pools is None:
        if cluster.states.get(state.node.name) is not state:
            own = NodeDeviceState(state)  # it belongs to another view, whose claims may differ
        pools = node_pools(cluster, state.node.name)
        all_uses, loose = [], []
        for pool in pools:
            uses: DeviceUses = {}
            for claim in pool_claims(cluster, pool):
                if not (pods := _residents(claim, state)):
                    loose.append(claim)
                _add_uses(uses, pool, claim, pods or consumers_of(cluster, claim))
            all_uses.append(uses)
        own.uses, own.loose = all_uses, loose
        own.pools = pools  # last: another thread takes this as the sign that all is there
    return own


def _residents(claim: ResourceClaim, state: NodeState) -> frozenset[str] | None:
    """The claim's consumers, if all are pods of this node."""
    keys = []
    for consumer in claim.status.reserved_for:
        pod = state.pods.get(f"{claim.metadata.namespace}/{consumer.name}")
        if pod is None or pod.uid != consumer.uid or not consumer.is_pod:
            return None
        keys.append(pod.key)
    return frozenset(keys)


def _reserved(cluster: Cluster, pod: Pod) -> Iterator[ResourceClaim]:
    for _, claim in sorted(cluster.indexed(ResourceClaim, ("consumer", pod.key)).items()):
        if consumer_for(pod) in claim.status.reserved_for:
            yield claim


def has_reserved_claims(cluster: Cluster, pod: Pod) -> bool:
    """Whether each claim that the pod names lists it as a consumer."""
    claims = (cluster.get(ResourceClaim, key_of(pod.namespace, n)) for n in pod.claim_names())
    return all(claim and consumer_for(pod) in claim.status.reserved_for for claim in claims)


def release_claims(world: Cluster, pod: Pod) -> None:
    """Drop the pod's reservations, and clear each allocation that then has none."""
    for claim in _reserved(world, pod):
        others = tuple(
            consumer for consumer in live_consumers(world, claim) if consumer != consumer_for(pod)
        )
        status = replace(claim.status, reserved_for=others) if others else ClaimStatus()
        world.put(replace(claim, status=status))


def release_orphans(world: Cluster, nodes: Iterable[str] | None = None) -> bool:
    """Clear the allocations that are about to go with no eviction. Tells if there were any.

    With `nodes`, other nodes' own devices are left as they are.
    """
    if not world.all(ResourceClaim):
        return False
    suspects = [claim for pool in roaming_pools(world) for claim in pool_claims(world, pool)]
    states = world.states
    for state in states.values() if nodes is None else filter(None, map(states.get, nodes)):
        suspects += device_state_of(world, state).loose
    orphans = [
        claim
        for claim in suspects
        if (claim.status.reserved_for or claim.metadata.deletion_timestamp)
        and not live_consumers(world, claim)
    ]
    for claim in orphans:
        world.put(replace(claim, status=ClaimStatus()))
    return bool(orphans)


def unseen_consumers(cluster: Cluster, node_name: str) -> list[tuple[str, str]]:
    """The key and UID of each pod that reserves a device of the node, but is not in the view.

    Such a pod counts as gone. It may instead be new, with the pod watch behind the claim watch.
    """
    node = cluster.nodes.get(node_name)
    roaming = [pool for pool in roaming_pools(cluster) if node and pool.touches(node)]
    consumers = {
        (key_of(claim.namespace, consumer.name), consumer.uid)
        for pool in (*node_pools(cluster, node_name), *roaming)
        for claim in pool_claims(cluster, pool)
        for consumer in claim.status.reserved_for
        if consumer.is_pod
    }
    unseen = (each for each in consumers if cluster.pod(*each) is None)
    return sorted(each for each in unseen if (Pod, each[0]) not in cluster.unreadable)


def held_devices(cluster: Cluster, pod: Pod) -> list[str]:
    """As "driver/pool/device". Admin access holds none."""
    results = [result for claim in _reserved(cluster, pod) for result in claim.devices]
    return sorted({f"{r.driver}/{r.pool}/{r.device}" for r in results if not r.admin_access})


def claims_freed(cluster: Cluster, gone: Set[str], pod: Pod) -> list[ResourceClaim]:
    """The pod's claims whose allocation clears once the pods with the keys `gone` have gone."""
    return [
        claim
        for claim in _reserved(cluster, pod)
        if claim.status.allocation
        and all(
            consumer.is_pod and key_of(claim.namespace, consumer.name) in gone
            for consumer in live_consumers(cluster, claim)
        )
    ]


def devices_of(cluster: Cluster, node_name: str) -> list[tuple[str, str, str, list[ResourceClaim]]]:
    """Each device of a node, with the claims that hold it. For "", those tied to no one node."""
    devices = []
    roaming = roaming_pools(cluster)
    pools = [*node_pools(cluster, node_name), *roaming] if node_name else roaming
    for pool in {pool.id: pool for pool in pools}.values():
        offers = [offer for offer in pool.offers if offer.reach.node_name == node_name]
        claims: dict[str, dict[str, ResourceClaim]] = {}
        for claim in pool_claims(cluster, pool) if offers else ():
            for result in claim.devices:
                if (result.driver, result.pool) == pool.id and not result.admin_access:
                    claims.setdefault(result.device, {})[claim.key] = claim
        for offer in offers:
            holding = [claim for _, claim in sorted(claims.get(offer.name, {}).items())]
            devices.append((*pool.id, offer.name, holding))
    return devices
