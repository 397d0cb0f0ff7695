"""Why moves do not make room, and whether fragmentation is what blocks a preemptor."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, islice

from makeway.fit.dra import DeviceFitter
from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Obstacle, StepLimit
from makeway.model.cluster import Cluster, NodeState
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.planning.preemption.victims.lower_bounds import ANY_DEVICE
from makeway.planning.relocation.free_room import Amounts, adds_up, amounts_of, free_on, shortfalls
from makeway.planning.relocation.movable import MovablePod, MoveCandidates
from makeway.planning.relocation.targets import TargetSearch

_NODES_EXPLAINED = 3
_PODS_NAMED = 3
NO_TARGET = Reason(Code.NO_TARGET)


def total_amounts(world: Cluster, pods: Sequence[Pod], steps: StepLimit) -> Amounts:
    """What the pods need together. Devices that they may share count once."""
    total: Counter[str] = Counter()
    known: dict[int, Amounts] = {}
    for pod in pods:
        shares = id(pod.needs) in known and any(c.resource_claim_name for c in pod.needs.claims)
        if id(pod.needs) not in known:
            known[id(pod.needs)] = amounts_of(world, pod, steps)
        total.update(
            {r: n for r, n in known[id(pod.needs)].items() if r != ANY_DEVICE or not shares}
        )
    return total


def enough_where_admitted(
    world: Cluster, fitter: Fitter, amounts: Amounts, steps: StepLimit
) -> bool:
    """Whether the nodes that admit the pod have that much free in total, of devices that suit."""
    devices = DeviceFitter(world, fitter.pod, steps)

    def usable(state: NodeState, resource: str) -> int:
        free = free_on(world, state, resource)
        if free <= 0 or fitter.excluded(state.node) or not state.node.ready:
            return 0
        return free if resource != ANY_DEVICE or devices.by_headcount(state) else 0

    return all(
        adds_up((usable(state, resource) for state in world.states.values()), amount)
        for resource, amount in amounts.items()
        if amount
    )


def nearest_nodes(
    world: Cluster, fitter: Fitter, nodes: Collection[str], steps: StepLimit
) -> Iterator[str]:
    """Those that admit the pod, starting with the one that lacks least."""
    amounts, states = amounts_of(world, fitter.pod, steps), world.states
    admitting = (states[name].node for _, name in shortfalls(world, nodes, amounts))
    return (node.name for node in admitting if node.ready and not fitter.excluded(node))


def why_no_moves(
    world: Cluster,
    fitter: Fitter,
    nodes: Iterator[str],
    candidates: MoveCandidates,
    targets: TargetSearch,
    most: int,
) -> list[Reason]:
    """What stands in the way on the first few of these nodes that are not free already."""
    found = (fitter.obstacles(world.states[name]) for name in nodes)
    clearable = (each for each in found if each and all(o.removable for o in each))
    reasons = [
        reason
        for obstacles in islice(clearable, _NODES_EXPLAINED)
        for obstacle in obstacles
        for reason in _why_it_stays(world, obstacle, candidates, targets, most)
    ]
    named = list(dict.fromkeys(reason for reason in reasons if reason.namespace))
    return list(dict.fromkeys(r for r in reasons if r not in named[_PODS_NAMED:]))


def _why_it_stays(
    world: Cluster, obstacle: Obstacle, candidates: MoveCandidates, targets: TargetSearch, most: int
) -> list[Reason]:
    verdicts = {key: candidates.judge(world.pods[key]) for key in sorted(obstacle.freeable)}
    movable = [each.pod for each in verdicts.values() if isinstance(each, MovablePod)]
    if sum(obstacle.freeable[pod.key] for pod in movable) < obstacle.need:
        return [each for each in verdicts.values() if isinstance(each, Reason)]
    sizes = sorted(
        (obstacle.freeable[p.key] for p in movable if targets.has_target(p)), reverse=True
    )
    enough = (n for n, freed in enumerate(accumulate(sizes), 1) if freed >= obstacle.need)
    if (fewest := next(enough, None)) is None:
        return [NO_TARGET]
    return [Reason(Code.TOO_MANY_MOVES, str(most))] if fewest > most else []
