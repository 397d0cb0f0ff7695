"""Counting arguments that rule out a branch of the search, and devices that are interchangeable."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

from makeway.fit.dra.available import AvailableDevices
from makeway.fit.dra.matching import Candidate
from makeway.fit.dra.pools import Offer
from makeway.fit.dra.requests import Want


def family(offer: Offer) -> Hashable:
    """The counter set that a partition draws on first, such as its GPU. Else the device itself."""
    if not offer.counters:
        return offer
    return offer.driver, offer.pool, *next(iter(offer.counters))[:2]


def most_together(offers: Sequence[Offer], available: AvailableDevices) -> int:
    """An upper bound on how many of these devices the counters allow at once."""
    total = 0
    families: dict[Hashable, list[Offer]] = {}
    for offer in offers:
        if available.pays_counters(offer):
            families.setdefault(family(offer), []).append(offer)
        else:
            total += 1
    for members in families.values():
        left, most = available.counters_left(members[0]), len(members)
        for counter in members[0].counters:
            if least := min([member.counters.get(counter, 0) for member in members]):
                most = min(most, left[counter] // least)
        total += most
    return total


def counters_suffice(
    needs: Sequence[tuple[int, Sequence[Offer]]], available: AvailableDevices
) -> bool:
    """Whether counters of each name, summed over their sets, cover the cheapest choices."""
    wanted: Counter[str] = Counter()
    remaining: dict[Hashable, tuple[str, int]] = {}
    for count, offers in needs:
        if not offers or any(offer.shared or not offer.counters for offer in offers):
            continue
        least: Counter[str] | None = None
        for offer in offers:
            used: Counter[str] = Counter()
            left = available.counters_left(offer)
            for counter, amount in offer.counters.items():
                used[counter[2]] += amount
                remaining[offer.driver, offer.pool, counter] = counter[2], left[counter]
            least = used if least is None else least & used
        wanted.update({name: count * amount for name, amount in (least or {}).items()})
    for name, amount in remaining.values():
        wanted[name] -= amount
    return all(amount <= 0 for amount in wanted.values())


def assignable(needs: Sequence[tuple[int, Iterable[Hashable]]]) -> bool:
    """Whether each need can have that many of its things to itself: a bipartite matching."""
    owner: dict[Hashable, int] = {}

    def augment(need: int, visited: set[int]) -> bool:
        visited.add(need)
        for thing in needs[need][1]:
            if thing not in owner:
                owner[thing] = need
                return True
        for thing in needs[need][1]:
            if owner[thing] not in visited and augment(owner[thing], visited):
                owner[thing] = need
                return True
        return False

    return all(augment(i, set()) for i, (count, _) in enumerate(needs) for _ in range(count))


class Symmetry:
    """Finds devices that a solution could swap: equal ones, or twins in equal counter sets."""

    def __init__(
        self, candidates: Mapping[Want, Sequence[Candidate]], available: AvailableDevices
    ) -> None:
        self._available = available
        roles: dict[Offer, list[Hashable]] = {}
        for want, listed in candidates.items():
            for candidate in listed:
                values = tuple([candidate.offer.attribute(rule.attribute) for rule in want.rules])
                role = want, values, tuple(sorted(candidate.cost.items()))
                roles.setdefault(candidate.offer, []).append(role)
        self._families: dict[Hashable, list[Offer]] = {}
        tangled = set()
        for offer in roles:
            self._families.setdefault(family(offer), []).append(offer)
            sets = {(offer.driver, offer.pool, *counter[:2]) for counter in offer.counters}
            tangled |= sets if len(sets) > 1 else set()
        kinds: dict[Hashable, int] = {}
        self._places: dict[Offer, tuple[int, int]] = {}
        for key, members in self._families.items():
            make_up = key if key in tangled else tuple([self._static(m, roles[m]) for m in members])
            kind = kinds.setdefault(make_up, len(kinds))
            self._places.update({member: (kind, i) for i, member in enumerate(members)})

    def _static(self, offer: Offer, roles: list[Hashable]) -> Hashable:
        counters = tuple([(counter[2], amount) for counter, amount in offer.counters.items()])
        uses = offer in self._available.uses, bool(self._available.excluders(offer))
        return tuple(roles), offer.shared, uses, counters

    def signature(self, offer: Offer) -> Hashable:
        """Equal for devices that are interchangeable, given what has been taken so far."""
        available, state = self._available, []
        for member in self._families[family(offer)]:
            left = available.counters_left(member)
            capacity = sorted(available.capacity_left(member).items()) if member.shared else ()
            counters = tuple([left[counter] for counter in member.counters])
            state.append((tuple(available.taken.get(member, ())), tuple(capacity), counters))
        return self._places[offer], tuple(state)
