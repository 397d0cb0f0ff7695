"""Rules nodes out in three steps, each with a lower bound on what room costs, or why there is none.

Every node gets a bound from its summary, which serves pods of any size. One that may be the best
gets a rough estimate, which adds the node's own rules and the device selectors, and then a full
one, through all filters. Summaries and estimates are cached on the node's state, so that a later
plan pays only for the nodes that have changed.
"""

import heapq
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
from makeway.planning.preemption.victims.candidates import Candidates
from makeway.planning.preemption.victims.cost import Selection
from makeway.planning.preemption.victims.lower_bounds import (
    ANY_DEVICE,
    NEVER,
    NO_VICTIMS,
    Bound,
    BoundTable,
    NodeSummary,
    bound_in,
    build_table,
    cost_at,
    is_stale,
    lasting_price,
)
from makeway.planning.preemption.victims.ranking import FREE
from makeway.planning.preemption.victims.set_bounds import Cover, lower_bound

_TOKENS_KEPT = 128
_NOTES_PER_NODE = 24
_PRIORITY = Reason(Code.PRIORITY)
_UNBUILT: BoundTable = (), (None,)


class Estimate(NamedTuple):
    bound: Bound | None
    """None if no eviction can make room."""
    devices_block: bool = False
    rough: bool = False
    reasons: frozenset[Reason] = frozenset()
    """Why no eviction can. A rough estimate may not know."""


UNDECIDED = Estimate(None, True, reasons=frozenset({Reason(Code.TOO_COMPLEX, "a place")}))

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


class NodeBounds(NamedTuple):
    bounds: dict[str, tuple[int, int, int]]
    """The least Cost of making room, on the nodes where it may be done."""
    enough_devices: list[str]
    """The nodes that have as many unallocated devices as are asked for, if any are."""


def summarise_nodes(world: Cluster, requests: Mapping[str, int], candidates: Candidates) -> None:
    """Build every node's tables as far as these requests."""
    key = _token(candidates.cache_key)
    for state in world.states.values():
        notes = state.derived(_notes)
        summary = notes.get(key) or notes.setdefault(key, NodeSummary(state, candidates))
        if ANY_DEVICE in requests:
            summary.count_devices(world, state)
        for resource, amount in requests.items():
            summary.bound(resource, amount, candidates, ahead=False)
        candidates.forget_prices()


def _node_bounds(
    world: Cluster, nodes: Iterable[str], requests: Mapping[str, int], candidates: Candidates
) -> NodeBounds:
    """A node gets a looser bound if its tables are not built yet, or if it is unlikely to be the
    best: one resource already takes a victim of a higher priority than another node needs."""
    key, priority, states = _token(candidates.cache_key), candidates.priority, world.states
    amounts, devices, now = tuple(requests.items()), requests.get(ANY_DEVICE), candidates.now
    named = states.items() if nodes is states else [(name, states[name]) for name in nodes]
    bounds, enough_devices = found = NodeBounds({}, [])
    lowest_top = priority - 1
    for name, state in named:  # runs for every node in every plan, hence `bound_in` written out
        notes = state.derived(_notes)
        summary = notes.get(key) or notes.setdefault(key, NodeSummary(state, candidates))
        if devices:
            free = summary.free_devices
            if (summary.count_devices(world, state) if free is None else free) >= devices:
                enough_devices.append(name)
        tables = summary.tables
        bound = NO_VICTIMS
        for resource, amount in amounts:
            limits, rows = tables.get(resource, _UNBUILT)
            least = rows[bisect_left(limits, amount)] or summary.quick_bound(
                resource, amount, candidates
            )
            if least > bound:
                bound = least
                if bound[0] > lowest_top:
                    break
        if bound[0] < lowest_top and bound is not NO_VICTIMS:
            lowest_top = bound[0]
        if bound[0] < priority:
            bounds[name] = cost_at(bound, now)
    return found


