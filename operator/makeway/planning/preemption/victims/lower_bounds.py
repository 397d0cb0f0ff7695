"""Per-node summaries from which a lower bound on a node's cost takes one bisection."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate

from makeway.fit.dra.device_count import headcount
from makeway.model.cluster import Cluster, NodeState
from makeway.model.pod import Pod
from makeway.planning.preemption.victims.candidates import Candidates, start_of
from makeway.planning.preemption.victims.cost import FREE

ANY_DEVICE = "any device"

Floor = tuple[int, int, int, int, int]
"""A lower bound on a Cost. A plain tuple, since the garbage collector soon stops visiting those."""

NEVER: Floor = (0, 2**80, 0, 0, 0)
"""The floor of an amount that all victims together do not free. No priority is above its top."""

Ladder = tuple[Sequence[int], tuple[Floor | None, ...]]
"""Rising amounts, and the floor of having up to each. One more floor stands for any larger amount:
NEVER, or None if the ladder has not been built that far."""


def build_ladder(victims: Iterable[tuple[Pod, int]], free: int, reach: int) -> Ladder:
    """From how much of one thing each victim frees, at least as far as the amount `reach`."""
    steps = sorted([(pod.priority, -start_of(pod), n) for pod, n in victims if n > 0])
    amounts: list[int] = [free]
    floors: list[Floor | None] = [FREE]
    first = 0
    while first < len(steps) and amounts[-1] < reach:
        # What lower priorities cannot free takes a victim of this one. With so many victims in
        # all, the largest free the most, and the cheapest cost the least.
        top, age, _ = steps[first]
        end = bisect_left(steps, (top + 1,))
        sizes = sorted([step[2] for step in steps[:end]], reverse=True)
        others = iter(steps[:first] + steps[first + 1 : end])
        priorities = top
        for pods, freed in enumerate(accumulate(sizes), 1):
            if pods > 1:
                priority, its_age, _ = next(others)
                priorities, age = priorities + priority, age + its_age
            if free + freed > amounts[-1]:
                amounts.append(free + freed)
                floors.append((0, top, pods, priorities, age))
        first = end
    return _packed(amounts), (*floors, None if first < len(steps) else NEVER)


def _packed(amounts: list[int]) -> Sequence[int]:
    """Side by side in memory: a pass over all nodes spends most of its time on cache misses."""
    try:
        return array("q", amounts)
    except OverflowError:
        return amounts


@lru_cache(256)
def _unclimbed(free: int) -> Ladder:
    """Shared between nodes, for the same reason."""
    return (free,), (FREE, None)


def floor_of(ladder: Ladder, amount: int) -> Floor | None:
    return ladder[1][bisect_left(ladder[0], amount)]


class Residents:
    """A node's pods that the policies offer as victims, to a preemptor of any priority."""

    __slots__ = ("_devices_held", "all_offered", "free", "free_devices", "ladders", "offered")

    def __init__(self, state: NodeState, candidates: Candidates) -> None:
        pods = [pod for pod in state.pods.values() if not pod.belongs_to_node]
        self.offered = [pod for pod in pods if candidates.withheld(pod) is None]
        self.all_offered = len(self.offered) == len(pods)
        """But for DaemonSet and static pods."""
        self.free = dict(state.free)
        self.ladders: dict[str, Ladder] = {}
        """Each is replaced whole, since plans on other threads may be reading it."""
        self.free_devices: int | None = None
        self._devices_held: dict[str, int] = {}

    def floor(self, resource: str, amount: int) -> Floor:
        """No victims that leave that much of the resource free cost less."""
        ladder = self.ladders.get(resource)
        if floor := ladder and floor_of(ladder, amount):
            return floor
        victims = (
            (pod, self._devices_held.get(pod.key, 0))
            if resource == ANY_DEVICE
            else (pod, pod.needs.requests.get(resource, 0))
            for pod in self.offered
        )
        free = self.free.get(resource, 0)
        ladder = _unclimbed(free) if amount <= free else build_ladder(victims, free, amount)
        self.ladders[resource] = ladder
        return floor_of(ladder, amount) or NEVER

    def count_devices(self, world: Cluster, state: NodeState) -> int:
        """Add the node's devices, of any kind, as the resource ANY_DEVICE. Returns those free."""
        if self.free_devices is None:
            free, self._devices_held = headcount(world, state)
            self.free[ANY_DEVICE] = free
            self.free_devices = free  # last: another thread takes it as the sign that all is there
        return self.free_devices
