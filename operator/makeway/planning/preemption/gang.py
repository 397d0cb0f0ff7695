"""Victims and assignments for a whole gang.

Each member in turn gets the cheapest place left by those before it, in each topology domain; then
every victim that the gang as a whole can do without is spared. That is not proved optimal.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import StepLimit
from makeway.fit.whatif import assume, vacate
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment
from makeway.planning.gangs.admission import place_gang
from makeway.planning.gangs.assignment import dependable
from makeway.planning.preemption.reprieve import AssignmentCheck
from makeway.planning.preemption.victims.candidates import (
    Candidates,
    VictimGroup,
    costliest_first,
    pods_of,
)
from makeway.planning.preemption.victims.cost import Cost, Selection
from makeway.planning.preemption.victims.node_pruning import Survey
from makeway.planning.preemption.victims.select_node import choose_victims
from makeway.planning.snapshot import world_with

_REASSIGNMENT_LIMIT = 2_000  # members times victims, up to which other nodes are tried


@dataclass
class GangChoice:
    world: Cluster
    assignments: list[PodAssignment] = field(default_factory=list)
    groups: list[VictimGroup] = field(default_factory=list)
    total: Selection = field(default_factory=Selection)
    cut_short: bool = False


class GangSearch:
    def __init__(
        self, gang: Gang, nodes: Collection[str], candidates: Candidates, steps: StepLimit
    ) -> None:
        """`steps` is what each member's search may spend."""
        self._gang = gang
        self._nodes = nodes
        self._candidates = candidates
        self._steps = steps
        self._allowance = steps.left
        self._hold_key = candidates.snapshot.settings.hold_taint_key
        self.reasons: Counter[Reason] = Counter()
        """If nothing was found: on how many nodes each reason holds."""
        self.most_assigned = 0

    def run(self, world: Cluster) -> GangChoice | None:
        choice = GangChoice(world)
        # The hardest sets first, while there is still the most to choose from.
        for pod_set in sorted(self._gang.sets, key=lambda s: (not s.required, -len(s.members))):
            pods = sorted((pod for pod in pod_set.members if pod.waiting), key=_largest_first)
            required = pod_set.required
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
            if choice := self._assign_all(start, pods, nodes, ceiling):
                best, ceiling = choice, choice.total.cost
        return best

    def _assign_all(
        self, start: GangChoice, pods: list[Pod], nodes: set[str], ceiling: Cost | None
    ) -> GangChoice | None:
        candidates, steps = self._candidates, self._steps
        world = start.world.fork()
        choice = GangChoice(
            world, list(start.assignments), list(start.groups), start.total, start.cut_short
        )
        survey: Survey | None = None
        changed: Collection[str] = ()
        for pod in pods:
            steps.left = self._allowance
            view = world.fork()
            fitter = Fitter(view, pod, steps, ignore_taints=frozenset({self._hold_key}))
            last, survey = survey, Survey(view, fitter, candidates, steps)
            if last and last.question is not None and last.question is survey.question:
                survey.carry_on(last, changed)
            else:
                fitter.screen()
                survey.cover(nodes)
            spent = Selection(spent=choice.total.spent)
            found = choose_victims(survey, candidates, steps, start=spent)
            if found.selection is None:
                if ceiling is None:
                    self.reasons.update(found.reasons + survey.reasons())
                    self.most_assigned = max(self.most_assigned, len(choice.assignments))
                return None
            victims = pods_of(found.selection.groups)
            choice.total = choice.total.joined(found.selection)
            if ceiling is not None and choice.total.cost >= ceiling:
                return None
            for victim in victims:
                vacate(world, victim)
            assignment = PodAssignment(pod, found.node)
            assume(world, assignment, steps)
            changed = {found.node, *(victim.node for victim in victims)}
            choice.assignments.append(assignment)
            choice.groups += found.selection.groups
            choice.cut_short |= found.cut_short
        return choice

    def _spare(self, world: Cluster, choice: GangChoice) -> None:
        self._steps.left = self._allowance * max(len(choice.assignments), 1)
        check = AssignmentCheck(world, choice.assignments, self._hold_key, self._steps)
        choice.groups = check.needed(choice.groups)
        too_many = len(choice.groups) * len(choice.assignments) > _REASSIGNMENT_LIMIT
        if too_many or not self._gang.admitted_by_makeway:
            return
        for group in costliest_first(choice.groups):
            rest = [other for other in choice.groups if other is not group]
            assignments = place_gang(world_with(world, pods_of(rest)), self._gang, self._steps)
            if assignments and all(assignment.node in self._nodes for assignment in assignments):
                choice.groups, choice.assignments = (
                    rest,
                    [PodAssignment(assignment.pod, assignment.node) for assignment in assignments],
                )


def _largest_first(pod: Pod) -> tuple[Sequence[int], str]:
    requests = pod.needs.requests
    extended = sum(amount for name, amount in requests.items() if "/" in name)
    size = len(pod.needs.claims), extended, requests.get("cpu", 0), requests.get("memory", 0)
    return [-amount for amount in size], pod.name
