"""A look at every node: a lower bound on what room there costs, or why there is none.

Each node first gets a rough look, from summaries that serve pods of any size. Only a node that may
be the best gets a close one, through all filters. Looks and summaries are remembered on the node's
state, so that a later plan pays only for the nodes that have changed.
"""

import threading
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from makeway.fit.devices import DeviceFitter
from makeway.fit.fitter import DEVICE_CODES, Fitter
from makeway.fit.obstacle import Effort, Exhausted
from makeway.model.cluster import Cluster, NodeState
from makeway.model.reasons import Code, Reason
from makeway.planning.candidates import Candidates, start_of
from makeway.planning.ladders import Ladder, Residents
from makeway.planning.node_search import why_it_stays
from makeway.planning.ranking import FREE, Cost, Cover, lower_bound

_TOKENS_KEPT = 128
_NOTES_PER_NODE = 24
_PRIORITY = Reason(Code.PRIORITY)


class Look(NamedTuple):
    bound: Cost | None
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


class Survey:
    """For one pod in one world. Its methods may raise Refused."""

    def __init__(
        self, world: Cluster, fitter: Fitter, candidates: Candidates, effort: Effort
    ) -> None:
        self.world = world
        self.fitter = fitter
        self.looks: dict[str, Look] = {}
        self._candidates = candidates
        self._effort = effort
        self._requests = tuple(fitter.pod.needs.requests.items())
        self._refusals: dict[tuple[Reason, ...], frozenset[Reason]] = {}
        self._offer = _token(candidates.offer)
        self.question: object | None = None
        """The same for pods that get the same look at an unchanged node, if there are such."""
        if fitter.context is not None:
            self.question = _token((fitter.shape, candidates.priority, self._offer), fitter.context)
        devices = DeviceFitter(world, fitter.pod, effort)
        self._devices = devices if devices.needed else None
        self._device_question = _token(("devices", devices.shape, self._offer), devices.context)

    def glance(self, nodes: Iterable[str]) -> None:
        """Give those nodes a rough look, unless a better one is remembered."""
        states, looks, question = self.world.states, self.looks, self.question
        share = max(self._effort.left // 8, 0)
        for name in nodes:
            state = states[name]
            notes = state.derived(_notes)
            look = notes.get(question)
            if look is None:
                if len(notes) > _NOTES_PER_NODE:
                    self._tidy(notes)
                look = self._rough_look(state, notes, share)
                if question is not None and look is not UNDECIDED:
                    notes[question] = look
            looks[name] = look

    def inspect(self, name: str) -> Look:
        """Replace a rough look by a close one."""
        state = self.world.states[name]
        try:
            with self._effort.share(self._effort.left // 4):
                look = self._close_look(state)
        except Exhausted:
            look = UNDECIDED
        else:
            if self.question is not None:
                state.derived(_notes)[self.question] = look
        self.looks[name] = look
        return look

    def reasons(self) -> Counter[Reason]:
        """On how many nodes each reason holds, among those on which no eviction can make room."""
        for name, look in self.looks.items():
            if look.bound is None and not look.reasons:
                self.inspect(name)
        counts: Counter[Reason] = Counter()
        for reasons, nodes in Counter([look.reasons for look in self.looks.values()]).items():
            counts.update(dict.fromkeys(reasons, nodes))
        return counts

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

    def _rough_look(self, state: NodeState, notes: dict[object, Any], share: int) -> Look:
        node = state.node
        if reason := self.fitter.excluded(node):
            return Look(None, True, False, self._refusal(reason))
        if node.not_ready_since is not None:
            return Look(None, True, False, self._refusal(Reason(Code.NODE_NOT_READY)))
        residents = notes.get(self._offer)
        if residents is None:
            residents = notes[self._offer] = Residents(state, self._candidates)
        priority, bound, short = self._candidates.priority, FREE, []
        requests, devices_block = self._requests, False

        if devices := self._devices:
            if backed := devices.backed(node):
                requests = tuple(request for request in requests if request[0] not in backed)
            floors = notes.get(self._device_question)
            if floors is None:
                try:
                    with self._effort.share(share):
                        floors = notes[self._device_question] = self._device_floors(devices, state)
                except Exhausted:
                    return UNDECIDED
            for reason, floor in floors:
                devices_block = True
                if floor is None or floor[1] >= priority:
                    short.append((reason, floor))
                elif floor > bound:
                    bound = floor

        for resource, amount in requests:
            need = amount - residents.free.get(resource, 0)
            if need > 0:
                floor = (residents.ladders.get(resource) or residents.ladder(resource)).floor(need)
                if floor is None or floor[1] >= priority:
                    short.append((Reason(Code.INSUFFICIENT, resource), floor))
                elif floor > bound:
                    bound = floor
        if not short:
            return Look(bound, devices_block, True)
        return Look(None, devices_block, True, self._plain_refusal(state, residents, short))

    def _plain_refusal(
        self, state: NodeState, residents: Residents, short: list[tuple[Reason, Cost | None]]
    ) -> frozenset[Reason]:
        """The reasons, if priority alone is in the way. Any other case takes a close look."""
        actual = self._candidates.situation.cluster.states.get(state.node.name)
        if state is actual and residents.all_offered and all(floor for _, floor in short):
            return self._refusal(_PRIORITY, *[reason for reason, _ in short])
        return frozenset()

    def _device_floors(
        self, devices: DeviceFitter, state: NodeState
    ) -> list[tuple[Reason, Cost | None]]:
        pods, withheld = self.world.pods, self._candidates.withheld
        floors = []
        for obstacle in devices.obstacles(state):
            holders = [(pods[key], relief) for key, relief in obstacle.relief.items()]
            ladder = Ladder([holder for holder in holders if withheld(holder[0]) is None])
            floors.append((obstacle.reason, ladder.floor(obstacle.need)))
        return floors

    def _close_look(self, state: NodeState) -> Look:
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
