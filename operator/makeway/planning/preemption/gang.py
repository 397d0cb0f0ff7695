"""Victims and seats for a whole gang.

Each member in turn gets the cheapest place left by those before it, in each topology domain; then
every victim that the gang as a whole can do without is spared. That is not proved optimal.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Effort
from makeway.fit.whatif import take_seat, vacate
from makeway.model.cluster import Cluster
from makeway.model.gangs import Gang
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import Seat
from makeway.planning.gangs.admission import place_gang
from makeway.planning.gangs.assignment import dependable
from makeway.planning.preemption.reprieve import SeatCheck
from makeway.planning.preemption.victims.candidates import (
    Candidates,
    Unit,
    costliest_first,
    pods_of,
)
from makeway.planning.preemption.victims.cost import Cost, Selection
from makeway.planning.preemption.victims.node_pruning import Survey
from makeway.planning.preemption.victims.select_node import choose_victims
from makeway.planning.snapshot import world_with

_RESEATING_LIMIT = 2_000  # members times victims, up to which other seatings are tried


@dataclass
class GangChoice:
    world: Cluster
    seats: list[Seat] = field(default_factory=list)
    units: list[Unit] = field(default_factory=list)
    total: Selection = field(default_factory=Selection)
    cut_short: bool = False


class GangSearch:
    def __init__(
        self, gang: Gang, nodes: Collection[str], candidates: Candidates, effort: Effort
    ) -> None:
        """`effort` is what each member's search may spend."""
        self._gang = gang
        self._nodes = nodes
        self._candidates = candidates
        self._effort = effort
        self._allowance = effort.left
        self._hold_key = candidates.situation.settings.hold_taint_key
        self.reasons: Counter[Reason] = Counter()
        """If nothing was found: on how many nodes each reason holds."""
        self.most_seated = 0

    def run(self, world: Cluster) -> GangChoice | None:
        choice = GangChoice(world)
        # The hardest sets first, while there is still the most to choose from.
        for pod_set in sorted(self._gang.sets, key=lambda s: (not s.required, -len(s.members))):
            pods = sorted((pod for pod in pod_set.members if pod.waiting), key=_largest_first)
            required = "" if self._gang.kueue else pod_set.required  # Kueue has pinned its own
            best = self._best_domain(choice, pods, required) if pods else choice
            if best is None:
                if required:
                    self.reasons[Reason(Code.TOPOLOGY, required)] = 0
                return None
            choice = best
        self._spare(world, choice)
        return choice

    def _best_domain(self, start: GangChoice, pods: list[Pod], key: str) -> GangChoice | None:
        domains = defaultdict(set)
        for name in self._nodes:
            node = start.world.nodes[name]
            value = node.labels.get(key) if key else ""
            if value is None:
                continue
            if node.ready and not dependable(node, pods[0]):
                taint = next(taint for taint in node.taints if taint.effect == "NoExecute")
                self.reasons[Reason(Code.TAINT, taint.key)] += 1
            else:
                domains[value].add(name)
        best, ceiling = None, None
        for _, nodes in sorted(domains.items()):
            if choice := self._seat_all(start, pods, nodes, ceiling):
                best, ceiling = choice, choice.total.cost
        return best

    def _seat_all(
        self, start: GangChoice, pods: list[Pod], nodes: set[str], ceiling: Cost | None
    ) -> GangChoice | None:
        candidates, effort = self._candidates, self._effort
        world = start.world.fork()
        choice = GangChoice(
            world, list(start.seats), list(start.units), start.total, start.cut_short
        )
        survey: Survey | None = None
        changed: Collection[str] = ()
        for pod in pods:
            effort.left = self._allowance
            view = world.fork()
            fitter = Fitter(view, pod, effort, ignore_taints=frozenset({self._hold_key}))
            last, survey = survey, Survey(view, fitter, candidates, effort)
            if last and last.question is not None and last.question is survey.question:
                survey.carry_on(last, changed)
            else:
                fitter.screen()
                survey.cover(nodes)
            spent = Selection(spent=choice.total.spent)
            found = choose_victims(survey, candidates, effort, start=spent)
            if found.selection is None:
                if ceiling is None:
                    self.reasons.update(found.reasons + survey.reasons())
                    self.most_seated = max(self.most_seated, len(choice.seats))
                return None
            victims = pods_of(found.selection.units)
            choice.total = choice.total.joined(found.selection)
            if ceiling is not None and choice.total.cost >= ceiling:
                return None
            for victim in victims:
                vacate(world, victim)
            seat = Seat(pod, found.node)
            take_seat(world, seat, effort)
            changed = {found.node, *(victim.node for victim in victims)}
            choice.seats.append(seat)
            choice.units += found.selection.units
            choice.cut_short |= found.cut_short
        return choice

    def _spare(self, world: Cluster, choice: GangChoice) -> None:
        self._effort.left = self._allowance * max(len(choice.seats), 1)
        seating = SeatCheck(world, choice.seats, self._hold_key, self._effort)
        choice.units = seating.needed(choice.units)
        if self._gang.kueue or len(choice.units) * len(choice.seats) > _RESEATING_LIMIT:
            return
        for unit in costliest_first(choice.units):
            rest = [other for other in choice.units if other is not unit]
            seats = place_gang(world_with(world, pods_of(rest)), self._gang, self._effort)
            if seats and all(seat.node in self._nodes for seat in seats):
                choice.units, choice.seats = rest, [Seat(seat.pod, seat.node) for seat in seats]


def _largest_first(pod: Pod) -> tuple[Sequence[int], str]:
    requests = pod.needs.requests
    extended = sum(amount for name, amount in requests.items() if "/" in name)
    size = len(pod.needs.claims), extended, requests.get("cpu", 0), requests.get("memory", 0)
    return [-amount for amount in size], pod.name
