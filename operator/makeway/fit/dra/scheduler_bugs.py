"""Where a released scheduler departs from the API's rules, and so may not do as they predict.

Its search goes through devices in order, and these bugs make the outcome depend on that order:

- Up to 1.36, a partition that fails a taint or a constraint keeps its counters for the attempt.
- In 1.36, a match on a list attribute stays narrowed by a device that the search has given back.
- In 1.36, a device whose shares consume no capacity pays for its counters again with each claim.
- Up to 1.36, `distinctAttribute` remembers only the last device of each request.
- Up to 1.35, one request may take one shared device several times, and `All` in a later
  alternative goes on as the first alternative after one device.
- Up to 1.35, the counters of a device that is held in shares count as free.
- 1.34 also checks the capacity of a request's nth device against the nth device of its slice,
  tells attribute values apart by their address, and charges counters for each share of a device.

Where one of them could matter, that search is played through with the bugs left in.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from makeway.fit.dra.available import AvailableDevices
from makeway.fit.dra.backtracking import Candidates
from makeway.fit.dra.matching import Candidate, share_cost
from makeway.fit.dra.pools import CounterId, Offer, Values
from makeway.fit.dra.requests import MAX_DEVICES, PendingClaims, Rule, Want
from makeway.fit.obstacle import StepLimit

FIXED_IN = 37
"""The first release that has none of these bugs."""
_MAX_VISITS = 20_000


class _Unknown(Exception):
    """The replay is too long, or the scheduler would crash."""


def disagreeing_release(
    pending: PendingClaims,
    candidates: Candidates,
    available: AvailableDevices,
    fits: bool,
    minor: int,
    steps: StepLimit,
) -> str:
    """A release, from 1.`minor` on, whose verdict would not be `fits`. Empty if there is none."""
    if minor >= FIXED_IN or not (may_refuse_more if fits else may_allow_more)(pending, candidates):
        return ""
    if _compares_lists(candidates):
        minor = max(minor, 36)  # no older release has them
    orders = [candidates]
    if len({id(c.offer.siblings) for listed in candidates.values() for c in listed}) > 1:
        orders.append({want: _by_last_slice(listed) for want, listed in candidates.items()})
    for release in range(max(minor, 34), FIXED_IN):
        for order in orders:
            replay = _Replay(pending, order, available, release, _MAX_VISITS // (1 if fits else 10))
            try:
                verdict = replay.meet(0)
            except (_Unknown, RecursionError):
                verdict = False
            steps.spend(1 + replay.visits // 4)
            if verdict != fits:
                return f"1.{release}"
    return ""


def _by_last_slice(listed: Sequence[Candidate]) -> list[Candidate]:
    """The order of slices is arbitrary before 1.36. That of a slice's devices is not."""
    slices: dict[int, list[Candidate]] = {}
    for candidate in listed:
        slices.setdefault(id(candidate.offer.siblings), []).append(candidate)
    return [candidate for members in reversed(slices.values()) for candidate in members]


def may_refuse_more(pending: PendingClaims, candidates: Candidates) -> bool:
    """Whether a bug could keep the scheduler from an allocation that the rules allow."""
    return (
        _has_later_all(pending)
        or _compares_lists(candidates)
        or any(
            want.criteria.capacity
            or candidate.offer.beside_shared
            or (candidate.offer.counters and (want.rules or candidate.tainted))
            for want, listed in candidates.items()
            for candidate in listed
        )
    )


def may_allow_more(pending: PendingClaims, candidates: Candidates) -> bool:
    """Whether a bug could let the scheduler make an allocation that the rules forbid."""
    return (
        _has_later_all(pending)
        or any(rule.distinct for want in pending.wants for rule in want.rules)
        or any(
            (candidate.offer.shared and want.count != 1)
            or (candidate.offer.counters and candidate.offer.beside_shared)
            for want, listed in candidates.items()
            for candidate in listed
        )
    )


def _compares_lists(candidates: Candidates) -> bool:
    return any(
        len(candidate.offer.attribute(rule.attribute)) > 1
        for want, listed in candidates.items()
        for rule in want.rules
        for candidate in listed
    )


def _has_later_all(pending: PendingClaims) -> bool:
    return any(want.count is None for request in pending.requests for want in request.wants[1:])


