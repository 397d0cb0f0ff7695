"""Which nodes a gang has lost, and under which TaintPolicy."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Set

import msgspec

from makeway.model.cluster import Cluster
from makeway.model.gangs import Gang, GangSet, Place
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.policies import Mode, TaintPolicy
from makeway.model.selectors import Taint, Toleration, tolerated
from makeway.model.settings import Settings

DELETED = "deleted"
NOT_READY = "not ready"

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
_NOT_READY_KEYS = frozenset({"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"})


class Terms(msgspec.Struct, frozen=True):
    """The taint keys that count for less, and for more, than Kubernetes makes of them."""

    ignored: Set[str]
    draining: Set[str] = frozenset()


class Loss(msgspec.Struct, frozen=True):
    place: Place
    """With the member that is there, or else with the pod that is to come."""
    cause: str
    """Completes "the node is ..."."""
    occupied: bool = False
    drain: bool = False
    """Whether the member could run on, and goes only because of `drainTaints`."""


def terms_of(policy: TaintPolicy | None, settings: Settings) -> Terms:
    hold = frozenset({settings.hold_taint_key})
    if policy is None:
        return Terms(hold)
    return Terms(hold.union(policy.spec.ignore_taints), frozenset(policy.spec.drain_taints) - hold)


def policy_for(cluster: Cluster, gang: Gang, mode: Mode | None) -> TaintPolicy | None:
    """The winner among the policies of that mode, or of any, that all the gang's pods match."""
    pods = (*gang.members, *gang.strays) or [pod for s in gang.sets for pod in s.former]
    labels = cluster.namespace_labels(gang.source.namespace)
    matching = (
        policy
        for policy in cluster.all(TaintPolicy).values()
        if mode in (None, policy.spec.mode)
        and pods
        and all(policy.spec.match.matches(pod, labels) for pod in pods)
    )
    return min(matching, key=lambda policy: (-policy.spec.precedence, policy.name), default=None)


def tolerated_for(taints: Iterable[Taint], pod: Pod) -> float:
    """Seconds until the taint eviction controller deletes the pod from a node with these taints."""
    return min((_patience(taint, pod.needs.tolerations) for taint in taints), default=math.inf)


def trouble(node: Node | None, pod: Pod | None, terms: Terms) -> str:
    """Why no such pod should start on the node. Empty if one may."""
    if node is None:
        return DELETED
    if not node.ready and terms.ignored.isdisjoint(_NOT_READY_KEYS):
        return NOT_READY
    tolerations = pod.needs.tolerations if pod else ()
    for taint in (_CORDON, *node.taints) if node.cordoned else node.taints:
        repels = taint.blocks and not tolerated(taint, tolerations)
        if taint.key not in terms.ignored and (repels or _patience(taint, tolerations) < math.inf):
            return "cordoned" if taint.key == _CORDON.key else _tainted(taint)
    return ""


def draining(node: Node, pod: Pod, terms: Terms) -> Taint | None:
    """The taint that asks the pod to leave."""
    for taint in (*node.taints, _CORDON) if node.cordoned else node.taints:
        wanted = taint.key in terms.draining and taint.effect == "NoSchedule"
        if wanted and not tolerated(taint, pod.needs.tolerations):
            return taint
    return None


def deadlines(
    cluster: Cluster, gang: Gang, terms: Terms, known: Mapping[str, float], now: float
) -> dict[str, float]:
    """When NoExecute taints will have outlasted each member's tolerations, by the member's UID.

    Like the taint eviction controller, this counts from first sight, and keeps a running timer
    (`known`) as it is, unless an untolerated taint arrives.
    """
    found = {}
    for pod in gang.members:
        node = cluster.nodes.get(pod.node)
        if node and node.taints:
            seconds = tolerated_for((t for t in node.taints if t.key not in terms.ignored), pod)
            if seconds < math.inf:
                found[pod.uid] = known.get(pod.uid, now + seconds) if seconds > 0 else now
    return found


