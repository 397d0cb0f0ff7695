"""Per-node summaries from which a lower bound on a node's cost takes one bisection."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, groupby

from makeway.fit.dra.device_count import headcount
from makeway.model.cluster import Cluster, NodeState
from makeway.model.pod import Pod
from makeway.planning.preemption.victims.candidates import Candidates, PricedJob
from makeway.planning.preemption.victims.cost import Selection
from makeway.planning.preemption.victims.ranking import EVICTION, FREE
from makeway.planning.preemption.victims.set_bounds import (
    Option,
    Price,
    below_both,
    job_option,
    joint_price,
    lower_bound,
)
from makeway.planning.preemption.victims.work_lost import has_remote_claim

ANY_DEVICE = "any device"

Bound = tuple[int, int, int, int]
"""A lower bound that outlasts its plan: the top priority, the Price, and when it was worked out.

A plain tuple, since the garbage collector soon stops visiting those."""

NO_VICTIMS: Bound = (FREE.top_priority, 0, 0, 0)
NEVER: Bound = (2**80, 0, 0, 0)
"""For an amount that all victims together do not free. No priority is above its top."""

BoundTable = tuple[Sequence[int], tuple[Bound | None, ...]]
"""Rising amounts, and the bound for having up to each. One more bound stands for any larger amount:
NEVER, or None if the table has not been built that far."""

_FRESH_SECONDS = 60


def cost_at(bound: Bound, now: int) -> tuple[int, int, int]:
    """The bound as a Cost. Work lost only grows, so it says nothing of an earlier time."""
    if bound is NO_VICTIMS:
        return FREE
    top, price, growth, since = bound
    return 0, top, price + growth * (now - since) if now >= since else 0


def is_stale(bound: Bound | None, now: int) -> bool:
    """A bound grows at the rate of the slowest pods, so it stays true but falls behind."""
    return bool(bound and bound[1] and not 0 <= now - bound[3] <= _FRESH_SECONDS)


def lasting_price(pod: Pod, candidates: Candidates) -> Price:
    """A price that holds for as long as the pod's node is unchanged."""
    if pod.needs.claims and has_remote_claim(candidates.snapshot.cluster, pod):
        return candidates.price_with(pod, pod.priority, work=0), 0
    return candidates.price(pod)


def build_table(
    victims: Iterable[tuple[Pod, int]],
    free: int,
    reach: int,
    candidates: Candidates,
    *,
    ahead: bool = False,
) -> BoundTable:
    """From how much of one thing each victim frees, at least as far as the amount `reach`.

    With `ahead`, up to twice as far, so that a slightly larger pod needs no new table.
    """
    enough = (reach - free) * (2 if ahead else 1)
    by_priority = sorted([victim for victim in victims if victim[1] > 0], key=_priority)
    amounts: list[int] = [free]
    bounds: list[Bound | None] = [NO_VICTIMS]
    options: list[tuple[int, int, int, int]] = []
    for top, level in groupby(by_priority, _priority):
        if amounts[-1] >= reach:
            break
        # What lower priorities cannot free takes a victim of this one.
        options += [(amount, *lasting_price(pod, candidates), top) for pod, amount in level]
        options.sort(reverse=True)
        for freed, price in _rows(options, top, amounts[-1] - free):
            if (bound := (top, *price, candidates.now)) == bounds[-1]:
                amounts[-1] = free + freed
            else:
                amounts.append(free + freed)
                bounds.append(bound)
            if freed >= enough:
                break
    complete = amounts[-1] - free == sum([amount for _, amount in by_priority])
    return _packed(amounts), (*bounds, NEVER if complete else None)


