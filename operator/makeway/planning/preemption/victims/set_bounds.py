"""Lower bounds on what it costs to lift given obstacles, which let a search stop early."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from makeway.planning.pdb import Budgets
from makeway.planning.preemption.victims.candidates import PricedJob, VictimGroup
from makeway.planning.preemption.victims.cost import Selection
from makeway.planning.preemption.victims.ranking import EVICTION

Price = tuple[int, int]
"""A price now, and how much it grows each second at least."""

Option = tuple[int, int, int, int, int]
"""A way to help lift an obstacle: its priority; the price, growth and amount of each of its pods;
and how many pods it has."""

Cover = tuple[int, list[Option]]
"""How much an obstacle needs freed, and the options, sorted."""

_FOREVER = 2**32  # seconds
_MOST_BRANCHES = 8


def option_of(group: VictimGroup, freeable: int, selection: Selection) -> Option:
    size = len(group.pods)
    return group.priority, selection.least_price(group) // size, 0, -(-freeable // size), size


def job_option(priority: int, freeable: int, job: PricedJob, selection: Selection) -> Option:
    """All the pods of a Job that the eviction of any one of them fails."""
    return priority, selection.price_of_failing(job) + EVICTION, 0, freeable, 1


def options_by_job(by_group: Mapping[VictimGroup, int], selection: Selection) -> list[Option]:
    """Sorted, and with one option for the pods of a Job if each of them would fail it."""
    fatal: dict[PricedJob, list[VictimGroup]] = defaultdict(list)
    others = []
    for group in by_group:
        first = group.members[0]
        alone = len(group.members) == 1 and not first.surplus
        if alone and first.job and 0 <= selection.failures_left(first.job) < first.failures:
            fatal[first.job].append(group)
        else:
            others.append(group)
    for job in {member.job for group in others for member in group.members if member.job}:
        others += fatal.pop(job, ())  # or else some pod's price would count twice
    options = [option_of(group, by_group[group], selection) for group in others]
    for job, groups in fatal.items():
        priority, freeable = min([g.priority for g in groups]), sum([by_group[g] for g in groups])
        options.append(job_option(priority, freeable, job, selection))
    return sorted(options)


def lower_bound(top: int, covers: Sequence[Cover]) -> tuple[int, int, int] | None:
    """The top priority, from `top` up, and the Price of meeting every cover. None if no set can."""
    for need, options in covers:
        for priority, _, _, freeable, size in options:
            need -= freeable * size
            if need <= 0:
                top = max(top, priority)
                break
        else:
            return None
    # A set with a higher top priority costs more whatever else it has, so leave those out.
    return top, *max(
        _cheapest(need, sorted([option[1:] for option in options if option[0] <= top]))
        for need, options in covers
    )


def joint_price(
    needs: Sequence[int], pods: Sequence[tuple[int, Sequence[int]]], depth: int = 2
) -> int:
    """A lower bound on the price of meeting all needs, from each pod's price and what it frees.

    `lower_bound` takes each need alone, and so misses that the pods that are cheapest for one may
    do nothing for another. This tries each pod for the need that the fewest pods help with, for the
    first `depth` victims.
    """
    unmet = [index for index, need in enumerate(needs) if need > 0]
    branches = min(([pod for pod in pods if pod[1][index] > 0] for index in unmet), key=len)
    if len(branches) > _MOST_BRANCHES:
        return 0
    others, best = list(pods), None
    for pod in sorted(branches):
        price, freed = pod
        if best is not None and price >= best:
            break
        others.remove(pod)  # for the later branches too: this one has all the sets with it
        left = [need - amount for need, amount in zip(needs, freed, strict=True)]
        covers = [
            (need, [(0, each, 0, frees[index], 1) for each, frees in others if frees[index] > 0])
            for index, need in enumerate(left)
            if need > 0
        ]
        rest = lower_bound(0, covers) if covers else (0, 0, 0)
        if rest is None:
            break  # the later branches have fewer pods still
        if best is not None and price + rest[1] >= best:
            continue
        together = joint_price(left, others, depth - 1) if depth > 1 and len(covers) > 1 else 0
        price += max(rest[1], together)
        best = price if best is None else min(best, price)
    return best or 0


def below_both(a: Price, b: Price) -> Price:
    """A price that stays at or below both as time passes. It is `a` itself if that does."""
    if a[0] <= b[0] and a[0] + a[1] * _FOREVER <= b[0] + b[1] * _FOREVER:
        return a
    return min(a[0], b[0]), min(a[1], b[1])


def _cheapest(need: int, options: list[tuple[int, int, int, int]]) -> Price:
    """A set has either the fewest pods that can meet the need, all of them large, or more."""
    pods, least_useful, left = 0, 0, need
    for freeable, size in sorted([option[2:] for option in options], reverse=True):
        enough = -(-left // freeable)
        if enough <= size:
            # With no more pods than this, one that gives less cannot be made up for.
            pods, least_useful = pods + enough, left - (enough - 1) * freeable
            break
        pods, left = pods + size, left - freeable * size
    smallest = min([option[3] for option in options])
    if smallest > pods:
        pods, least_useful = smallest, 0

    fewest = _first(pods, [o for o in options if o[2] >= least_useful and o[3] <= pods])
    more = _first(pods + 1, options)
    if fewest and (more is None or below_both(fewest, more) is fewest):
        return fewest
    # As if any part of a pod could go, for that part of its price.
    in_parts = (
        _least_sum(need, sorted([(price // n, n * size) for price, _, n, size in options])),
        _least_sum(need, sorted([(growth // n, n * size) for _, growth, n, size in options])),
    )
    return max(in_parts, below_both(fewest or more, more)) if more else in_parts


def _first(pods: int, options: list[tuple[int, int, int, int]]) -> Price | None:
    """The least price of that many pods, from options that are sorted by price."""
    if sum([option[3] for option in options]) < pods:
        return None
    prices = [(price, size) for price, _, _, size in options]
    growths = sorted([(growth, size) for _, growth, _, size in options])
    return _least_sum(pods, prices), _least_sum(pods, growths)


def _least_sum(count: int, values: list[tuple[int, int]]) -> int:
    """The sum of the first `count`, from sorted values that each say how often they occur."""
    total = 0
    for value, times in values:
        if times >= count:
            return total + value * count
        total, count = total + value * times, count - times
    return total


def least_job_failure(need: int, by_group: Mapping[VictimGroup, int], selection: Selection) -> int:
    """A lower bound on the price of lifting one obstacle, if one more Job must fail for it."""
    by_job: dict[PricedJob, list[int]] = defaultdict(list)
    jobs: set[PricedJob] = set()
    short = need
    for group, freeable in by_group.items():
        at_risk = [
            (member.job, member.failures)
            for member in group.members
            if member.job and member.failures and selection.failures_left(member.job) >= 0
        ]
        jobs.update(job for job, _ in at_risk)
        if not at_risk:
            short -= freeable
        elif at_risk[0][1] <= selection.failures_left(at_risk[0][0]):
            by_job[at_risk[0][0]].append(freeable)
    for job, amounts in by_job.items():
        short -= sum(sorted(amounts, reverse=True)[: selection.failures_left(job)])
    if short <= 0 or not jobs:
        return 0
    evictions = -(-need // max(by_group.values()))
    return min(map(selection.price_of_failing, jobs)) + evictions * EVICTION


def least_violations(
    need: int, by_group: Mapping[VictimGroup, int], selection: Selection, budgets: Budgets
) -> float:
    """A lower bound on the violations that lifting one obstacle adds: infinite if it cannot be."""
    charged: dict[str, list[tuple[int, bool]]] = defaultdict(list)
    for group, freeable in by_group.items():
        if group.charges:
            key = group.charges[0][0]
            charged[key].append((freeable, any(breakable for _, breakable in group.charges)))
        else:
            need -= freeable
    beyond: list[int] = []
    for key, options in charged.items():
        spent, firm = selection.spent.get(key, (0, 0))
        left = max(0, budgets.allowed(key) - spent)
        options.sort(reverse=True)
        need -= sum(freeable for freeable, _ in options[:left])
        if spent > firm or any(breakable for _, breakable in options):
            beyond.extend(freeable for freeable, _ in options[left:])
    violations = 0
    for freeable in sorted(beyond, reverse=True):
        if need <= 0:
            break
        need, violations = need - freeable, violations + 1
    return violations if need <= 0 else math.inf
