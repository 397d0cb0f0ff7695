"""Turns "the devices do not suffice" into necessary conditions on which pods must go.

A pod's weight is the fraction of a condition that its going meets. Whichever evictions make
the allocation possible, their weights add up to at least one.
"""

import math
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cached_property

from makeway.fit.dra.allocated_state import DeviceUse
from makeway.fit.dra.available import AvailableDevices
from makeway.fit.dra.backtracking import Candidates, eligible, matched_groups
from makeway.fit.dra.matching import Candidate
from makeway.fit.dra.pools import Offer
from makeway.fit.dra.requests import PendingClaims, Want
from makeway.fit.obstacle import Obstacle, StepLimit
from makeway.model.reasons import Code, Reason

Weights = dict[str, float]

_SCALE = 720_720  # every number up to 16 divides it, so most weights come out exact


def obstacles(
    pending: PendingClaims,
    candidates: Candidates,
    available: AvailableDevices,
    gone: Set[str],
    steps: StepLimit,
) -> list[Obstacle]:
    """For claims that the available devices cannot meet."""
    weigher = _Weigher(available, gone, steps)
    found = []
    for request in pending.requests:
        options = [option for w in request.wants for option in weigher.options(w, candidates[w])]
        if all(missing > 0 for missing, _ in options):
            found.append(_obstacle(request.subject, _any_of(options)))
    if joint := _joint(pending, candidates, weigher):
        found.append(_obstacle(pending.subject, _any_of([joint])))
    # Counting shows no shortage: the free devices are in the wrong combination.
    distinct = [each for i, each in enumerate(found) if each not in found[:i]]
    return distinct or [_obstacle(pending.subject, weigher.everyone(candidates))]


def _joint(
    pending: PendingClaims, candidates: Candidates, weigher: "_Weigher"
) -> tuple[int, list[Weights]] | None:
    """The shortage of the requests that compete for exclusive devices, taken together."""
    wants = [
        want
        for want, *others in (request.wants for request in pending.requests)
        if want.count
        and not (others or want.admin or any(c.offer.shared for c in candidates[want]))
    ]
    if len(wants) < 2:
        return None
    union = {c.offer: c for want in wants for c in eligible(want, candidates[want])}
    option = weigher.shortage(sum(want.count or 0 for want in wants), union.values(), admin=False)
    return option if option[0] > 0 else None


def _any_of(options: Iterable[tuple[int, list[Weights]]]) -> Weights:
    """Each option is a number of devices to unblock, and the weights for each that could be."""
    best: Weights = {}
    for missing, blocked in options:
        if len(blocked) < missing:
            continue
        sums: Weights = {}
        for weights in blocked:
            for key, weight in weights.items():
                sums[key] = sums.get(key, 0) + weight / missing
        for key, weight in sums.items():
            best[key] = max(best.get(key, 0), weight)
    return best


def _obstacle(subject: str, weights: Weights) -> Obstacle:
    freeable = {
        key: math.ceil(min(weight, 1) * _SCALE - 1e-6) or 1 for key, weight in weights.items()
    }
    common = math.gcd(_SCALE, *freeable.values())
    freeable = {key: amount // common for key, amount in freeable.items()}
    return Obstacle(Reason(Code.DEVICES_BUSY, subject), _SCALE // common, freeable)


class _Weigher:
    def __init__(self, available: AvailableDevices, gone: Set[str], steps: StepLimit) -> None:
        self.available = available
        self.gone = gone
        self.steps = steps

    def options(
        self, want: Want, listed: Sequence[Candidate]
    ) -> Iterator[tuple[int, list[Weights]]]:
        """A shortage for each set of matching attribute values."""
        if want.count is None:
            needed = [c for c in listed if not want.skips_full or self.available.has_capacity(c)]
            yield self.shortage(max(len(needed), 1), needed or listed, want.admin)
            return
        for group in matched_groups(want, eligible(want, listed)):
            yield self.shortage(want.count, group, want.admin)

    def shortage(
        self, count: int, listed: Iterable[Candidate], admin: bool
    ) -> tuple[int, list[Weights]]:
        busy = []
        for candidate in listed:
            if self.available.allows(candidate, 0, admin):
                count -= 1
            else:
                busy.append(candidate)
        if count <= 0:
            return count, []
        self.steps.spend(sum([1 + len(c.offer.counters) // 2 for c in busy]))
        weighed = (self.unblock(candidate, admin) for candidate in busy)
        return count, [weights for weights in weighed if weights is not None]

    def pods(self, uses: Iterable[DeviceUse]) -> set[str] | None:
        """The pods that must go to end all these uses. None if one cannot be ended."""
        pods: set[str] = set()
        for use in uses:
            if use.pods is None:
                return None
            pods |= use.pods - self.gone
        return pods

    def unblock(self, candidate: Candidate, admin: bool) -> Weights | None:
        """The weights for making one device usable. None if no eviction does."""
        required = self.pods(() if admin else self.available.excluders(candidate.offer))
        if required is None:
            return None
        partial: Weights = {}
        for deficit, sources in self.deficits(candidate):
            freeable = [(amount, pods) for amount, pods in sources if amount and pods]
            spare = sum([amount for amount, _ in freeable]) - deficit
            if spare < 0:
                return None
            required.update(*[pods for amount, pods in freeable if amount > spare])
            if not required and not partial:
                for amount, pods in freeable:
                    for key in pods:
                        partial[key] = partial.get(key, 0) + min(amount / deficit, 1) / len(pods)
        if required:
            return dict.fromkeys(required, 1 / len(required))
        return partial or self.neighbours(candidate) or None

    def deficits(
        self, candidate: Candidate
    ) -> Iterator[tuple[int, list[tuple[int, set[str] | None]]]]:
        """Each capacity or counter that is short: by how much, and who gives back how much."""
        available, offer = self.available, candidate.offer
        for name, amount in candidate.cost.items():
            if (deficit := amount - available.capacity_left(offer)[name]) > 0:
                uses = available.uses.get(offer, ())
                yield deficit, [((h.share or {}).get(name, 0), self.pods([h])) for h in uses]
        if available.pays_counters(offer):
            left, drawing = (
                available.counters_left(offer),
                available.drawing[offer.driver, offer.pool],
            )
            for counter, amount in offer.counters.items():
                if (deficit := amount - left[counter]) > 0:
                    others = drawing.get(counter, ())
                    yield deficit, [(o.counters[counter], self.holders[o]) for o in others]

    @cached_property
    def holders(self) -> dict[Offer, set[str] | None]:
        return {offer: self.pods(uses) for offer, uses in self.available.uses.items()}

    def neighbours(self, candidate: Candidate) -> Weights:
        """Every pod whose going could change anything for this device."""
        available, offer = self.available, candidate.offer
        rivals = {offer}
        if offer.counters:
            drawing = available.drawing[offer.driver, offer.pool]
            for counter in drawing if available.is_overdrawn(offer) else offer.counters:
                rivals.update(drawing.get(counter, ()))
        uses = [use for rival in rivals for use in available.uses.get(rival, ())]
        weights: Weights = {}
        for use in uses:
            pods = self.pods([use]) or ()
            for key in pods:
                weights[key] = max(weights.get(key, 0), 1 / len(pods))
        return weights

    def everyone(self, candidates: Candidates) -> Weights:
        weights: Weights = {}
        listed = {c.offer: c for each in candidates.values() for c in each if not c.tainted}
        self.steps.spend(sum([1 + len(offer.counters) // 2 for offer in listed]))
        for candidate in listed.values():
            for key, weight in self.neighbours(candidate).items():
                weights[key] = max(weights.get(key, 0), weight)
        return weights
