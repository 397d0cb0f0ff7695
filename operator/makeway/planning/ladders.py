"""Per-node summaries from which a lower bound on a node's cost takes two bisections."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from makeway.fit.devices.headcount import headcount
from makeway.model.cluster import Cluster, NodeState
from makeway.model.pod import Pod
from makeway.planning.candidates import Candidates, start_of
from makeway.planning.ranking import Cost

ANY_DEVICE = "any device"


class Ladder:
    """Possible victims by rising priority, each with how much of one thing its going frees."""

    __slots__ = ("_rungs", "_steps", "_totals")

    def __init__(self, victims: Iterable[tuple[Pod, int]]) -> None:
        self._steps = sorted([(pod.priority, -start_of(pod), n) for pod, n in victims if n > 0])
        self._totals = list(accumulate([step[2] for step in self._steps]))
        self._rungs: dict[int, tuple[list[int], list[Cost]]] = {}

    def floor(self, need: int) -> Cost | None:
        """No victims that free that much cost less. None if all together free less."""
        index = bisect_left(self._totals, need)
        if index == len(self._steps):
            return None
        top = self._steps[index][0]
        freed, costs = self._rungs.get(top) or self._rung(top)
        return costs[bisect_left(freed, need)]

    def _rung(self, top: int) -> tuple[list[int], list[Cost]]:
        """For each number of victims, one of them at `top`: the most they free, the least cost."""
        steps = [step for step in self._steps if step[0] <= top]
        freed = list(accumulate(sorted([step[2] for step in steps], reverse=True)))
        steps.insert(0, steps.pop(bisect_left(steps, (top,))))
        costs, priorities, ages = [], 0, 0
        for pods, (priority, age, _) in enumerate(steps, 1):
            priorities, ages = priorities + priority, ages + age
            costs.append(Cost(0, top, pods, priorities, ages))
        self._rungs[top] = freed, costs
        return freed, costs


class Residents:
    """A node's pods that the policies offer as victims, to a preemptor of any priority."""

    __slots__ = ("all_offered", "free", "ladders", "offered")

    def __init__(self, state: NodeState, candidates: Candidates) -> None:
        pods = [pod for pod in state.pods.values() if not pod.belongs_to_node]
        self.offered = [pod for pod in pods if candidates.withheld(pod) is None]
        self.all_offered = len(self.offered) == len(pods)
        """But for DaemonSet and static pods."""
        self.free = dict(state.free)
        self.ladders: dict[str, Ladder] = {}

    def ladder(self, resource: str) -> Ladder:
        amounts = [(pod, pod.needs.requests.get(resource, 0)) for pod in self.offered]
        ladder = self.ladders[resource] = Ladder(amounts)
        return ladder

    def count_devices(self, world: Cluster, state: NodeState) -> None:
        """Add the node's devices, of whatever kind, as the resource ANY_DEVICE."""
        free, held = headcount(world, state)
        self.ladders[ANY_DEVICE] = Ladder([(p, held[p.key]) for p in self.offered if p.key in held])
        self.free[ANY_DEVICE] = free
