"""Ever closer looks at the nodes: a lower bound on what room there costs, or why there is none.

Every node gets a floor, from summaries that serve pods of any size. One that may be the best gets a
rough look, which adds the node's own rules and the device selectors, and then a close one, through
all filters. Summaries and looks are remembered on the node's state, so that a later plan pays only
for the nodes that have changed.
"""

import threading
from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from makeway.fit.dra import DeviceFitter
from makeway.fit.dra.device_count import fewest_devices
from makeway.fit.fitter import DEVICE_CODES, Fitter
from makeway.fit.obstacle import Exhausted, StepLimit
from makeway.model.cluster import Cluster, NodeState
from makeway.model.reasons import Code, Reason
from makeway.planning.preemption.victims.branch_and_bound import why_it_stays
from makeway.planning.preemption.victims.candidates import Candidates, start_of
from makeway.planning.preemption.victims.cost import FREE, Cover, lower_bound
from makeway.planning.preemption.victims.lower_bounds import (
    ANY_DEVICE,
    NEVER,
    Floor,
    Ladder,
    Residents,
    build_ladder,
    floor_of,
)

_TOKENS_KEPT = 128
_NOTES_PER_NODE = 24
_PRIORITY = Reason(Code.PRIORITY)
_UNBUILT: Ladder = (), (None,)


class Look(NamedTuple):
    bound: Floor | None
    """None if no eviction can make room."""
    devices_block: bool = False
    rough: bool = False
    reasons: frozenset[Reason] = frozenset()
    """Why no eviction can. A rough look may not know."""


UNDECIDED = Look(None, True, reasons=frozenset({Reason(Code.TOO_COMPLEX, "a place")}))

_tokens: OrderedDict[Hashable, tuple[tuple[object, ...], object]] = OrderedDict()
_tokens_lock = threading.Lock()


def _token(key: Hashable, context: tuple[object, ...] = ()) -> object:
    """An object that stays the same while the key, and the very objects of the context, do."""
    with _tokens_lock:
        known, token = _tokens.pop(key, ((), None))
        if token is None or list(map(id, known)) != list(map(id, context)):
            token = object()
        _tokens[key] = context, token
        if len(_tokens) > _TOKENS_KEPT:
            _tokens.popitem(last=False)
    return token


def _notes(_: NodeState) -> dict[object, Any]:
    """What has been worked out for a node, by token."""
    return {}


class Floors(NamedTuple):
    bounds: dict[str, Floor]
    """What making room costs at least, on the nodes where it may be done."""
    enough_devices: list[str]
    """The nodes that have as many unallocated devices as are asked for, if any are."""


def floors(
    world: Cluster, nodes: Iterable[str], requests: Mapping[str, int], candidates: Candidates
) -> Floors:
    offer, priority, states = _token(candidates.offer), candidates.priority, world.states
    amounts, devices = tuple(requests.items()), requests.get(ANY_DEVICE)
    named = states.items() if nodes is states else [(name, states[name]) for name in nodes]
    bounds, enough_devices = found = Floors({}, [])
    for name, state in named:  # runs for every node in every plan, hence `floor_of` written out
        notes = state.derived(_notes)
        residents = notes.get(offer) or notes.setdefault(offer, Residents(state, candidates))
        if devices:
            free = residents.free_devices
            if (residents.count_devices(world, state) if free is None else free) >= devices:
                enough_devices.append(name)
        ladders = residents.ladders
        bound: Floor = FREE
        for resource, amount in amounts:
            limits, costs = ladders.get(resource, _UNBUILT)
            floor = costs[bisect_left(limits, amount)] or residents.floor(resource, amount)
            if floor > bound:
                bound = floor
        if bound[1] < priority:
            bounds[name] = bound
    return found


