"""Edits to a fork of the cluster: as if a pod had gone, or had been bound."""

import msgspec

from makeway.fit.dra import DeviceFitter, release_claims
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.fit.volumes.attach_limits import detach_volumes
from makeway.fit.volumes.binding import bind_volumes
from makeway.model.cluster import Cluster
from makeway.model.devices import ResourceClaim
from makeway.model.pod import Pod
from makeway.model.podspec import PodClaim
from makeway.model.reservations import PodAssignment

_STEPS_PER_ASSIGNMENT = 10_000
"""One pod's pathological claim must not use up the steps of whoever plans around it."""


def vacate(world: Cluster, pod: Pod) -> None:
    """Remove the pod, with the devices and attachments that would be released after it."""
    present = world.pod(pod.key, pod.uid)
    release_claims(world, present or pod)
    if present:
        world.remove(Pod, pod.key)
        if present.occupies and present.needs.volumes:
            detach_volumes(world, present)


def assume(world: Cluster, assignment: PodAssignment, steps: StepLimit) -> None:
    """Put the pod on its node, with its claims allocated if they still can be.

    Does nothing if a pod of that key is bound already.
    """
    pod = assignment.pod
    present = world.pods.get(pod.key)
    if present and present.node:
        return
    claims = _allocate(world, assignment, steps) if assignment.claims is None else assignment.claims
    for claim in claims:
        world.put(_joined(world.get(ResourceClaim, claim.key), claim))
    if pod.needs.volumes and (node := world.nodes.get(assignment.node)):
        bind_volumes(world, pod, node)
    # Claims that are only predicted are named too, so that `vacate` finds them.
    unnamed = sorted({claim.name for claim in claims}.difference(pod.claim_names()))
    statuses = (*pod.claim_statuses, *(PodClaim(name="", resource_claim_name=n) for n in unnamed))
    world.put(
        msgspec.structs.replace(
            pod,
            node=assignment.node,
            gates=(),
            nominated_node="",
            unschedulable_since=None,
            claim_statuses=statuses,
        )
    )


def assume_allocated(world: Cluster, pod: Pod) -> None:
    """Allocate and reserve the claims of a pod that is bound already, if they still can be."""
    steps = StepLimit(_STEPS_PER_ASSIGNMENT)
    for claim in _allocate(world, PodAssignment(pod, pod.node), steps):
        world.put(_joined(world.get(ResourceClaim, claim.key), claim))


def _allocate(
    world: Cluster, assignment: PodAssignment, steps: StepLimit
) -> tuple[ResourceClaim, ...]:
    state, needs = world.states.get(assignment.node), assignment.pod.needs
    if state is None or not (needs.claims or needs.extended):
        return ()
    share = StepLimit(_STEPS_PER_ASSIGNMENT)
    try:
        fitter = DeviceFitter(world, assignment.pod, share)
        return (fitter.allocate(state) or ()) if fitter.needed else ()
    except (Refused, Exhausted):
        return ()
    finally:
        steps.left -= _STEPS_PER_ASSIGNMENT - max(share.left, 0)


def _joined(present: ResourceClaim | None, predicted: ResourceClaim) -> ResourceClaim:
    """A shared claim may have been allocated since the prediction: then the pod only joins it."""
    if present is None or present.status.allocation is None:
        return predicted
    consumers = tuple(dict.fromkeys((*present.status.reserved_for, *predicted.status.reserved_for)))
    status = msgspec.structs.replace(present.status, reserved_for=consumers)
    return msgspec.structs.replace(present, status=status)