def losses(
    cluster: Cluster,
    occupied: Iterable[Place],
    vacant: Iterable[Place],
    terms: Terms,
    outlasted: Set[str],
) -> list[Loss]:
    """The places that are lost. `outlasted` has the UIDs of members whose deadline has passed."""
    found = [
        Loss(place, cause)
        for place in vacant
        if (cause := trouble(cluster.nodes.get(place.node), place.pod, terms))
    ]
    for place in occupied:
        pod, node = place.pod, cluster.nodes.get(place.node)
        assert pod is not None
        cause = trouble(node, pod, terms)
        if not cause:
            continue
        stranded = pod.unschedulable_since is not None
        unstarted = cause == NOT_READY and bool(pod.node) and pod.phase == "Pending"
        if node is None or stranded or unstarted or pod.uid in outlasted:
            found.append(Loss(place, cause, occupied=True))
        elif pod.node and (taint := draining(node, pod, terms)):
            found.append(Loss(place, _tainted(taint), occupied=True, drain=True))
    return sorted(found, key=lambda loss: loss.place.node)


def kueue_places(
    cluster: Cluster, gang: Gang, left: Iterable[str]
) -> tuple[list[Place], list[Place]]:
    """A Kueue gang's occupied places, and while it is short of members, those that it has left.

    Without a topology assignment nothing records where a member ran, so `left` has the nodes
    that members were seen to leave.
    """
    occupied: list[Place] = []
    vacant: list[Place] = []
    for pod_set in gang.sets:
        bound = [pod for pod in pod_set.members if pod.node]
        occupied += [Place(pod_set.name, pod.node, pod) for pod in bound]
        if len(bound) >= pod_set.count:
            continue
        unfilled = Counter(gang.assignment.get(pod_set.name, {}))
        unfilled.subtract(pod.node for pod in bound)
        nodes = {*left, *+unfilled, *(pod.node for pod in pod_set.former if _fell_out(pod, gang))}
        nodes = nodes or _likely_left(cluster, gang, pod_set)
        model = next(iter((*pod_set.members, *pod_set.former)), None)
        vacant += [Place(pod_set.name, node, model) for node in sorted(nodes)]
    return occupied, vacant


def _fell_out(pod: Pod, gang: Gang) -> bool:
    """Whether it stopped short during the current admission."""
    if not pod.node or (pod.phase == "Succeeded" and not pod.terminating):
        return False
    stopped = pod.created if pod.gone_by is None else pod.gone_by - pod.grace
    return stopped >= (gang.admitted_at or 0)


def _likely_left(cluster: Cluster, gang: Gang, pod_set: GangSet) -> set[str]:
    """For a member that went while the operator was down: the nodes that can have evicted it.

    This is a guess, so it is not made for a pod that is only on its way to a node, nor for one
    that may follow a member whose work is done.
    """
    started = min((pod.started for pod in pod_set.members if pod.started), default=math.inf)
    refused = (pod for pod in pod_set.members if pod.unschedulable_since is not None)
    replacement = next((pod for pod in refused if not pod.node and pod.created > started), None)
    if replacement is None or any(pod.phase == "Succeeded" for pod in pod_set.former):
        return set()
    needs = replacement.needs
    return {
        node.name
        for node in cluster.nodes.values()
        if tolerated_for((t for t in node.taints if _since(t, gang)), replacement) < math.inf
        and needs.node_selector.items() <= node.labels.items()
        and (needs.node_affinity is None or needs.node_affinity.matches(node.name, node.labels))
    }


def _since(taint: Taint, gang: Gang) -> bool:
    return taint.time_added is None or taint.time_added.timestamp() >= (gang.admitted_at or 0)


def _patience(taint: Taint, tolerations: Iterable[Toleration]) -> float:
    if taint.effect != "NoExecute":
        return math.inf
    # Kubernetes goes by the first toleration that matches, not by the most generous.
    toleration = next((t for t in tolerations if t.tolerates(taint)), None)
    if toleration is None:
        return 0
    return math.inf if toleration.toleration_seconds is None else toleration.toleration_seconds


def _tainted(taint: Taint) -> str:
    return f"tainted {taint.key}:{taint.effect}"
