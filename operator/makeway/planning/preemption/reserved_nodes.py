"""Nodes on which the room promised to others leaves too little, whoever else goes.

In a burst that is most held nodes. Telling so by arithmetic saves playing out their plans.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from makeway.fit.dra.device_count import device_total, fewest_devices
from makeway.fit.obstacle import Refused, StepLimit
from makeway.model.cluster import Cluster
from makeway.model.pod import Pod
from makeway.model.reservations import PodAssignment
from makeway.planning.preemption.reprieve import is_local
from makeway.planning.preemption.victims.lower_bounds import ANY_DEVICE


def fully_reserved(
    cluster: Cluster, pod: Pod, assignments: Sequence[PodAssignment], steps: StepLimit
) -> set[str]:
    """Empty if what happens on one node may matter to the pod on another."""
    if not assignments or any(assignment.pod.needs.anti_affinity for assignment in assignments):
        return set()
    if not is_local(cluster, [pod], steps):
        return set()
    counts: dict[Hashable, int] = {}

    def devices(of: Pod) -> int:
        # A named claim may be shared, and would then be counted twice.
        if not of.needs.claims or any(claim.resource_claim_name for claim in of.needs.claims):
            return 0
        alike = of.namespace, of.needs.claims
        if alike not in counts:
            try:
                counts[alike] = fewest_devices(cluster, of, steps)
            except Refused:
                counts[alike] = 0
        return counts[alike]

    wanted = {name: n for name, n in pod.needs.requests.items() if "/" not in name}
    if count := devices(pod):
        wanted[ANY_DEVICE] = count
    promised: dict[str, Counter[str]] = defaultdict(Counter)
    for assignment in assignments:
        actual = cluster.pods.get(assignment.pod.key)
        if assignment.node in cluster.states and not (actual and actual.node):
            promised[assignment.node].update(assignment.pod.needs.requests)
            if count and assignment.claims != ():
                promised[assignment.node][ANY_DEVICE] += devices(assignment.pod)

    def too_little(node: str, resource: str) -> bool:
        if resource == ANY_DEVICE:
            total = device_total(cluster, node)
        else:
            total = cluster.nodes[node].allocatable.get(resource, 0)
        return total - promised[node][resource] < wanted[resource] <= total

    return {node for node in promised if any(too_little(node, resource) for resource in wanted)}
