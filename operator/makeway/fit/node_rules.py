"""The filters that read only the node: cordon, taints, node selector and node affinity."""

from makeway.model.node import Node
from makeway.model.pod import Needs
from makeway.model.reasons import Code, Reason
from makeway.model.selectors import Taint, tolerated

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
_CORDONED = Reason(Code.CORDONED)
_NOT_SELECTED = Reason(Code.NODE_AFFINITY)


def selects(needs: Needs, node: Node) -> bool:
    """Whether the node satisfies both the node selector and the required node affinity."""
    if needs.node_selector and not needs.node_selector.items() <= node.labels.items():
        return False
    return needs.node_affinity is None or needs.node_affinity.matches(node.name, node.labels)


def untolerated(needs: Needs, node: Node, ignored: frozenset[str]) -> Taint | None:
    """The first taint that keeps the pod off, apart from those with an ignored key."""
    for taint in node.taints:
        if taint.blocks and taint.key not in ignored and not tolerated(taint, needs.tolerations):
            return taint
    return None


def node_objection(needs: Needs, node: Node, ignored: frozenset[str]) -> Reason | None:
    if node.cordoned and not tolerated(_CORDON, needs.tolerations):
        return _CORDONED
    if node.taints and (taint := untolerated(needs, node, ignored)):
        return Reason(Code.TAINT, taint.key)
    return None if selects(needs, node) else _NOT_SELECTED
