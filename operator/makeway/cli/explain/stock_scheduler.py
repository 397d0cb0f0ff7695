"""Whom the stock scheduler will delete for a pod, and what that breaks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from makeway.cli.explain.answer import Answer, pod_row
from makeway.cli.output import counted, some
from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.fit.whatif import assume, vacate
from makeway.model.pod import Pod
from makeway.model.reservations import PodAssignment
from makeway.planning.pdb import Budgets
from makeway.planning.policy import Policies
from makeway.planning.preemption.default_preemption import scheduler_victims_leaving, stock_victims
from makeway.planning.preemption.guard import Guard
from makeway.planning.preemption.planner import FULL_STEPS
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.preemption.victims.candidates import start_of
from makeway.planning.snapshot import Snapshot

_SAMPLED_ABOVE = 100  # nodes: the scheduler's minCandidateNodesAbsolute


def with_scheduler_victims(snapshot: Snapshot, preemptor: Preemptor, answer: Answer) -> Answer:
    """For an answer in which makeway evicts nobody: the scheduler may, and that matters most."""
    if not preemptor.meets_the_scheduler or preemptor.not_ready(snapshot.settings):
        return answer
    leaving = {v.key: v for pod in preemptor.pods for v in scheduler_victims_leaving(snapshot, pod)}
    if leaving:
        summary = f"The stock scheduler has deleted {counted(len(leaving), 'pod')} for it."
        rows = tuple(map(pod_row, leaving.values()))
        return replace(answer, summary=summary, scheduler_victims=rows)
    victims, tied = _predict(snapshot, preemptor.pods)
    if not victims:
        return answer
    budgets = Budgets(snapshot)
    broken = _over_budget(budgets, victims)
    rows = tuple(
        replace(
            pod_row(pod),
            budget=", ".join(budget.name for budget in budgets.covering(pod)),
            overrides_budget=pod.key in broken,
        )
        for pod in victims
    )
    nodes = some({pod.node for pod in victims})
    summary = (
        f"The stock scheduler, not makeway, will delete {counted(len(rows), 'pod')} on {nodes}"
    )
    if broken:
        summary += f", which breaks PodDisruptionBudget {some(set(broken.values()))}"
    notes = list(_ignored_terms(snapshot, victims))
    if tied:
        notes.append("Other nodes suit the scheduler as well, so it may choose victims there.")
    if len(snapshot.cluster.states) > _SAMPLED_ABOVE:
        notes.append("In a cluster this large the scheduler samples nodes, and may choose others.")
    if answer.dry_run:
        notes.insert(0, f"In the dry run: {answer.summary}")
    return replace(answer, summary=f"{summary}.", scheduler_victims=rows).noting(*notes)


def _predict(snapshot: Snapshot, pods: Sequence[Pod]) -> tuple[list[Pod], bool]:
    """The victims, and whether chance has a say. The scheduler takes a gang's pods one by one."""
    found: list[Pod] = []
    tied = False
    if all(pod.never_preempts for pod in pods):
        return found, tied
    world = snapshot.cluster.fork()
    snapshot = replace(snapshot, cluster=world)
    steps = StepLimit(FULL_STEPS + 100 * len(world.states))
    with suppress(Refused, Exhausted):
        for pod in pods:
            fitter, guard = Fitter(world, pod, steps), Guard(snapshot, Policies(world))
            fits = (name for name in sorted(world.states) if fitter.fits(world.states[name]))
            if not (node := next(fits, "")):
                choices = [] if pod.never_preempts else sorted(_choices(snapshot, fitter, guard))
                if not choices:
                    continue
                rank, node, victims = choices[0]
                if not snapshot.settings.dry_run and guard.objection(victims, pod.priority):
                    continue
                tied |= any(other[0] == rank for other in choices[1:2])
                found += victims
                for victim in victims:
                    vacate(world, victim)
            assume(world, PodAssignment(pod, node), steps)
    return found, tied


def _choices(
    snapshot: Snapshot, fitter: Fitter, guard: Guard
) -> Iterator[tuple[tuple[float, ...], str, list[Pod]]]:
    """Each node on which it can make room, ranked as by its pickOneNodeForPreemption."""
    for name, state in snapshot.cluster.states.items():
        if victims := stock_victims(snapshot, fitter, state, guard.budgets):
            top = max(pod.priority for pod in victims)
            rank = (
                len(_over_budget(guard.budgets, victims)),
                top,
                sum(pod.priority + 2**31 for pod in victims),
                len(victims),
                -min(start_of(pod) for pod in victims if pod.priority == top),
            )
            yield rank, name, victims


def _over_budget(budgets: Budgets, victims: Sequence[Pod]) -> dict[str, str]:
    """The key of the budget that is broken, by the key of each pod that is one too many."""
    spent: Counter[str] = Counter()
    broken = {}
    for pod in victims:
        for budget in budgets.covering(pod):
            spent[budget.key] += 1
            if spent[budget.key] > budget.status.disruptions_allowed:
                broken[pod.key] = budget.key
    return broken


def _ignored_terms(snapshot: Snapshot, victims: Sequence[Pod]) -> Iterator[str]:
    protections = [t for t in map(Policies(snapshot.cluster).terms, victims) if not t.guard]
    if names := {name for terms in protections for name in terms.policies}:
        yield (
            f"The scheduler ignores the protect rules of policy {some(names)}."
            " Set `guard` on them, or list the preemptor's class in `takeOver`."
        )