class Survey:
    """For one pod in one world. Its methods may raise Refused."""

    def __init__(
        self, world: Cluster, fitter: Fitter, candidates: Candidates, steps: StepLimit
    ) -> None:
        self.world = world
        self.fitter = fitter
        self.nodes: Collection[str] = ()
        self.bounds: dict[str, Floor] = {}
        """For each node on which room may be made, the best lower bound so far."""
        self.looks: dict[str, Look] = {}
        self._enough_devices: list[str] | None = None
        self._candidates = candidates
        self._steps = steps
        self._requests = tuple(fitter.pod.needs.requests.items())
        self._refusals: dict[tuple[Reason, ...], frozenset[Reason]] = {}
        self._offer = _token(candidates.offer)
        self.question: object | None = None
        """The same for pods that get the same look at an unchanged node, if there are such."""
        if fitter.context is not None:
            self.question = _token((fitter.shape, candidates.priority, self._offer), fitter.context)
        devices = DeviceFitter(world, fitter.pod, steps)
        self._devices = devices if devices.needed else None
        self._device_question = _token(("devices", devices.shape, self._offer), devices.context)

    def cover(self, nodes: Collection[str]) -> None:
        """Begin with a floor for each of these nodes."""
        self.nodes = nodes
        self.bounds, self._enough_devices = self._floors(nodes)

    def carry_on(self, earlier: "Survey", changed: Iterable[str]) -> None:
        """Begin where a survey with the same `question` left off, in a world that has changed."""
        self.nodes, self.bounds, self.looks = earlier.nodes, earlier.bounds, earlier.looks
        changed = [name for name in changed if name in self.nodes]
        for name in changed:
            self.bounds.pop(name, None)
            self.looks.pop(name, None)
        self.bounds.update(self._floors(changed).bounds)

    def rule_out(self, name: str, reason: Reason) -> None:
        self._keep(name, Look(None, reasons=self._refusal(reason)))

    def look(self, name: str) -> Look:
        """The best look so far, and a rough one at least."""
        return self.looks.get(name) or self.closer(name)

    def closer(self, name: str) -> Look:
        """The next closer look."""
        state = self.world.states[name]
        notes = state.derived(_notes)
        first = name not in self.looks
        look: Look | None = notes.get(self.question) if first else None
        if look is None:
            if len(notes) > _NOTES_PER_NODE:
                self._tidy(notes)
            try:
                look = self._rough_look(state, notes) if first else self._close_look(state)
            except Exhausted:
                return self._keep(name, UNDECIDED)
            if self.question is not None:
                notes[self.question] = look
        return self._keep(name, look)

    def not_blocked_by_devices(self) -> Iterator[str]:
        """The nodes whose own rules admit the pod, and where devices are not what it lacks."""
        counted = self._enough_devices if ANY_DEVICE in self._amounts else None
        nodes = self.nodes if counted is None else counted
        return (name for name in nodes if not self.look(name).devices_block)

    def reasons(self) -> Counter[Reason]:
        """On how many nodes each reason holds, among those on which no eviction can make room."""
        for name in self.nodes:
            look = self.look(name)
            if look.bound is None and not look.reasons:
                self.closer(name)
        counts: Counter[Reason] = Counter()
        for reasons, nodes in Counter([look.reasons for look in self.looks.values()]).items():
            counts.update(dict.fromkeys(reasons, nodes))
        return counts

    @cached_property
    def _amounts(self) -> dict[str, int]:
        """The requests that every node must meet by count."""
        pod = self.fitter.pod
        if self._devices is None:
            return pod.needs.requests
        # Whether allocatable or DRA supplies an extended resource differs by node.
        amounts = {name: amount for name, amount in self._requests if "/" not in name}
        devices = fewest_devices(self.world, pod, self._steps)
        return {ANY_DEVICE: devices, **amounts} if devices else amounts

    def _floors(self, nodes: Iterable[str]) -> Floors:
        return floors(self.world, nodes, self._amounts, self._candidates)

    def _keep(self, name: str, look: Look) -> Look:
        self.looks[name] = look
        if look.bound is None:
            self.bounds.pop(name, None)
        elif name in self.bounds:
            self.bounds[name] = max(look.bound, self.bounds[name])
        return look

    def _tidy(self, notes: dict[object, Any]) -> None:
        """Drop the looks, which are many and cheap, before the summaries."""
        for token, note in list(notes.items()):
            if isinstance(note, Look):
                notes.pop(token, None)
        if len(notes) > _NOTES_PER_NODE * 2 // 3:
            notes.clear()

    def _refusal(self, *reasons: Reason) -> frozenset[Reason]:
        """One set for all nodes with these reasons, so that counting them is quick."""
        return self._refusals.get(reasons) or self._refusals.setdefault(reasons, frozenset(reasons))

    def _rough_look(self, state: NodeState, notes: dict[object, Any]) -> Look:
        node = state.node
        if reason := self.fitter.excluded(node):
            return Look(None, True, False, self._refusal(reason))
        if node.not_ready_since is not None:
            return Look(None, True, False, self._refusal(Reason(Code.NODE_NOT_READY)))
        residents = notes.get(self._offer)
        if residents is None:
            residents = notes[self._offer] = Residents(state, self._candidates)
        priority, short = self._candidates.priority, []
        bound: Floor = FREE
        requests, devices_block = self._requests, False

        if devices := self._devices:
            if backed := devices.backed(node):
                requests = tuple(request for request in requests if request[0] not in backed)
            blocks = notes.get(self._device_question)
            if blocks is None:
                blocks = self._device_floors(devices, state, residents)
                notes[self._device_question] = blocks
            for reason, floor in blocks:
                devices_block = True
                if floor[1] >= priority:
                    short.append((reason, floor))
                elif floor > bound:
                    bound = floor

        for resource, amount in requests:
            if amount > residents.free.get(resource, 0):
                floor = residents.floor(resource, amount)
                if floor[1] >= priority:
                    short.append((Reason(Code.INSUFFICIENT, resource), floor))
                elif floor > bound:
                    bound = floor
        if not short:
            return Look(bound, devices_block, True)
        return Look(None, devices_block, True, self._plain_refusal(state, residents, short))

    def _plain_refusal(
        self, state: NodeState, residents: Residents, short: list[tuple[Reason, Floor]]
    ) -> frozenset[Reason]:
        """The reasons, if priority alone is in the way. Any other case takes a close look."""
        actual = self._candidates.snapshot.cluster.states.get(state.node.name)
        if state is actual and residents.all_offered and all(f is not NEVER for _, f in short):
            return self._refusal(_PRIORITY, *[reason for reason, _ in short])
        return frozenset()

    def _device_floors(
        self, devices: DeviceFitter, state: NodeState, residents: Residents
    ) -> list[tuple[Reason, Floor]]:
        if counted := devices.by_headcount(state):
            reason, wanted = counted
            enough = residents.count_devices(self.world, state) >= wanted
            return [] if enough else [(reason, residents.floor(ANY_DEVICE, wanted))]
        pods, withheld = self.world.pods, self._candidates.withheld
        with self._steps.share(self._steps.left // 8):
            obstacles = devices.obstacles(state)
        found = []
        for obstacle in obstacles:
            holders = [(pods[key], relief) for key, relief in obstacle.relief.items()]
            offered = [holder for holder in holders if withheld(holder[0]) is None]
            floor = floor_of(build_ladder(offered, 0, obstacle.need), obstacle.need)
            found.append((obstacle.reason, floor or NEVER))
        return found

    def _close_look(self, state: NodeState) -> Look:
        with self._steps.share(self._steps.left // 4):
            obstacles = self.fitter.obstacles(state)
        if not obstacles:
            return Look(FREE)
        pods, barred = self.world.pods, self._candidates.barred
        covers: list[Cover] = []
        reasons: set[Reason] = set()
        for obstacle in obstacles:
            options, refusals = [], {}
            for key, relief in obstacle.relief.items():
                pod = pods[key]
                if refusal := barred(pod):
                    refusals[key] = refusal
                elif relief > 0:
                    options.append((pod.priority, -start_of(pod), relief, 1))
            if sum([option[2] for option in options]) < obstacle.need:
                reasons |= why_it_stays(obstacle, refusals)
            covers.append((obstacle.need, sorted(options)))
        devices_block = any(obstacle.reason.code in DEVICE_CODES for obstacle in obstacles)
        bound = None if reasons else lower_bound(FREE, covers)
        return Look(bound, devices_block, False, frozenset(reasons))
