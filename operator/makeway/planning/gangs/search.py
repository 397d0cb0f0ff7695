"""The order in which a gang's pods, pod sets and topology domains are tried.

Admission and preemption share it. They differ in their `Placer`: one takes free room, and the
other the room that costs least.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import replace

from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang
from makeway.model.pod import Pod, fingerprint
from makeway.planning.recovery.node_failures import draining_nodes

State = TypeVar("State")

_MOST_KINDS = 8
"""Up to this many unlike pods in one set each get a try at going first."""


class PodSetRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Pods that are to be assigned together."""

    pods: tuple[Pod, ...]
    required: str = ""
    preferred: str = ""
    home: str | None = None
    """The domain that the rest of their pod set is in."""
    avoid: Set[str] = frozenset()
    within: Set[str] | None = None
    """The only nodes that may be used."""

    def nodes(self, world: Cluster) -> list[str]:
        names = world.states if self.within is None else self.within
        return [name for name in names if name not in self.avoid]


def requests_of(world: Cluster, gang: Gang) -> list[PodSetRequest]:
    """For the members that have no node, in the domain that most of their set is bound in."""
    requests, avoid = [], draining_nodes(world, gang)
    for pod_set in gang.sets:
        key = pod_set.required or pod_set.preferred
        nodes = (node for pod in pod_set.members if (node := world.nodes.get(pod.node)))
        domains = Counter(node.labels[key] for node in nodes if key in node.labels)
        if pods := tuple(pod for pod in pod_set.members if not pod.node):
            requests.append(
                PodSetRequest(
                    pods=pods,
                    required=pod_set.required,
                    preferred=pod_set.preferred,
                    avoid=avoid,
                    home=max(sorted(domains), key=domains.__getitem__, default=None),
                )
            )
    return requests


def domains_of(world: Cluster, nodes: Iterable[str], key: str) -> dict[str, set[str]]:
    """By their value of a label. A node that lacks it is in no domain."""
    domains = defaultdict(set)
    for name in nodes:
        if (value := world.nodes[name].labels.get(key)) is not None:
            domains[value].add(name)
    return dict(sorted(domains.items()))


class Placer(ABC, Generic[State]):
    """Places one pod set at a time. A state is never changed once it has been handed out."""

    @abstractmethod
    def arrangements(self, state: State, request: PodSetRequest, *, last: bool) -> Iterator[State]:
        """Ways to place the pods in their order, best first. `last` if no other set follows."""

    def may_backtrack(self) -> bool:
        return True

    def solutions(
        self, world: Cluster, start: State, requests: Iterable[PodSetRequest]
    ) -> Iterator[State]:
        """States in which every pod is placed, the likeliest to be good first."""
        requests = [request for request in requests if request.pods]
        affinity = MemberAffinity([pod for request in requests for pod in request.pods])
        for tried, order in enumerate(_attempts(world, requests, affinity)):
            if tried and not self.may_backtrack():
                return
            yield from self._extend(start, order, independent=not affinity.keys)

    def _extend(
        self, state: State, requests: Sequence[PodSetRequest], *, independent: bool
    ) -> Iterator[State]:
        if not requests:
            yield state
            return
        first, *rest = requests
        for tried, placed in enumerate(self.arrangements(state, first, last=not rest)):
            if tried and rest and not self.may_backtrack():
                return
            found = False
            for solution in self._extend(placed, rest, independent=independent):
                found = True
                yield solution
            if independent and not (tried or found):
                alone = self._extend(state, rest, independent=True)
                if next(alone, None) is None:
                    return  # It is not this set that is in their way.


class MemberAffinity:
    """The required pod affinity by which a gang's pods select each other."""

    def __init__(self, pods: Sequence[Pod]) -> None:
        self.keys: set[str] = set()
        """The topology keys of those terms."""
        self._tied: set[bytes] = set()
        self._followers: set[bytes] = set()
        attracted = {(id(p.needs), p.label_key): p for p in pods if p.needs.affinity}.values()
        labels = {pod.label_key: pod.labels for pod in pods}
        terms = {fingerprint(term): term for pod in attracted for term in pod.needs.affinity}
        selected = {
            mark: {key for key, each in labels.items() if term.label_selector.matches(each)}
            for mark, term in terms.items()
            if term.label_selector
        }
        for pod in attracted:
            for term in pod.needs.affinity:
                if targets := selected.get(fingerprint(term)):
                    self.keys.add(term.topology_key)
                    self._tied.add(pod.label_key)
                    if pod.label_key not in targets:
                        self._followers.add(pod.label_key)
        self._tied.update(*selected.values())

    def ties(self, pod: Pod) -> bool:
        return pod.label_key in self._tied

    def follows(self, pod: Pod) -> bool:
        """Whether it fits nowhere until another member has been placed."""
        return pod.label_key in self._followers

    def rank(self, pod: Pod) -> tuple[object, ...]:
        """Those that others follow come first, and then the largest."""
        return self.follows(pod), *(-part for part in size_of(pod))


def _attempts(
    world: Cluster, requests: Sequence[PodSetRequest], affinity: MemberAffinity
) -> Iterator[list[PodSetRequest]]:
    def rank(request: PodSetRequest) -> tuple[object, ...]:
        follows, *size = affinity.rank(request.pods[0])
        return follows, not request.required, size, -len(request.pods)

    ranked = (replace(r, pods=tuple(sorted(r.pods, key=affinity.rank))) for r in requests)
    order = sorted(ranked, key=rank)
    yield order
    # The first pod chooses the domain for all that are tied to it, and cannot know their needs.
    for key in sorted(affinity.keys):
        for nodes in domains_of(world, world.states, key).values():
            yield [_within(r, nodes) if any(map(affinity.ties, r.pods)) else r for r in order]
    # An earlier set, or an earlier pod, may have taken the only nodes that a later one can use.
    for first in range(1, len(order)):
        yield [order[first], *order[:first], *order[first + 1 :]]
    for index, request in enumerate(order):
        kinds = by_kind(request.pods)
        for first in range(1, len(kinds) if len(kinds) <= _MOST_KINDS else 0):
            pods = (p for kind in (kinds[first], *kinds[:first], *kinds[first + 1 :]) for p in kind)
            yield [*order[:index], replace(request, pods=tuple(pods)), *order[index + 1 :]]


def _within(request: PodSetRequest, nodes: Set[str]) -> PodSetRequest:
    return replace(request, within=nodes if request.within is None else nodes & request.within)


def by_kind(pods: Iterable[Pod]) -> list[list[Pod]]:
    """Pods that differ in the names of their claims at most are of one kind."""
    marks: dict[int, Hashable] = {}
    kinds = defaultdict(list)
    for pod in pods:
        if id(pod.needs) not in marks:
            claims = [claim.resource_claim_template_name for claim in pod.needs.claims]
            marks[id(pod.needs)] = fingerprint((replace(pod.needs, claims=()), claims))
        kinds[marks[id(pod.needs)]].append(pod)
    return list(kinds.values())


def size_of(pod: Pod) -> tuple[int, ...]:
    needs = pod.needs
    devices = len(needs.claims) + sum(sum(container.values()) for container in needs.extended)
    return devices, needs.requests.get("cpu", 0), needs.requests.get("memory", 0)
