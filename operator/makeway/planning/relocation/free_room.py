"""Free room as plain numbers: enough to rule nodes out and to order them, never to rule one in."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Mapping
from itertools import accumulate

from makeway.fit.dra import DeviceFitter
from makeway.fit.dra.device_count import fewest_devices
from makeway.fit.obstacle import StepLimit
from makeway.model.cluster import Cluster, NodeState
from makeway.model.pod import Pod
from makeway.planning.preemption.victims.lower_bounds import ANY_DEVICE, device_counts
from makeway.planning.relocation.movable import MoveCandidates

Amounts = Mapping[str, int]

_TABLES_PER_NODE = 12


def amounts_of(world: Cluster, pod: Pod, steps: StepLimit) -> Amounts:
    """What any node has to have free for the pod, devices first. May raise Refused."""
    needs = pod.needs
    if not ((needs.claims or needs.extended) and DeviceFitter(world, pod, steps).needed):
        return dict(sorted(needs.requests.items(), key=lambda each: "/" not in each[0]))
    # Whether allocatable or DRA supplies an extended resource differs by node.
    amounts = {name: amount for name, amount in needs.requests.items() if "/" not in name}
    devices = fewest_devices(world, pod, steps)
    return {ANY_DEVICE: devices, **amounts} if devices else amounts


def free_on(world: Cluster, state: NodeState, resource: str) -> int:
    if resource == ANY_DEVICE:
        return device_counts(world, state)[0]
    return state.free.get(resource, 0)


def has_room(world: Cluster, state: NodeState, amounts: Amounts) -> bool:
    return all(free_on(world, state, name) >= amount for name, amount in amounts.items())


def adds_up(frees: Iterable[int], amount: int) -> bool:
    """Stops as soon as it does."""
    return any(total >= amount for total in accumulate(free for free in frees if free > 0))


def enough_in_total(world: Cluster, amounts: Amounts) -> bool:
    """Moves free nothing in total, so without this they cannot make room alone."""
    return all(
        adds_up((free_on(world, state, name) for state in world.states.values()), amount)
        for name, amount in amounts.items()
        if amount
    )


def shortfalls(world: Cluster, nodes: Iterable[str], amounts: Amounts) -> list[tuple[float, str]]:
    """For each node, the parts of each amount that it lacks, added up. The least first."""
    states, found = world.states, []
    wanted = [(name, amount) for name, amount in amounts.items() if amount]
    for node in nodes:  # runs for every node, hence `free_on` written out
        state, lacking = states[node], 0.0
        free = state.free
        for name, amount in wanted:
            left = device_counts(world, state)[0] if name == ANY_DEVICE else free.get(name, 0)
            if left < amount:
                lacking += 1 - left / amount
        found.append((lacking, node))
    return sorted(found)


def fewest_moves(
    world: Cluster, nodes: Iterable[str], amounts: Amounts, candidates: MoveCandidates
) -> list[tuple[float, str]]:
    """For each node whose movable pods can make that much room, the fewest that do."""
    states = world.states
    found: list[tuple[float, str]] = []
    wanted = [
        ((candidates.cache_key, name), name, amount) for name, amount in amounts.items() if amount
    ]
    for node in nodes:  # runs for every node, so it reads nothing but the tables if it can
        state, fewest = states[node], 0
        tables = state.derived(_tables)
        for key, name, amount in wanted:
            table = tables.get(key)
            if table is None:
                if amount <= state.free.get(name, 0):
                    continue
                table = _add_table(world, state, name, candidates)
            moves = bisect_left(table, amount)
            if moves == len(table):
                break
            if moves > fewest:
                fewest = moves
        else:
            found.append((fewest, node))
    return found


def _add_table(
    world: Cluster, state: NodeState, resource: str, candidates: MoveCandidates
) -> tuple[int, ...]:
    """How much is free once the largest 0, 1, 2... of the pods that may qualify have gone."""
    if resource == ANY_DEVICE:
        held = device_counts(world, state)[1]
        pods = ((state.pods[key], count) for key, count in held.items() if key in state.pods)
    else:
        pods = ((pod, pod.needs.requests.get(resource, 0)) for pod in state.pods.values())
    sizes = sorted([size for pod, size in pods if size and candidates.may_qualify(pod)])
    table = tuple(accumulate(reversed(sizes), initial=free_on(world, state, resource)))
    tables = state.derived(_tables)
    if len(tables) >= _TABLES_PER_NODE:
        tables.clear()
    tables[candidates.cache_key, resource] = table
    return table


def _tables(_: NodeState) -> dict[Hashable, tuple[int, ...]]:
    return {}
