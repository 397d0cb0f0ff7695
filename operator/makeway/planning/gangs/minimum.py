"""The members that a gang cannot run without, as against those that it may grow by."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from makeway.model.gangs.gang import Gang, GangSet, member_index
from makeway.model.pod import Pod


def has_minimum(gang: Gang) -> bool:
    """Whether enough members exist, with a node or without."""
    return bool(gang.members) and all(len(s.members) >= s.minimum for s in gang.sets)


def members_short(gang: Gang) -> int:
    """How many more members have to be on nodes for it to do any work."""
    return sum(max(s.minimum - sum(bool(p.node) for p in s.members), 0) for s in gang.sets)


def runs_without(gang: Gang, pods: Iterable[Pod]) -> bool:
    """Whether it is elastic, and each pod set has its minimum on nodes once these have gone."""
    gone = {pod.uid for pod in pods}
    return gang.elastic and all(
        sum(bool(pod.node) and pod.uid not in gone for pod in s.members) >= s.minimum
        for s in gang.sets
    )


def awaits_new_pod(gang: Gang) -> bool:
    """Whether a pod set has too few pods, and none is stopping that its owner may wait for."""
    return any(
        len(s.members) < s.minimum and not any(pod.occupies for pod in s.former) for s in gang.sets
    )


def places_short(pod_set: GangSet) -> int:
    """How many more places a set of a makeway Workload needs."""
    return max(pod_set.minimum - len(pod_set.places), 0)


def unplaced(pod_set: GangSet) -> tuple[Pod, ...]:
    """The gated members for which a set of a makeway Workload has no place, even an empty one."""
    return pod_set.gated[sum(place.pod is None for place in pod_set.places) :]


def at_minimum(gang: Gang) -> Gang:
    """A makeway Workload with only as many waiting members as it needs places for."""
    waiting = {s.name: unplaced(s)[: places_short(s)] for s in gang.sets}
    missing = {s.name: max(s.minimum - len(s.members), 0) for s in gang.sets}
    return with_waiting(gang, waiting, missing)


def group_at_minimum(gang: Gang) -> Gang:
    """An elastic gang that nobody admits, with only as many waiting members as it needs."""
    sets = []
    for pod_set in gang.sets:
        bound = [pod for pod in pod_set.members if pod.node]
        waiting = sorted(
            (pod for pod in pod_set.members if not pod.node),
            key=lambda pod: (bool(pod.gates), not pod.nominated_node, member_index(pod)),
        )
        members = (*bound, *waiting[: max(pod_set.minimum - len(bound), 0)])
        count = max(pod_set.minimum, len(members))
        sets.append(replace(pod_set, members=members, count=count, min_count=None))
    return replace(gang, sets=tuple(sets))


def with_waiting(
    gang: Gang, waiting: Mapping[str, Sequence[Pod]], missing: Mapping[str, int]
) -> Gang:
    """The gang in which only these pods wait, by pod set. A pinned member counts as bound."""
    sets = []
    for pod_set in gang.sets:
        placed = [
            place.pod if place.pod.node else replace(place.pod, node=place.node)
            for place in pod_set.places
            if place.pod
        ]
        members = (*placed, *waiting[pod_set.name])
        count = len(members) + missing.get(pod_set.name, 0)
        sets.append(replace(pod_set, members=members, count=count, min_count=None))
    return replace(gang, sets=tuple(sets))