class _Replay:
    def __init__(
        self,
        pending: PendingClaims,
        candidates: Candidates,
        available: AvailableDevices,
        release: int,
        limit: int,
    ) -> None:
        self.requests = pending.requests
        self.available = available
        self.release = release
        self.limit = limit
        self.visits = 0
        self.candidates = {
            want: listed if want.count else [c for c in listed if available.has_capacity(c)]
            for want, listed in candidates.items()
        }
        self.marked: set[tuple[Offer, int]] = set()
        self.shares: Counter[tuple[Offer, str]] = Counter()
        self.sharing: Counter[Offer] = Counter()
        self.sizes: Counter[int] = Counter()
        self.chosen: dict[Rule, list[Offer]] = {r: [] for w in pending.wants for r in w.rules}
        self.last: dict[Rule, dict[int, Offer]] = {rule: {} for rule in self.chosen}
        """Upstream remembers one device a request for a distinctAttribute."""
        self.common: dict[Rule, Values] = {}
        self.claims = range(len(pending.entries))
        self.spent: Counter[tuple[str, str, CounterId]] = Counter()
        for offer in available.uses if release < 36 else ():
            if offer.shared and not available.excluders(offer):  # shares did not count as use yet
                self.charge(offer, -1)

    def meet(self, index: int) -> bool:
        if index == len(self.requests):
            return True
        return any(self.pick(index, want, 0, 0) for want in self.requests[index].wants)

    def pick(self, index: int, want: Want, nth: int, start: int) -> bool:
        request, listed = self.requests[index], self.candidates[want]
        count = want.count or len(listed)
        if nth >= count:
            return count > 0 and self.meet(index + 1)
        if self.sizes[request.claim] + count - nth > MAX_DEVICES:
            return False
        following = request.wants[0] if want.count is None and self.release < 36 else want
        for position in range(start, len(listed)) if want.count else [nth]:
            candidate = listed[position]
            paid = self.take(index, want, candidate, nth)
            if paid is not None:
                if self.pick(index, following, nth + 1, position + 1 if self.release >= 36 else 0):
                    return True
                self.undo(index, want, candidate, paid)
        return False

    def take(self, index: int, want: Want, candidate: Candidate, nth: int) -> bool | None:
        """Whether counters were charged. None if the device was not taken."""
        self.visits += 1
        if self.visits > self.limit:
            raise _Unknown
        offer, claim = candidate.offer, self.requests[index].claim
        if self.in_use(offer, claim, want.admin):
            return None
        # For `All`, the check of the wrong device is the only one that 1.34 makes here.
        if (want.count or self.release > 34) and not self.has_room(offer, want):
            return None
        uses = self.available.uses.get(offer, ())
        held = any(use.share for use in uses) if self.release == 36 else bool(uses)
        in_use = offer.shared and (held or self.sharing[offer] > 0)
        pays = bool(offer.counters) and (self.release == 34 or not in_use)
        if pays:
            if not self.has_counters(offer):
                return None
            self.charge(offer, 1)
        if candidate.tainted or not all(self.obeys(rule, offer) for rule in want.rules):
            return None
        for rule in want.rules:
            self.chosen[rule].append(offer)
            self.last[rule][index] = offer
        if not offer.shared:
            self.marked.add((offer, claim))
        # Only capacity in the request or the slice shows that the feature with this bug is on.
        if self.release == 34 and (want.criteria.capacity or offer.beside_shared):
            if nth >= len(offer.siblings):
                raise _Unknown
            if not self.has_room(offer.siblings[nth], want):
                return None
        self.count(claim, candidate, 1)
        return pays

    def undo(self, index: int, want: Want, candidate: Candidate, paid: bool) -> None:
        offer, claim = candidate.offer, self.requests[index].claim
        for rule in want.rules:
            self.chosen[rule].pop()
            self.last[rule].pop(index, None)
        self.marked.discard((offer, claim))
        self.count(claim, candidate, -1)
        if paid and not offer.shared:
            self.charge(offer, -1)

    def count(self, claim: int, candidate: Candidate, times: int) -> None:
        self.sizes[claim] += times
        self.sharing[candidate.offer] += times
        for name, amount in candidate.cost.items():
            self.shares[candidate.offer, name] += times * amount

    def charge(self, offer: Offer, times: int) -> None:
        for counter, amount in offer.counters.items():
            self.spent[offer.driver, offer.pool, counter] += times * amount

    def in_use(self, offer: Offer, claim: int, admin: bool) -> bool:
        claims: Iterable[int] = [claim] if admin else self.claims
        held = not admin and bool(self.available.excluders(offer))
        return held or any((offer, each) in self.marked for each in claims)

    def has_room(self, offer: Offer, want: Want) -> bool:
        cost = share_cost(offer, want.criteria, self.release)
        return cost is not None and all(
            amount + self.shares[offer, name] <= self.available.capacity_left(offer)[name]
            for name, amount in cost.items()
        )

    def has_counters(self, offer: Offer) -> bool:
        left = self.available.counters_left(offer)
        return not self.available.is_overdrawn(offer) and all(
            amount + self.spent[offer.driver, offer.pool, counter] <= left[counter]
            for counter, amount in offer.counters.items()
        )

    def obeys(self, rule: Rule, offer: Offer) -> bool:
        value, chosen = offer.attribute(rule.attribute), self.chosen[rule]
        if not rule.distinct:
            if common := value & self.common[rule] if chosen else value:
                self.common[rule] = common
            return bool(common)
        if not (value and chosen):
            return bool(value)
        others = self.last[rule].values()
        if self.release == 34:
            return offer not in others
        return all(value.isdisjoint(other.attribute(rule.attribute)) for other in others)
