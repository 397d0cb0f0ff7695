"""The pin that ties a member to its node, and stand-ins for members yet to be created.

A pin is a `metadata.name` field requirement, added last to every term of the pod's required node
affinity. A gated pod may be narrowed that way, whatever affinity it has already.
"""

from msgspec.structs import replace

from makeway.model import keys
from makeway.model.pod import Pod
from makeway.model.selectors import NodeSelector, NodeSelectorTerm, Requirement

_NAME = "metadata.name"


def pinned_affinity(pod: Pod, node: str) -> NodeSelector:
    """The pod's required node affinity, narrowed to one node."""
    pin = Requirement(key=_NAME, operator="In", values=(node,))
    terms = _terms(pod) or (NodeSelectorTerm(),)
    return NodeSelector(
        node_selector_terms=tuple(replace(t, match_fields=(*t.match_fields, pin)) for t in terms)
    )


def own_affinity(pod: Pod) -> NodeSelector | None:
    """The pod's required node affinity, without its pin."""
    if not (keys.ADMITTED_BY in pod.annotations and _pin(pod)):
        return pod.needs.node_affinity
    terms = (replace(t, match_fields=t.match_fields[:-1]) for t in _terms(pod))
    own = tuple(term for term in terms if term.match_fields or term.match_expressions)
    return NodeSelector(node_selector_terms=own) if own else None


def node_of(pod: Pod) -> str:
    """The node that an ungated member is bound or pinned to."""
    return pod.node or _pin(pod)


def stand_in(model: Pod, name: str, *, same_volumes: bool) -> Pod:
    """A waiting pod like `model`, as its controller would create it.

    Without `same_volumes` it has none: a sibling's claims may be that sibling's alone.
    """
    needs = replace(model.needs, node_affinity=own_affinity(model))
    volumes = tuple(volume for volume in needs.volumes if same_volumes and not volume.ephemeral)
    return replace(
        model,
        key=f"{model.namespace}/{name}",
        name=name,
        uid="",
        resource_version="",
        annotations={},
        needs=replace(needs, volumes=volumes),
        node="",
        gates=(),
        started=None,
        gone_by=None,
        phase="Pending",
        ready=False,
        unschedulable_since=None,
        nominated_node="",
        disruption="",
        claim_statuses=(),
        extended_claim="",
    )


def _terms(pod: Pod) -> tuple[NodeSelectorTerm, ...]:
    affinity = pod.needs.node_affinity
    return affinity.node_selector_terms if affinity else ()


def _pin(pod: Pod) -> str:
    terms = _terms(pod)
    last = terms[0].match_fields[-1] if terms and terms[0].match_fields else None
    return last.values[0] if last and last.operator == "In" and last.values else ""
