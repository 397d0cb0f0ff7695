"""Holds makeway's verdicts on a batch of cases against the real scheduler's, in three steps.

1. Does the pod fit now? It is nominated to a random node, so that the verdict on that very node
   is tested as well: the scheduler tries it first.
2. With every planned victim gone but one, or every possible victim if there is no plan, the pod
   must still not fit.
3. With the last victim gone, it must be bound.
"""

import contextlib
import random
import time
from dataclasses import dataclass, field

import msgspec

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.fit.pod_affinity import retried_late
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.reasons import Code, Reason
from makeway.planning.preemption.plan import Outcome
from makeway.planning.preemption.planner import decide
from makeway.planning.snapshot import Snapshot
from makeway.sandbox.components import Options
from makeway.sandbox.control_plane import ControlPlane
from tests.differential.case import URGENT, Case, key_of
from tests.differential.stage import Stage
from tests.harness.builders import in_parallel
from tests.harness.waiting import wait_for

FALSE_FIT, FALSE_NO_FIT = 'false "fits"', 'false "does not fit"'
UNPREDICTABLE = {Code.UNMODELLED, Code.SELECTOR_ERROR, Code.INVALID_POOL, Code.TOO_COMPLEX}
WITHHELD = {Code.POD_AFFINITY: "pod-affinity", Code.VOLUME_LIMIT: "attach-limit"}
"""Where makeway knows that evictions might work, and by design does not make them."""
CONTROLLERS = (  # the others would only add writes
    "serviceaccount-controller",
    "resourceclaim-controller",
    "ephemeral-volume-controller",
    "persistentvolume-binder-controller",
)
POLICY = msgspec.convert(
    {
        "metadata": {"name": "everything"},
        "spec": {"mode": "Enforce", "preempt": {"for": {}, "from": {}, "takeOver": [URGENT]}},
    },
    PreemptionPolicy,
)


@dataclass
class Trial:
    case: Case
    reasons: dict = field(default_factory=dict)
    """What makeway says is in the way, by node."""
    withheld: bool = False
    nominee: str = ""
    victims: list = field(default_factory=list)
    late: bool = False
    """makeway expects that the victims' going may not prompt the scheduler to try again."""
    outcome: str = ""
    disagreement: str = ""
    detail: str = ""

    @property
    def fitting(self):
        return [node for node, reasons in self.reasons.items() if not reasons]

    @property
    def unpredictable(self):
        codes = {node: {r.code for r in reasons} for node, reasons in self.reasons.items()}
        return [node for node in codes if codes[node] & UNPREDICTABLE]

    def disagree(self, kind, step, stage):
        said = {node: [r.message() for r in reasons] for node, reasons in self.reasons.items()}
        self.disagreement = kind
        self.detail = (
            f"seed {self.case.seed} {sorted(self.case.features)}: {kind} {step}\n"
            f"  makeway: {said}, nominee {self.nominee}, victims {self.victims}\n"
            f"  scheduler: {stage.explanation(self.case)}"
        )


def run(cases):
    """The finished trials of cases that share one new control plane."""
    trials = [Trial(case) for case in cases]
    with ControlPlane(Options(audit=False, kubelets=False, controllers=CONTROLLERS)) as plane:
        stage = Stage(plane, cases)
        stage.stop_scheduler()
        stage.build()
        waiting = _fits_now(stage, trials)
        planned = _too_few_victims(stage, waiting)
        _all_victims(stage, planned)
    return trials


def _fits_now(stage, trials):
    view = stage.view()
    for trial in trials:
        _predict(view, trial)
    probed = [trial for trial in trials if trial.fitting and len(trial.case.nodes) > 1]
    in_parallel(lambda trial: stage.nominate(trial.case, trial.nominee), probed)
    stage.start_scheduler()
    nodes = _verdicts(stage, trials, [trial for trial in trials if trial.fitting])
    for trial in trials:
        node = nodes[trial.case.name]
        if trial.fitting:
            trial.outcome = "fits"
            if not node or (trial.nominee in trial.fitting and node != trial.nominee):
                trial.disagree(FALSE_FIT, "now", stage)
        elif node:
            trial.outcome = "refused" if node in trial.unpredictable else "blocked"
        if node and node not in trial.fitting + trial.unpredictable:
            trial.disagree(FALSE_NO_FIT, "now", stage)
    return [trial for trial in trials if not trial.outcome]