class Survey:
    """For one pod in one world. Its methods may raise Refused."""

    def __init__(
        self, world: Cluster, fitter: Fitter, candidates: Candidates, steps: StepLimit
    ) -> None:
        self.world = world
        self.fitter = fitter
        self.nodes: Collection[str] = ()
        self.bounds: dict[str, tuple[int, int, int]] = {}
        """For each node on which room may be made, the best lower bound so far."""
        self.estimates: dict[str, Estimate] = {}
        self._tightened: set[str] = set()
        self._heap: list[tuple[tuple[int, int, int], str]] | None = None
        self._enough_devices: list[str] | None = None
        self._candidates = candidates
        self._steps = steps
        self._requests = tuple(fitter.pod.needs.requests.items())
        self._refusals: dict[tuple[Reason, ...], frozenset[Reason]] = {}
        self._summary_key = _token(candidates.cache_key)
        self.question: object | None = None
        """The same for pods that get the same estimate at an unchanged node, if there are such."""
        if fitter.context is not None:
            self.question = _token(
                (fitter.shape, candidates.priority, self._summary_key), fitter.context
            )
        devices = DeviceFitter(world, fitter.pod, steps)
        self._devices = devices if devices.needed else None
        self._device_question = _token(
            ("devices", devices.shape, self._summary_key), devices.context
        )

    def cover(self, nodes: Collection[str]) -> None:
        """Begin with a bound for each of these nodes."""
        self.nodes = nodes
        self.bounds, self._enough_devices = self._bounds_of(nodes)

    def carry_on(self, earlier: "Survey", changed: Iterable[str]) -> None:
        """Begin where a survey with the same `question` left off, in a world that has changed."""
        self.nodes, self.bounds, self.estimates = earlier.nodes, earlier.bounds, earlier.estimates
        changed = [name for name in changed if name in self.nodes]
        self._tightened = earlier._tightened.difference(changed)
        for name in changed:
            self.bounds.pop(name, None)
            self.estimates.pop(name, None)
        self.bounds.update(self._bounds_of(changed).bounds)

    def promising(self) -> list[tuple[tuple[int, int, int], str]]:
        """A heap of the nodes by their bounds. Below its top, an entry may lag behind `bounds`.

        It is kept, since a gang asks once for each member.
        """
        if self._heap is None:
            self._heap = list(zip(self.bounds.values(), self.bounds, strict=True))
            heapq.heapify(self._heap)
        heap = self._heap
        while heap and heap[0][0] != (bound := self.bounds.get(heap[0][1])):
            _, name = heapq.heappop(heap)
            if bound is not None:
                heapq.heappush(heap, (bound, name))
        return heap.copy()

    def rule_out(self, name: str, reason: Reason) -> None:
        self._keep(name, Estimate(None, reasons=self._refusal(reason)))

    def look(self, name: str) -> Estimate:
        """The best estimate so far, and a rough one at least."""
        return self.estimates.get(name) or self.refine(name)

    def refine(self, name: str) -> Estimate:
        """The rough estimate, or after that the full one."""
        state = self.world.states[name]
        notes = state.derived(_notes)
        first = name not in self.estimates
        estimate: Estimate | None = notes.get(self.question) if first else None
        if estimate is None or (
            not estimate.rough and is_stale(estimate.bound, self._candidates.now)
        ):
            if len(notes) > _NOTES_PER_NODE:
                self._trim(notes)
            try:
                estimate = (
                    self._rough_estimate(state, notes)
                    if first
                    else self._full_estimate(state, notes)
                )
            except Exhausted:
                return self._keep(name, UNDECIDED)
            if self.question is not None:
                notes[self.question] = estimate
        return self._keep(name, estimate)

    def price_with_jobs(self, name: str, top: int, start: Selection) -> int | None:
        """A bound for the sets of at most that top priority, which counts the Jobs that fail."""
        summary = self._summary(name)
        if summary is None:
            return 0
        return summary.price_with_jobs(self._amounts, top, start, self._candidates)

    def tighten(self, name: str) -> bool:
        """Raise the node's bound by taking all requests together. Says whether it rose."""
        if name in self._tightened or not (summary := self._summary(name)):
            return False
        self._tightened.add(name)
        _, top, price = self.bounds[name]
        joint = summary.joint_price(self._amounts, top, self._candidates)
        self.bounds[name] = 0, top, max(price, joint)
        return joint > price

    def not_blocked_by_devices(self) -> Iterator[str]:
        """The nodes whose own rules admit the pod, and where devices are not what it lacks."""
        counted = self._enough_devices if ANY_DEVICE in self._amounts else None
        nodes = self.nodes if counted is None else counted
        return (name for name in nodes if not self.look(name).devices_block)

    def reasons(self) -> Counter[Reason]:
        """On how many nodes each reason holds, among those on which no eviction can make room."""
        for name in self.nodes:
            estimate = self.look(name)
            if estimate.bound is None and not estimate.reasons:
                self.refine(name)
        counts: Counter[Reason] = Counter()
        for reasons, nodes in Counter(
            [estimate.reasons for estimate in self.estimates.values()]
        ).items():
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

    def _summary(self, name: str) -> NodeSummary | None:
        """If it is still cached, with all that `_amounts` asks for."""
        notes = self.world.states[name].derived(_notes)
        summary: NodeSummary | None = notes.get(self._summary_key)
        if summary and ANY_DEVICE in self._amounts and summary.free_devices is None:
            return None
        return summary

    def _bounds_of(self, nodes: Iterable[str]) -> NodeBounds:
        return _node_bounds(self.world, nodes, self._amounts, self._candidates)

    def _keep(self, name: str, estimate: Estimate) -> Estimate:
        self.estimates[name] = estimate
        if estimate.bound is None:
            self.bounds.pop(name, None)
        elif name in self.bounds:
            self.bounds[name] = max(
                cost_at(estimate.bound, self._candidates.now), self.bounds[name]
            )
        return estimate

    def _trim(self, notes: dict[object, Any]) -> None:
        """Drop the estimates, which are many and cheap, before the summaries."""
        for token, note in list(notes.items()):
            if isinstance(note, Estimate):
                notes.pop(token, None)
        if len(notes) > _NOTES_PER_NODE * 2 // 3:
            notes.clear()

    def _refusal(self, *reasons: Reason) -> frozenset[Reason]:
        """One set for all nodes with these reasons, so that counting them is quick."""
        return self._refusals.get(reasons) or self._refusals.setdefault(reasons, frozenset(reasons))

    def _rough_estimate(self, state: NodeState, notes: dict[object, Any]) -> Estimate:
        node = state.node
        if reason := self.fitter.excluded(node):
            return Estimate(None, True, False, self._refusal(reason))
        if node.not_ready_since is not None:
            return Estimate(None, True, False, self._refusal(Reason(Code.NODE_NOT_READY)))
        summary = notes.get(self._summary_key)
        if summary is None:
            summary = notes[self._summary_key] = NodeSummary(state, self._candidates)
        priority, short = self._candidates.priority, []
        bound = NO_VICTIMS
        requests, devices_block = self._requests, False
        # For a node that is ruled out already, only the reasons are wanted, and not the work lost.
        ruled_out = node.name in self.nodes and node.name not in self.bounds
        bound_for = summary.quick_bound if ruled_out else summary.bound

        if devices := self._devices:
            if backed := devices.backed(node):
                requests = tuple(request for request in requests if request[0] not in backed)
            blocks = notes.get(self._device_question)
            if blocks is None:
                blocks = self._device_bounds(devices, state, summary)
                notes[self._device_question] = blocks
            for reason, wanted, least in blocks:
                devices_block = True
                if wanted:
                    summary.count_devices(self.world, state)
                    least = bound_for(ANY_DEVICE, wanted, self._candidates)
                if least[0] >= priority:
                    short.append((reason, least))
                elif least > bound:
                    bound = least

        for resource, amount in requests:
            if amount > summary.free.get(resource, 0):
                least = bound_for(resource, amount, self._candidates)
                if least[0] >= priority:
                    short.append((Reason(Code.INSUFFICIENT, resource), least))
                elif least > bound:
                    bound = least
        if not short:
            return Estimate(bound, devices_block, True)
        return Estimate(None, devices_block, True, self._plain_refusal(state, summary, short))

    def _plain_refusal(
        self, state: NodeState, summary: NodeSummary, short: list[tuple[Reason, Bound]]
    ) -> frozenset[Reason]:
        """The reasons, if priority alone is in the way. Any other case takes a full estimate."""
        actual = self._candidates.snapshot.cluster.states.get(state.node.name)
        if state is actual and summary.all_eligible and all(f is not NEVER for _, f in short):
            return self._refusal(_PRIORITY, *[reason for reason, _ in short])
        return frozenset()

    def _device_bounds(
        self, devices: DeviceFitter, state: NodeState, summary: NodeSummary
    ) -> list[tuple[Reason, int, Bound]]:
        """Each obstacle, with either the number of devices that must be free, or 0 and a bound."""
        if counted := devices.by_headcount(state):
            reason, wanted = counted
            enough = summary.count_devices(self.world, state) >= wanted
            return [] if enough else [(reason, wanted, NO_VICTIMS)]
        pods, withheld = self.world.pods, self._candidates.withheld
        with self._steps.share(self._steps.left // 8):
            obstacles = devices.obstacles(state)
        found = []
        for obstacle in obstacles:
            holders = [(pods[key], freeable) for key, freeable in obstacle.freeable.items()]
            eligible = [holder for holder in holders if withheld(holder[0]) is None]
            least = bound_in(
                build_table(eligible, 0, obstacle.need, self._candidates), obstacle.need
            )
            found.append((obstacle.reason, 0, least or NEVER))
        return found

    def _full_estimate(self, state: NodeState, notes: dict[object, Any]) -> Estimate:
        # The node may have come this far only because its cached bounds have fallen behind.
        now = self._candidates.now
        if summary := notes.get(self._summary_key):
            summary.drop_stale_tables(now)
        if any(is_stale(bound, now) for *_, bound in notes.get(self._device_question, ())):
            notes.pop(self._device_question, None)
        with self._steps.share(self._steps.left // 4):
            obstacles = self.fitter.obstacles(state)
        if not obstacles:
            return Estimate(NO_VICTIMS)
        pods, barred = self.world.pods, self._candidates.barred
        covers: list[Cover] = []
        reasons: set[Reason] = set()
        for obstacle in obstacles:
            options, refusals = [], {}
            for key, freeable in obstacle.freeable.items():
                pod = pods[key]
                if refusal := barred(pod):
                    refusals[key] = refusal
                elif freeable > 0:
                    options.append(
                        (pod.priority, *lasting_price(pod, self._candidates), freeable, 1)
                    )
            if sum([freeable for *_, freeable, _ in options]) < obstacle.need:
                reasons |= why_it_stays(obstacle, refusals)
            covers.append((obstacle.need, sorted(options)))
        devices_block = any(obstacle.reason.code in DEVICE_CODES for obstacle in obstacles)
        least = None if reasons else lower_bound(FREE.top_priority, covers)
        bound = (*least, now) if least else None
        return Estimate(bound, devices_block, False, frozenset(reasons))
