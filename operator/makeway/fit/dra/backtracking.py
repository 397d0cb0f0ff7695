"""The allocator: backtracks over all of a pod's requests until each has its devices."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from makeway.fit.dra import bounds
from makeway.fit.dra.available import AvailableDevices
from makeway.fit.dra.matching import Candidate
from makeway.fit.dra.pools import Values
from makeway.fit.dra.requests import MAX_DEVICES, PendingClaims, Request, Rule, Want
from makeway.fit.obstacle import Exhausted, StepLimit

Pick = tuple[Request, Want, Candidate]
Candidates = Mapping[Want, Sequence[Candidate]]

_MANY = 4


class Solution(NamedTuple):
    picks: list[Pick]
    detour: int
    """Roughly how many devices a search through every ordering would try before it got there."""


def solve(
    pending: PendingClaims, candidates: Candidates, available: AvailableDevices, steps: StepLimit
) -> Solution | None:
    """The first allocation found, if there is one. `available` is left as it was."""
    search = _Search(pending, candidates, available, steps)
    try:
        return Solution(list(search.picks), search.detour) if search.meet(0) else None
    except RecursionError:
        raise Exhausted from None
    finally:
        while search.picks:
            search.undo()


def eligible(want: Want, listed: Sequence[Candidate]) -> list[Candidate]:
    """Those that the request could ever take."""
    kept = [candidate for candidate in listed if not candidate.tainted]
    for rule in want.rules:
        kept = [c for c in kept if c.offer.attribute(rule.attribute)]
    return kept


def matched_groups(want: Want, listed: Sequence[Candidate]) -> Iterable[Sequence[Candidate]]:
    """The candidates, split by the values of the attributes that must match.

    Devices that match lie within one group. A device with a list is in a group for each item.
    """
    matched = [rule.attribute for rule in want.rules if not rule.distinct]
    if not matched:
        return [listed]
    rows = [tuple([candidate.offer.attribute(name) for name in matched]) for candidate in listed]
    lists = {i for row in rows for i, values in enumerate(row) if len(values) > 1}
    groups: dict[Hashable, list[Candidate]] = {}
    for candidate, row in zip(listed, rows, strict=True):
        if not lists:
            groups.setdefault(row, []).append(candidate)
            continue
        # Only one list splits them: the combinations of several could be millions.
        scalars = tuple([values for i, values in enumerate(row) if i not in lists])
        for item in sorted(row[min(lists)]):
            groups.setdefault((scalars, item), []).append(candidate)
    return groups.values()


class _Search:
    def __init__(
        self,
        pending: PendingClaims,
        candidates: Candidates,
        available: AvailableDevices,
        steps: StepLimit,
    ) -> None:
        self.requests = pending.requests
        self.available = available
        self.steps = steps
        self.picks: list[Pick] = []
        self.detour = 0
        self.sizes: Counter[int] = Counter()
        self.values: dict[Rule, list[Values]] = {
            rule: [] for want in pending.wants for rule in want.rules
        }
        """After each pick: the values that are used up (distinct), or common to all (match)."""
        self.counts: dict[Want, int] = {}
        self.candidates: dict[Want, Sequence[Candidate]] = {}
        for want, listed in candidates.items():
            if want.skips_full:
                listed = [candidate for candidate in listed if available.has_capacity(candidate)]
            self.counts[want] = want.count or max(len(listed), 1)
            self.candidates[want] = eligible(want, listed)

    @cached_property
    def symmetry(self) -> bounds.Symmetry:
        self.steps.spend(sum(map(len, self.candidates.values())))
        return bounds.Symmetry(self.candidates, self.available)

    def meet(self, index: int) -> bool:
        """Whether the requests from this one on can be met. If so, their picks stay."""
        if index == len(self.requests):
            return True
        if index + 1 < len(self.requests) and not self.promising(self.requests[index:]):
            return False
        request = self.requests[index]
        for want in request.wants:
            count = self.counts[want]
            if self.sizes[request.claim] + count <= MAX_DEVICES and self.pick(
                index, want, self.candidates[want], count
            ):
                return True
        return False

    def pick(self, index: int, want: Want, listed: Sequence[Candidate], missing: int) -> bool:
        if not missing:
            return self.meet(index + 1)
        request = self.requests[index]
        usable = self.usable(request, want, listed)
        if not self.enough(want, usable, missing):
            self.dead_end(want, usable, missing)
            return False
        failed: set[Hashable] = set()
        for position, candidate in enumerate(usable[: len(usable) - missing + 1]):
            if failed:
                self.steps.spend(2 if candidate.offer.counters else 1)
                if self.symmetry.signature(candidate.offer) in failed:
                    self.dead_end(want, usable, missing - 1, candidate)
                    continue
            self.take(request, want, candidate)
            if self.pick(index, want, usable[position + 1 :], missing - 1):
                return True
            self.undo()
            self.dead_end(want, usable, missing - 1, candidate)
            failed.add(self.symmetry.signature(candidate.offer))
        return False

    def dead_end(
        self, want: Want, usable: Sequence[Candidate], missing: int, first: Candidate | None = None
    ) -> None:
        """Count the orderings that upstream, which prunes nothing, goes through in vain here."""
        if missing < _MANY:
            return
        for group in matched_groups(want, usable):
            if first is None or any(first is member for member in group):
                size = len(group) - (first is not None)
                self.detour += math.perm(size, min(size, missing)) * len(self.candidates[want])

    def take(self, request: Request, want: Want, candidate: Candidate) -> None:
        self.picks.append((request, want, candidate))
        self.sizes[request.claim] += 1
        self.available.take(candidate, request.claim)
        for rule in want.rules:
            values, earlier = candidate.offer.attribute(rule.attribute), self.values[rule]
            if earlier:
                values = values | earlier[-1] if rule.distinct else values & earlier[-1]
            earlier.append(values)

    def undo(self) -> None:
        request, want, candidate = self.picks.pop()
        self.sizes[request.claim] -= 1
        self.available.give_back(candidate)
        for rule in want.rules:
            self.values[rule].pop()

    def usable(self, request: Request, want: Want, listed: Sequence[Candidate]) -> list[Candidate]:
        self.steps.spend(1 + len(listed) * (1 + len(want.rules)) // 8)
        for rule in want.rules:
            if chosen := self.values[rule]:
                name, apart = rule.attribute, chosen[-1].isdisjoint
                listed = [c for c in listed if apart(c.offer.attribute(name)) == rule.distinct]
        return [c for c in listed if self.available.allows(c, request.claim, want.admin)]

    def enough(self, want: Want, usable: Sequence[Candidate], missing: int) -> bool:
        if len(usable) < missing or missing == 1:
            return len(usable) >= missing
        groups = [[c.offer for c in group] for group in matched_groups(want, usable)]
        distinct = [rule.attribute for rule in want.rules if rule.distinct]
        return any(
            len(offers) >= missing
            and all(
                len({offer.attribute(name) for offer in offers}) >= missing for name in distinct
            )
            and bounds.most_together(offers, self.available) >= missing
            for offers in groups
        )

    def promising(self, requests: Sequence[Request]) -> bool:
        """False only if these requests cannot all be met."""
        needs: list[tuple[int, list[Candidate], list[Want]]] = []
        for request in requests:
            ways = {
                want: self.usable(request, want, self.candidates[want]) for want in request.wants
            }
            wants = [w for w, usable in ways.items() if self.enough(w, usable, self.counts[w])]
            if not wants:
                return False
            union = [candidate for want in wants for candidate in ways[want]]
            needs.append((min(self.counts[want] for want in wants), union, wants))
        self.steps.spend(sum(len(union) * (1 + count // 4) for count, union, _ in needs) // 2)
        offers = [(count, [c.offer for c in union]) for count, union, _ in needs]
        return bounds.counters_suffice(offers, self.available) and all(
            map(bounds.assignable, self.contests(needs))
        )

    def contests(
        self, needs: Sequence[tuple[int, list[Candidate], list[Want]]]
    ) -> Iterator[Sequence[tuple[int, Sequence[Hashable]]]]:
        """Things that no two requests can share: exclusive devices, and distinct values."""
        yield [
            (count, [c.offer for c in union])
            for count, union, wants in needs
            if not wants[0].admin and not any(c.offer.shared for c in union)
        ]
        for rule in self.values:
            if rule.distinct:
                yield [
                    (count, [c.offer.attribute(rule.attribute) for c in union])
                    for count, union, wants in needs
                    if all(rule in want.rules for want in wants)
                ]
