"""The best node for one pod, and the cheapest victims there."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Effort, Exhausted
from makeway.model.cluster import Cluster
from makeway.model.reasons import Code, Reason
from makeway.planning.candidates import Candidates, Unit
from makeway.planning.node_search import NodeSearch
from makeway.planning.ranking import Selection
from makeway.planning.survey import UNDECIDED, Look

_SETTLE_EFFORT = 20_000
_ORDER = {code: position for position, code in enumerate(Code)}


@dataclass
class Choice:
    node: str = ""
    selection: Selection | None = None
    cut_short: bool = False
    reasons: Counter[Reason] = field(default_factory=Counter)
    """If there is no selection: on how many nodes each reason holds."""


def choose_victims(
    world: Cluster,
    looks: Mapping[str, Look],
    fitter: Fitter,
    candidates: Candidates,
    effort: Effort,
    *,
    start: Selection | None = None,
    acceptable: Callable[[Unit], bool] = lambda _: True,
) -> Choice:
    """Search the nodes in the order of their bounds, until no other can do better."""
    start = start or Selection()
    choice = Choice(cut_short=UNDECIDED in looks.values())
    promising = [(look.bound, name) for name, look in looks.items() if look.bound is not None]
    heapq.heapify(promising)
    while promising:
        bound, name = heapq.heappop(promising)
        ceiling = choice.selection.cost if choice.selection else None
        if ceiling is not None and bound >= ceiling:
            break
        if effort.left <= 0 and choice.cut_short:
            break
        search = NodeSearch(world, world.states[name], fitter, candidates, effort, acceptable)
        kept_back = max(effort.left, 0) // 2  # so that one hard node does not hide the others
        effort.left -= kept_back
        try:
            search.run(start, ceiling)
        except Exhausted:
            choice.cut_short = True
            _settle(search, start, effort)
        effort.left += kept_back
        if search.best and (ceiling is None or search.best.cost < ceiling):
            choice.node, choice.selection = name, search.best
        choice.reasons.update(search.reasons)

    if choice.cut_short and choice.selection and choice.selection.cost.violations:
        # A budget may be broken only if no plan does without, and that has not been shown.
        choice.selection = None
    if choice.selection is None:
        for reasons, nodes in Counter(look.reasons for look in looks.values()).items():
            choice.reasons.update(dict.fromkeys(reasons, nodes))
        if choice.cut_short and UNDECIDED not in looks.values():
            choice.reasons[Reason(Code.TOO_COMPLEX, "victims")] += 1
    return choice


def _settle(search: NodeSearch, start: Selection, effort: Effort) -> None:
    effort.left = _SETTLE_EFFORT
    found, search.best = search.best, None
    with suppress(Exhausted):
        search.settle(start, found)
    effort.left -= _SETTLE_EFFORT


def tally(reasons: Iterable[tuple[Reason, int]]) -> tuple[Reason, ...]:
    """Reasons with their node counts: what protects victims first, then what is short."""
    protections = _ORDER[Code.PRIORITY]

    def weight(reason: Reason) -> tuple[bool, int, int, str, str]:
        position = _ORDER[reason.code]
        return position < protections, -position, -reason.nodes, reason.namespace, reason.subject

    counted = (Reason(r.code, r.subject, r.namespace, nodes) for r, nodes in reasons)
    return tuple(sorted(counted, key=weight))