def _table_without_work(
    victims: Iterable[tuple[Pod, int]], free: int, reach: int, candidates: Candidates
) -> BoundTable:
    """Like `build_table`, as if no work were lost: looser, and several times as quick."""
    by_priority = sorted([victim for victim in victims if victim[1] > 0], key=_priority)
    amounts: list[int] = [free]
    bounds: list[Bound | None] = [NO_VICTIMS]
    sizes: list[int] = []
    prices: list[int] = []
    for top, level in groupby(by_priority, _priority):
        if amounts[-1] >= reach:
            break
        pods, added = zip(*level, strict=True)
        of_top, *others = sorted([candidates.price_with(pod, top, work=0) for pod in pods])
        sizes, prices = sorted([*sizes, *added], reverse=True), sorted(prices + others)
        sums = accumulate(prices, initial=of_top)
        for freed, price in zip(accumulate(sizes), sums, strict=True):
            if free + freed > amounts[-1]:
                amounts.append(free + freed)
                bounds.append((top, price, 0, 0))
        prices.append(of_top)
    return _packed(amounts), (*bounds, NEVER if len(sizes) == len(by_priority) else None)


def _options_with_jobs(
    victims: Sequence[tuple[Pod, int]], start: Selection, candidates: Candidates
) -> list[Option]:
    options: list[Option] = []
    by_job: dict[PricedJob | None, list[tuple[Pod, int, int]]] = defaultdict(list)
    for pod, amount in victims:
        job, failures = candidates.priced_job(pod)
        by_job[job].append((pod, amount, failures))
    for job, pods in by_job.items():
        left = start.failures_left(job) if job else 0
        if job and all(0 <= left < failures for _, _, failures in pods):
            options.append(job_option(0, sum([n for _, n, _ in pods]), job, start))
        else:
            options += [
                (0, EVICTION if left < 0 else candidates.price(pod)[0], 0, amount, 1)
                for pod, amount, _ in pods
            ]
    return sorted(options)


def _priority(victim: tuple[Pod, int]) -> int:
    return victim[0].priority


