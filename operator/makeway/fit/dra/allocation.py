"""Writes the allocator's picks into claims, as the scheduler would."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from makeway.fit.dra.allocated_state import consumer_for
from makeway.fit.dra.backtracking import Pick
from makeway.fit.dra.pools import Offer
from makeway.fit.dra.requests import PendingClaims
from makeway.model.devices import (
    AllocatedDevice,
    AllocatedDevices,
    Allocation,
    ClaimStatus,
    ResourceClaim,
)
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.selectors import NodeSelector, NodeSelectorTerm, Requirement


def allocated(pending: PendingClaims, picks: Sequence[Pick], node: Node) -> Iterator[ResourceClaim]:
    for index, entry in enumerate(pending.entries):
        own = [pick for pick in picks if pick[0].claim == index]
        results = AllocatedDevices(tuple(_result(pick, entry.claim) for pick in own))
        reach = _node_selector([candidate.offer for _, _, candidate in own], node)
        yield replace(entry.claim, status=ClaimStatus(Allocation(results, reach)))


def reserved(claim: ResourceClaim, pod: Pod) -> ResourceClaim:
    consumer = consumer_for(pod)
    if consumer in claim.status.reserved_for:
        return claim
    consumers = (*claim.status.reserved_for, consumer)
    return replace(claim, status=replace(claim.status, reserved_for=consumers))


def _result(pick: Pick, claim: ResourceClaim) -> AllocatedDevice:
    _, want, candidate = pick
    offer = candidate.offer
    result = AllocatedDevice(want.name, offer.driver, offer.pool, offer.name, want.admin)
    if not offer.shared:
        return result
    consumed = {name: f"{amount}n" for name, amount in candidate.cost.items()}
    return replace(result, share_id=f"{claim.key}/{want.name}", consumed_capacity=consumed)


def _node_selector(offers: Sequence[Offer], node: Node) -> NodeSelector | None:
    if any(offer.reach.node_name or offer.device.binds_to_node for offer in offers):
        here = Requirement("metadata.name", "In", (node.name,))
        return NodeSelector((NodeSelectorTerm(match_fields=(here,)),))
    selectors = [offer.reach.node_selector for offer in offers if offer.reach.node_selector]
    terms = [term for selector in selectors for term in selector.node_selector_terms]
    if not terms:
        return None
    expressions = dict.fromkeys(each for term in terms for each in term.match_expressions)
    fields = dict.fromkeys(each for term in terms for each in term.match_fields)
    return NodeSelector((NodeSelectorTerm(tuple(expressions), tuple(fields)),))
