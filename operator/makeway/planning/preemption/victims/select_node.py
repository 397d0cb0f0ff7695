"""The best node for one pod, and the cheapest victims there."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from makeway.fit.obstacle import Exhausted, StepLimit
from makeway.model.reasons import Code, Reason
from makeway.planning.preemption.victims.branch_and_bound import NodeSearch
from makeway.planning.preemption.victims.candidates import Candidates, VictimGroup
from makeway.planning.preemption.victims.cost import Selection
from makeway.planning.preemption.victims.node_pruning import UNDECIDED, Survey

_SETTLE_STEPS = 20_000
_ORDER = {code: position for position, code in enumerate(Code)}


@dataclass
class Choice:
    node: str = ""
    selection: Selection | None = None
    cut_short: bool = False
    reasons: Counter[Reason] = field(default_factory=Counter)
    """On how many of the nodes that were searched each reason holds."""


def choose_victims(
    survey: Survey,
    candidates: Candidates,
    steps: StepLimit,
    *,
    start: Selection | None = None,
    acceptable: Callable[[VictimGroup], bool] = lambda _: True,
) -> Choice:
    """Search the nodes in the order of their bounds, until no other can do better.

    Of equally good nodes, the one with the first name is chosen.
    """
    start, choice, world = start or Selection(), Choice(), survey.world
    promising = survey.promising()
    with_jobs: set[str] = set()
    while promising and not (choice.cut_short and steps.left <= 0):
        bound, name = heapq.heappop(promising)
        best = choice.selection and (choice.selection.cost, choice.node)
        if best and (bound, name) > best:
            break
        if name not in survey.bounds:
            continue
        if bound < survey.bounds[name]:
            heapq.heappush(promising, (survey.bounds[name], name))
            continue
        if best and candidates.met_job_at_risk and name not in with_jobs:
            with_jobs.add(name)
            top = bound[1]
            price = survey.price_with_jobs(name, top, start)
            raised = (0, top + 1, 0) if price is None else (0, top, price)
            heapq.heappush(promising, (max(bound, raised), name))
            continue
        estimate = survey.estimates.get(name)
        # The pods of a Job that `start` fails cost less than the prices that `tighten` adds up.
        if estimate and not (start.spent and candidates.met_job_at_risk) and survey.tighten(name):
            heapq.heappush(promising, (max(bound, survey.bounds[name]), name))
            continue
        if estimate is None or estimate.rough:
            if survey.refine(name).bound:
                heapq.heappush(promising, (max(bound, survey.bounds[name]), name))
            continue
        ceiling = best[0]._replace(price=best[0].price + (name < best[1])) if best else None
        search = NodeSearch(world, world.states[name], survey.fitter, candidates, steps, acceptable)
        try:
            with steps.share(steps.left // 2):
                search.run(start, ceiling)
        except Exhausted:
            choice.cut_short = True
            _settle(search, start, steps)
        if search.best and (ceiling is None or search.best.cost < ceiling):
            choice.node, choice.selection = name, search.best
        choice.reasons.update(search.reasons)

    undecided = UNDECIDED in survey.estimates.values()
    if (choice.cut_short or undecided) and choice.selection and choice.selection.cost.violations:
        # A budget may be broken only if no plan does without, and that has not been shown.
        choice.selection = None
    if choice.selection is None and choice.cut_short:
        choice.reasons[Reason(Code.TOO_COMPLEX, "victims")] += 1
    choice.cut_short |= undecided
    return choice


def _settle(search: NodeSearch, start: Selection, steps: StepLimit) -> None:
    left, steps.left = steps.left, _SETTLE_STEPS
    found, search.best = search.best, None
    with suppress(Exhausted):
        search.settle(start, found)
    steps.left = left - (_SETTLE_STEPS - steps.left)


def tally(reasons: Iterable[tuple[Reason, int]]) -> tuple[Reason, ...]:
    """Reasons with their node counts: what protects victims first, then what is short."""
    protections = _ORDER[Code.PRIORITY]

    def weight(reason: Reason) -> tuple[bool, int, int, str, str]:
        position = _ORDER[reason.code]
        return position < protections, -position, -reason.nodes, reason.namespace, reason.subject

    counted = (replace(r, nodes=nodes) for r, nodes in reasons)
    return tuple(sorted(counted, key=weight))
