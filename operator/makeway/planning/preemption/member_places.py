"""The cheapest place for each member of a pod set in turn, within given nodes."""

from collections import Counter
from collections.abc import Sequence

from makeway.fit.dra.device_count import device_total, fewest_devices
from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import StepLimit
from makeway.fit.whatif import assume, vacate
from makeway.model.cluster import Cluster
from makeway.model.devices import ResourceSlice
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment
from makeway.planning.gangs.assignment import dependable
from makeway.planning.preemption.victims.candidates import Candidates
from makeway.planning.preemption.victims.cost import Selection
from makeway.planning.preemption.victims.node_pruning import Survey
from makeway.planning.preemption.victims.select_node import Choice, choose_victims

_STEPS_PER_MEMBER = 30  # what placing one costs besides the steps that it counts


class MemberPlaces:
    """Members that are alike share one survey, which is renewed only for nodes that change.

    A node that can take no second member is only ruled out. Its victims are removed from the world,
    which is the dearest step, when an unlike member or a failure makes that necessary.
    """

    def __init__(
        self,
        world: Cluster,
        nodes: set[str],
        candidates: Candidates,
        steps: StepLimit,
        allowance: int,
    ) -> None:
        """`allowance` is the steps for each member."""
        self._world = world.fork()
        self._nodes = nodes
        self._candidates = candidates
        self._steps = steps
        self._allowance = allowance
        self._ignored = frozenset({candidates.snapshot.settings.hold_taint_key})
        self._survey: Survey | None = None
        self._fewest_devices = 0
        self._changed: set[str] = set()
        self._deferred: list[tuple[PodAssignment, Sequence[Pod]]] = []
        self.steps_spent = 0

    def cheapest(self, pod: Pod, before: Selection) -> Choice:
        """`before` has what the earlier members' victims have spent."""
        self._steps.left = self._allowance
        start = Selection(spent=before.spent)
        found = choose_victims(self._survey_for(pod), self._candidates, self._steps, start=start)
        self.steps_spent += self._allowance - self._steps.left + _STEPS_PER_MEMBER
        if found.selection is None and self._deferred:
            self._apply_deferred()  # so that the full nodes give their reasons too
            return self.cheapest(pod, before)
        return found

    def reasons(self) -> Counter[Reason]:
        """For the member that has just found no place."""
        assert self._survey is not None
        return self._survey.reasons()

    def take(self, assignment: PodAssignment, victims: Sequence[Pod]) -> None:
        """Carry out what `cheapest` has just answered."""
        assert self._survey is not None
        if self._concerns_one_node(assignment, victims) and self._fills_node(assignment):
            self._survey.rule_out(assignment.node, Reason(Code.PROMISED))
            self._deferred.append((assignment, victims))
        else:
            self._apply(assignment, victims)

    @property
    def filled_nodes(self) -> int:
        """How many members, all alike, each have a node and its victims to themselves."""
        return len(self._deferred)

    def world(self) -> Cluster:
        """With every place taken so far."""
        self._apply_deferred()
        return self._world

    def _apply(self, assignment: PodAssignment, victims: Sequence[Pod]) -> None:
        for victim in victims:
            vacate(self._world, victim)
        assume(self._world, assignment, self._steps)
        self._changed.update([assignment.node, *(victim.node for victim in victims)])

    def _apply_deferred(self) -> None:
        left = self._steps.left
        for assignment, victims in self._deferred:
            self._apply(assignment, victims)
        self._steps.left, self._deferred = left, []

    def _survey_for(self, pod: Pod) -> Survey:
        view, last = self._world.fork(), self._survey
        fitter = Fitter(view, pod, self._steps, ignore_taints=self._ignored)
        if last and self._deferred and not self._changed and _same_answers(fitter, last.fitter):
            return last
        survey = Survey(view, fitter, self._candidates, self._steps)
        alike = last is not None and last.question is not None and last.question is survey.question
        if self._deferred and not alike:
            self._apply_deferred()
            return self._survey_for(pod)
        if last and alike:
            renewed = self._changed & self._nodes
            if renewed:  # a victim gang may have had a member on a node that is ruled out
                renewed -= {assignment.node for assignment, _ in self._deferred}
            survey.carry_on(last, renewed)
        else:
            renewed = self._nodes
            fitter.prefilter()
            survey.cover(renewed)
            self._fewest_devices = fewest_devices(view, pod, self._steps) if pod.needs.claims else 0
            self.steps_spent += len(renewed) // 2
        for node in map(view.nodes.__getitem__, renewed):
            if node.taints and node.ready and not dependable(node, pod):
                taint = next(taint for taint in node.taints if taint.effect == "NoExecute")
                survey.rule_out(node.name, Reason(Code.TAINT, taint.key))
        self._survey, self._changed = survey, set()
        return survey

    def _concerns_one_node(self, assignment: PodAssignment, victims: Sequence[Pod]) -> bool:
        """Whether the next such member's answer on every other node stays as it is."""
        needs = assignment.pod.needs
        return (
            not needs.volumes
            and all(claim.resource_claim_template_name for claim in needs.claims)
            and not self._world.indexed(ResourceSlice, ("node", ""))
            and all(victim.node == assignment.node for victim in victims)
        )

    def _fills_node(self, assignment: PodAssignment) -> bool:
        """Whether two such members would not fit there, whoever else left."""
        allocatable = self._world.nodes[assignment.node].allocatable
        requests = assignment.pod.needs.requests
        if any(0 < allocatable.get(name, 0) < 2 * amount for name, amount in requests.items()):
            return True
        return 2 * self._fewest_devices > device_total(self._world, assignment.node)


def _same_answers(a: Fitter, b: Fitter) -> bool:
    if a.context is None or b.context is None:
        return False
    return a.shape == b.shape and list(map(id, a.context)) == list(map(id, b.context))
