"""A first look at every node: a lower bound on what room there costs, or why there is none.

The look is remembered on the node's state, so that equal pods, and later plans for the same pod,
pay only for the nodes that have changed.
"""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from makeway.fit.fitter import DEVICE_CODES, Fitter
from makeway.fit.obstacle import Effort, Exhausted
from makeway.model.cluster import Cluster, NodeState
from makeway.model.core import Namespace
from makeway.model.policies import PreemptionPolicy
from makeway.model.reasons import Code, Reason
from makeway.planning.candidates import Candidates, start_of
from makeway.planning.node_search import why_it_stays
from makeway.planning.ranking import Cost, Cover, lower_bound

_QUESTIONS_KEPT = 64
_LOOKS_PER_NODE = 16


class Look(NamedTuple):
    bound: Cost | None
    """None if no eviction can make room. `Cost()` if the pod fits as it is."""
    reasons: frozenset[Reason] = frozenset()
    devices_block: bool = False


FITS = Look(Cost())
UNDECIDED = Look(None, frozenset({Reason(Code.TOO_COMPLEX, "a place")}), devices_block=True)
_NOT_READY = Look(None, frozenset({Reason(Code.NODE_NOT_READY)}))

_questions: OrderedDict[Hashable, tuple[tuple[object, ...], object]] = OrderedDict()
_questions_lock = threading.Lock()


def survey(
    world: Cluster, nodes: Iterable[str], fitter: Fitter, candidates: Candidates, effort: Effort
) -> dict[str, Look]:
    """May raise Refused. One hard node gets only a share of the effort."""
    question = _question(world, fitter, candidates)
    share = max(effort.left // 8, 0)
    looks = {}
    for name in nodes:
        state = world.states[name]
        remembered = state.derived(_remembered_looks)
        look = remembered.get(question)
        if look is None:
            kept_back = max(effort.left - share, 0)
            effort.left = max(effort.left, 0) - kept_back
            look = _look(world, state, fitter, candidates)
            effort.left += kept_back
            if question is not None and look is not UNDECIDED:
                if len(remembered) >= _LOOKS_PER_NODE:
                    remembered.clear()
                remembered[question] = look
        looks[name] = look
    return looks


def _remembered_looks(_: NodeState) -> dict[object, Look]:
    return {}


def _question(world: Cluster, fitter: Fitter, candidates: Candidates) -> object | None:
    """A token that is the same for as long as an unchanged node would get the same look."""
    if fitter.context is None:
        return None
    grants = tuple(grant.policy for grant in candidates.grants)
    key = fitter.shape, candidates.priority, candidates.policies.mode, grants
    context = (*fitter.context, world.all(PreemptionPolicy), world.all(Namespace))
    with _questions_lock:
        known, token = _questions.pop(key, ((), None))
        if list(map(id, known)) != list(map(id, context)):
            token = object()
        _questions[key] = context, token
        if len(_questions) > _QUESTIONS_KEPT:
            _questions.popitem(last=False)
    return token


def _look(world: Cluster, state: NodeState, fitter: Fitter, candidates: Candidates) -> Look:
    if reason := fitter.excluded(state.node):
        return Look(None, frozenset({reason}))
    if not state.node.ready:
        return _NOT_READY
    try:
        obstacles = fitter.obstacles(state)
    except Exhausted:
        return UNDECIDED
    if not obstacles:
        return FITS
    covers: list[Cover] = []
    reasons: set[Reason] = set()
    for obstacle in obstacles:
        options, refusals = [], {}
        for key, relief in obstacle.relief.items():
            pod = world.pods[key]
            if refusal := candidates.barred(pod):
                refusals[key] = refusal
            elif relief > 0:
                options.append((pod.priority, -start_of(pod), relief, 1))
        if sum([option[2] for option in options]) < obstacle.need:
            reasons |= why_it_stays(obstacle, refusals)
        covers.append((obstacle.need, sorted(options)))
    devices_block = any(obstacle.reason.code in DEVICE_CODES for obstacle in obstacles)
    bound = None if reasons else lower_bound(Cost(), covers)
    return Look(bound, frozenset(reasons), devices_block)