def _predict(view, trial):
    case = trial.case
    states = [view.states[name] for name in case.node_names]
    try:
        fitter = Fitter(view, view.pods[key_of(case.subject)], StepLimit(1_000_000))
        fitter.prefilter()
        for state in states:
            obstacles = fitter.obstacles(state)
            assert fitter.fits(state) == bool(fitter.assign(state)) == (not obstacles), case.seed
            trial.reasons[state.node.name] = [obstacle.reason for obstacle in obstacles]
            trial.withheld |= any(_withheld(case, obstacle) for obstacle in obstacles)
    except Refused as refusal:
        trial.reasons = {name: [refusal.reason] for name in case.node_names}
    except Exhausted:
        trial.reasons = {name: [Reason(Code.TOO_COMPLEX)] for name in case.node_names}
    trial.nominee = random.Random(-case.seed).choice(case.node_names)


def _withheld(case, obstacle):
    return not obstacle.freeable and WITHHELD.get(obstacle.reason.code) in case.features


def _too_few_victims(stage, trials):
    stage.stop_scheduler()
    view = stage.view()
    view.put(POLICY)
    for pod in view.indexed(Pod, "nominated").values():  # the first step's probes promise nothing
        view.put(msgspec.structs.replace(pod, nominated_node=""))
    snapshot = Snapshot(view, now=time.time())
    planned_victims = set()
    for trial in trials:
        case = trial.case
        subject = view.pods[key_of(case.subject)]
        if subject.node:
            trial.outcome = "refused" if subject.node in trial.unpredictable else "blocked"
            if subject.node not in trial.unpredictable:
                trial.disagree(FALSE_NO_FIT, "on a later attempt", stage)
            continue
        _plan(snapshot, subject, trial)
        gone = trial.victims[:-1] if trial.outcome == "preempted" else map(key_of, case.evictable)
        planned_victims.update(gone, map(key_of, case.terminating))
    trials = [trial for trial in trials if not view.pods[key_of(trial.case.subject)].node]
    stage.remove(planned_victims)
    in_parallel(lambda trial: stage.forget_verdict(trial.case), trials)
    stage.start_scheduler()
    nodes = _verdicts(stage, trials, [])
    for trial in trials:
        early = trial.victims or trial.outcome == "blocked"
        if early and (node := nodes[trial.case.name]) and node not in trial.unpredictable:
            if trial.withheld:
                trial.outcome = "withheld"
            else:
                step = "with a victim spared" if trial.victims else "with every victim gone"
                trial.disagree(FALSE_NO_FIT, step, stage)
    return [trial for trial in trials if trial.outcome == "preempted"]


def _plan(snapshot, subject, trial):
    decision = decide(snapshot, subject)
    if decision.outcome == Outcome.BLOCKED and not decision.blocked_by(Code.ROOM_COMING):
        refused = trial.unpredictable or decision.blocked_by(*UNPREDICTABLE)
        trial.outcome = "refused" if refused else "blocked"
    else:
        trial.outcome = "preempted"
        view = snapshot.cluster
        victims = [victim.pod for victim in decision.plan.victims] if decision.plan else []
        leaving = [view.pods[key_of(pod)] for pod in trial.case.terminating]
        trial.victims = [pod.key for pod in victims]
        trial.late = retried_late(view, subject, victims + leaving)


def _all_victims(stage, trials):
    stage.remove({key for trial in trials for key in trial.victims})
    prompt = [trial for trial in trials if not trial.late]
    nodes = _verdicts(stage, trials, prompt)
    if late := [trial for trial in trials if trial.late and not nodes[trial.case.name]]:
        stage.start_scheduler()  # stands in for its retry of every pod after five minutes
        retried = _verdicts(stage, late, late)
        nodes |= {trial.case.name: retried[trial.case.name] for trial in late}
    for trial in trials:
        if not nodes[trial.case.name]:
            trial.disagree(FALSE_FIT, "with the victims gone", stage)


def _verdicts(stage, trials, hopeful):
    """The scheduler's node for each case, after all the time that the hopeful ones may need."""
    nodes = {}

    def all_have(trials, test):
        nodes.update(stage.verdicts())
        return all(test(trial.case.name) for trial in trials)

    wait_for(lambda: all_have(trials, nodes.__contains__), "a verdict on every pod")
    with contextlib.suppress(AssertionError):  # the caller names the ones that are not bound
        wait_for(lambda: all_have(hopeful, nodes.get), timeout=45)
    return nodes