def _rows(
    options: list[tuple[int, int, int, int]], top: int, covered: int
) -> Iterator[tuple[int, Price]]:
    """Rising amounts above `covered`, each with the least price of freeing it.

    `options` has the amount, Price and priority of each pod, largest first. A set has either the
    fewest pods that can free an amount, none of them too small to be made up for, or more pods.
    """
    largest = [0, *accumulate([option[0] for option in options])]
    by_smallest = []
    for end, option in enumerate(options, 1):
        if largest[end] > covered and (end == len(options) or options[end][0] < option[0]):
            _, prices, growths, _ = zip(*options[:end], strict=True)
            of_top = min([price for _, price, _, priority in options[:end] if priority == top])
            sums = [0, *accumulate(sorted(prices))], [0, *accumulate(sorted(growths))]
            by_smallest.append((option[0], end, of_top, *sums))
    by_smallest.reverse()
    _, _, _, any_prices, any_growths = by_smallest[0]
    per_unit = None
    for pods in range(bisect_right(largest, covered), len(largest)):
        for smallest, count, of_top, price_sums, growth_sums in by_smallest:
            freed = largest[pods - 1] + smallest
            if count < pods or freed <= covered:
                continue
            least = fewest = max(price_sums[pods], price_sums[pods - 1] + of_top), growth_sums[pods]
            if pods < len(options):
                least = below_both(fewest, (any_prices[pods + 1], any_growths[pods + 1]))
            if least is not fewest:
                per_unit = per_unit or [min([o[i] // o[0] for o in options]) for i in (1, 2)]
                least = max(least, (per_unit[0] * (covered + 1), per_unit[1] * (covered + 1)))
            yield freed, least
            covered = freed


def _packed(amounts: list[int]) -> Sequence[int]:
    """Side by side in memory: a pass over all nodes spends most of its time on cache misses."""
    try:
        return array("q", amounts)
    except OverflowError:
        return amounts


@lru_cache(256)
def _only_free(free: int) -> BoundTable:
    """Shared between nodes, for the same reason."""
    return (free,), (NO_VICTIMS, None)


def bound_in(table: BoundTable, amount: int) -> Bound | None:
    return table[1][bisect_left(table[0], amount)]


def device_counts(world: Cluster, state: NodeState) -> tuple[int, Mapping[str, int]]:
    """`headcount`, worked out once for each state."""
    known = state.derived(_device_counts)
    if not known:
        known.append(headcount(world, state))
    return known[0]


def _device_counts(_: NodeState) -> list[tuple[int, Mapping[str, int]]]:
    return []


class NodeSummary:
    """A node's pods that the policies allow as victims, for a preemptor of any priority."""

    __slots__ = (
        "_devices_held",
        "_quick_tables",
        "all_eligible",
        "eligible",
        "free",
        "free_devices",
        "tables",
    )

    def __init__(self, state: NodeState, candidates: Candidates) -> None:
        pods = [pod for pod in state.pods.values() if not pod.belongs_to_node]
        self.eligible = [pod for pod in pods if candidates.withheld(pod) is None]
        self.all_eligible = len(self.eligible) == len(pods)
        """But for DaemonSet and static pods."""
        self.free = dict(state.free)
        self.tables: dict[str, BoundTable] = {}
        """Each is replaced whole, since plans on other threads may be reading it."""
        self._quick_tables: dict[str, BoundTable] = {}
        self.free_devices: int | None = None
        self._devices_held: Mapping[str, int] = {}

    def bound(
        self, resource: str, amount: int, candidates: Candidates, *, ahead: bool = True
    ) -> Bound:
        """No victims that leave that much of the resource free cost less."""
        table = self.tables.get(resource)
        if bound := table and bound_in(table, amount):
            return bound
        free = self.free.get(resource, 0)
        if amount <= free:
            table = _only_free(free)
        else:
            table = build_table(self._victims(resource), free, amount, candidates, ahead=ahead)
        self.tables[resource] = table
        return bound_in(table, amount) or NEVER

    def quick_bound(self, resource: str, amount: int, candidates: Candidates) -> Bound:
        """A looser `bound`. Most nodes that have changed are ruled out before their work counts."""
        free = self.free.get(resource, 0)
        if amount <= free:
            return self.bound(resource, amount, candidates)
        for table in self.tables.get(resource), self._quick_tables.get(resource):
            if bound := table and bound_in(table, amount):
                return bound
        table = _table_without_work(self._victims(resource), free, amount, candidates)
        self._quick_tables[resource] = table
        return bound_in(table, amount) or NEVER

    def joint_price(self, requests: Mapping[str, int], top: int, candidates: Candidates) -> int:
        """A bound for victims up to that priority, if several resources are short. Otherwise 0."""
        needs = {
            resource: need
            for resource, amount in requests.items()
            if (need := amount - self.free.get(resource, 0)) > 0
        }
        if len(needs) < 2:
            return 0
        pods = [pod for pod in self.eligible if pod.priority <= top]
        freed = zip(*[self._freed_by(pods, resource) for resource in needs], strict=True)
        prices = [candidates.price(pod)[0] for pod in pods]
        return joint_price(list(needs.values()), list(zip(prices, freed, strict=True)))

    def price_with_jobs(
        self, requests: Mapping[str, int], top: int, start: Selection, candidates: Candidates
    ) -> int | None:
        """The least price of victims up to that priority, with the Jobs that they would fail.

        None if they cannot make the room. It depends on other nodes, so it is never cached.
        """
        least = 0
        for resource, amount in requests.items():
            if (need := amount - self.free.get(resource, 0)) > 0:
                victims = [v for v in self._victims(resource) if v[0].priority <= top and v[1] > 0]
                found = lower_bound(0, [(need, _options_with_jobs(victims, start, candidates))])
                if found is None:
                    return None
                least = max(least, found[1])
        return least

    def _victims(self, resource: str) -> list[tuple[Pod, int]]:
        return list(zip(self.eligible, self._freed_by(self.eligible, resource), strict=True))

    def _freed_by(self, pods: Iterable[Pod], resource: str) -> list[int]:
        if resource == ANY_DEVICE:
            return [self._devices_held.get(pod.key, 0) for pod in pods]
        return [pod.needs.requests.get(resource, 0) for pod in pods]

    def drop_stale_tables(self, now: int) -> None:
        for resource, (_, bounds) in list(self.tables.items()):
            if is_stale(bounds[1], now):
                self.tables.pop(resource, None)

    def count_devices(self, world: Cluster, state: NodeState) -> int:
        """Add the node's devices, of any kind, as the resource ANY_DEVICE. Returns those free."""
        if self.free_devices is None:
            free, self._devices_held = device_counts(world, state)
            self.free[ANY_DEVICE] = free
            self.free_devices = free  # last: another thread takes it as the sign that all is there
        return self.free_devices
