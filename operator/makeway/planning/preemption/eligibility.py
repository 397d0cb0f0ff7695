"""Whether a pod is makeway's to preempt for, or the stock scheduler's."""

from collections.abc import Iterator

from makeway.fit.fitter import DEVICE_CODES, Fitter
from makeway.fit.obstacle import StepLimit
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.planning.policy import Policies, after
from makeway.planning.preemption.default_preemption import scheduler_victims_leaving, stock_victims
from makeway.planning.preemption.guard import Guard
from makeway.planning.preemption.plan import Decision, blocked
from makeway.planning.preemption.victims.node_pruning import Survey
from makeway.planning.snapshot import Snapshot

_SCHEDULER_FIRST = 1.0
"""How long the scheduler gets to find victims that the guard lets go."""
LOOK_AGAIN = 10.0

LEFT_TO_SCHEDULER = Reason(Code.SCHEDULER_PREEMPTS)


class Trigger:
    """For a pod that the stock scheduler may preempt for. If both act, two sets of victims go."""

    def __init__(
        self, snapshot: Snapshot, policies: Policies, survey: Survey, steps: StepLimit
    ) -> None:
        self._snapshot = snapshot
        self._guarding = policies.guarding
        self._guard = Guard(snapshot, policies)
        self._pod = survey.fitter.pod
        self._survey = survey
        self._fitter = Fitter(snapshot.cluster, self._pod, steps)
        self._guarded = False

    def scheduler_acts(self) -> Decision | None:
        """The decision to stand back, if the scheduler is making room or can."""
        snapshot, pod = self._snapshot, self._pod
        if leaving := scheduler_victims_leaving(snapshot, pod):
            last = max(victim.gone_by or 0 for victim in leaving)
            return blocked(
                Reason(Code.ROOM_COMING), wake_at=last + snapshot.settings.release_margin
            )
        stand_back = blocked(LEFT_TO_SCHEDULER, wake_at=snapshot.now + LOOK_AGAIN)
        sets = self._victim_sets()
        if not self._guarding:
            return stand_back if next(sets, None) else None
        head_start_ends = after(pod.unschedulable_since or 0, _SCHEDULER_FIRST)
        if snapshot.now < head_start_ends:
            return blocked(LEFT_TO_SCHEDULER, wake_at=head_start_ends) if next(sets, None) else None
        # The scheduler keeps asking for the one node that it likes best, so it is stuck if the
        # guard refuses that one, whatever the others offer.
        possible = False
        for node, victims in sets:
            if self._guard.objection(victims, pod.priority):
                self._guarded = True
                return None
            if node == pod.nominated_node:
                return stand_back
            possible = True
        return stand_back if possible else None

    def fires(self, node: str) -> bool:
        """Whether devices or the guard are what makes a plan for that node necessary."""
        if self._guarded or self._survey.look(node).devices_block:
            return True
        state = self._snapshot.cluster.states[node]
        hold = frozenset({self._snapshot.settings.hold_taint_key})
        fitter = Fitter(self._snapshot.cluster, self._pod, StepLimit(10_000), ignore_taints=hold)
        return any(obstacle.reason.code in DEVICE_CODES for obstacle in fitter.obstacles(state))

    def _victim_sets(self) -> Iterator[tuple[str, list[Pod]]]:
        """The nodes on which the scheduler could make room, its nominee first."""
        survey = self._survey
        for_devices = self._snapshot.settings.scheduler_preempts_devices
        nodes = survey.nodes if for_devices else survey.not_blocked_by_devices()
        for name in sorted(nodes, key=lambda name: (name != self._pod.nominated_node, name)):
            state = self._snapshot.cluster.states[name]
            if victims := stock_victims(self._snapshot, self._fitter, state, self._guard.budgets):
                yield name, victims
