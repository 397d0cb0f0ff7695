"""What is left of the devices that reach one node, once some of their holders have gone."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TypeVar

from makeway.fit.dra.allocated_state import DeviceUse, DeviceUses
from makeway.fit.dra.cel import nanos
from makeway.fit.dra.matching import Candidate
from makeway.fit.dra.pools import CounterId, Offer, Pool, PoolId

Key = TypeVar("Key")


class AvailableDevices:
    """A search takes devices from it, and gives them back as it backtracks."""

    def __init__(
        self, pools: list[tuple[Pool, DeviceUses]], ended: Callable[[DeviceUse], bool]
    ) -> None:
        self.uses: dict[Offer, list[DeviceUse]] = {}
        """Those that have not ended."""
        self.counters: dict[PoolId, dict[CounterId, int]] = {}
        """What is left of each."""
        self.overdrawn: set[tuple[PoolId, str]] = set()
        """Slices or pools with a counter below zero: upstream then gives no partition of them."""
        self.taken: dict[Offer, list[int]] = {}
        """The claims for which the search has taken each device."""
        self._capacity: dict[Offer, dict[str, int]] = {}
        for pool, uses in pools:
            left = self.counters[pool.id] = dict(pool.counters)
            for name, all_uses in uses.items():
                offer = pool.by_name.get(name)
                if offer and (lasting := [use for use in all_uses if not ended(use)]):
                    self.uses[offer] = lasting
                    _subtract(left, offer.counters)
            self.overdrawn.update((pool.id, key[0]) for key, amount in left.items() if amount < 0)

    def counters_left(self, offer: Offer) -> dict[CounterId, int]:
        return self.counters[offer.driver, offer.pool]

    def capacity_left(self, offer: Offer) -> dict[str, int]:
        left = self._capacity.get(offer)
        if left is None:
            left = {name: nanos(amount.value) for name, amount in offer.device.capacity.items()}
            for use in self.uses.get(offer, ()):
                for name in left.keys() & (use.share or {}).keys():
                    left[name] -= (use.share or {})[name]
            self._capacity[offer] = left
        return left

    def excluders(self, offer: Offer) -> list[DeviceUse]:
        """The uses that keep everyone else off the device."""
        return [h for h in self.uses.get(offer, ()) if h.share is None or not offer.shared]

    def has_capacity(self, candidate: Candidate) -> bool:
        if not candidate.cost:
            return True
        left = self.capacity_left(candidate.offer)
        return all(amount <= left[name] for name, amount in candidate.cost.items())

    def pays_counters(self, offer: Offer) -> bool:
        """A shared device pays for its counters once."""
        in_use = offer.shared and (offer in self.uses or offer in self.taken)
        return bool(offer.counters) and not in_use

    def is_overdrawn(self, offer: Offer) -> bool:
        scope = next(iter(offer.counters))[0]
        return bool(self.overdrawn) and ((offer.driver, offer.pool), scope) in self.overdrawn

    def allows(self, candidate: Candidate, claim: int, admin: bool) -> bool:
        offer = candidate.offer
        if admin:
            if not offer.shared and claim in self.taken.get(offer, ()):
                return False
        elif offer.shared:
            if self.excluders(offer):
                return False
        elif offer in self.uses or offer in self.taken:
            return False
        if self.pays_counters(offer):
            left = self.counters_left(offer)
            for counter, amount in offer.counters.items():
                if amount > left[counter]:
                    return False
            if self.is_overdrawn(offer):
                return False
        return self.has_capacity(candidate)

    def take(self, candidate: Candidate, claim: int) -> None:
        offer = candidate.offer
        if self.pays_counters(offer):
            _subtract(self.counters_left(offer), offer.counters)
        if candidate.cost:
            _subtract(self.capacity_left(offer), candidate.cost)
        self.taken.setdefault(offer, []).append(claim)

    def give_back(self, candidate: Candidate) -> None:
        offer = candidate.offer
        self.taken[offer].pop()
        if not self.taken[offer]:
            del self.taken[offer]
        if candidate.cost:
            _subtract(self.capacity_left(offer), candidate.cost, -1)
        if self.pays_counters(offer):
            _subtract(self.counters_left(offer), offer.counters, -1)

    @cached_property
    def drawing(self) -> dict[PoolId, dict[CounterId, list[Offer]]]:
        """By pool and counter, the held devices that consume it."""
        index: dict[PoolId, dict[CounterId, list[Offer]]] = {pool: {} for pool in self.counters}
        for offer in self.uses:
            by_counter = index[offer.driver, offer.pool]
            for counter in offer.counters:
                by_counter.setdefault(counter, []).append(offer)
        return index


def _subtract(left: dict[Key, int], amounts: Mapping[Key, int], times: int = 1) -> None:
    for key, amount in amounts.items():
        left[key] -= times * amount
