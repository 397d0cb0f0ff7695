"""A chosen set of victims as a plan lists them: in eviction order, with what each frees."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from makeway.fit.dra import claims_freed, held_devices
from makeway.model.pod import Pod
from makeway.model.units import format_amount
from makeway.planning.preemption.plan import FailedJob, Victim
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.preemption.victims.candidates import Candidates, VictimGroup, pods_of
from makeway.planning.preemption.victims.job_failures import JobAtRisk
from makeway.planning.preemption.victims.work_lost import DEVICE, started_at, work_of


def list_victims(
    preemptor: Preemptor, groups: Sequence[VictimGroup], candidates: Candidates
) -> tuple[Victim, ...]:
    """Those within a budget first, so that a refusal wastes least; then those that break one."""
    cluster, budgets = candidates.snapshot.cluster, candidates.budgets
    whole = {pod.key for group in groups if group.workload for pod in group.pods}
    groups = [group for group in groups if group.workload or group.pods[0].key not in whole]
    gone = {pod.key for pod in pods_of(groups)}
    wanted = sorted({name for pod in preemptor.pods for name in pod.needs.requests} - {"pods"})

    # The budget goes to the pods that may not break it.
    charged: Counter[str] = Counter()
    overriding = set()
    for pod in sorted(pods_of(groups), key=lambda pod: (candidates.may_override(pod), pod.key)):
        if budget := budgets.charged(pod):
            charged[budget.key] += 1
            if charged[budget.key] > budgets.allowed(budget.key):
                overriding.add(pod.key)

    failed_jobs = _failed_jobs(pods_of(groups), candidates)

    def victim(pod: Pod, group: VictimGroup, notice: float) -> Victim:
        requests = pod.needs.requests
        amounts = (f"{r}={format_amount(r, requests[r])}" for r in wanted if r in requests)
        granting, protection = candidates.granting_policies(pod), candidates.policies.terms(pod)
        work = work_of(cluster, pod, candidates.now)
        return Victim(
            pod=pod,
            frees=(*held_devices(cluster, pod), *amounts),
            claims=tuple(claim.name for claim in claims_freed(cluster, gone, pod)),
            policy=granting[0],
            policies=tuple(dict.fromkeys((*granting, *protection.policies))),
            budget=next((budget.name for budget in budgets.covering(pod)), ""),
            overrides_budget=pod.key in overriding,
            notice=notice,
            not_before=group.not_before,
            workload=group.workload,
            owner=candidates.owner(pod),
            started=started_at(pod),
            devices=work.devices / DEVICE,
            work_lost=work.lost / DEVICE,
            weighted_work_lost=work.lost * protection.weight / DEVICE,
            fails_job=failed_jobs.get(pod.key),
        )

    def order(group: VictimGroup) -> tuple[bool, bool, str]:
        unbudgeted = not any(budgets.covering(pod) for pod in group.pods)
        return unbudgeted, any(pod.key in overriding for pod in group.pods), group.pods[0].key

    return tuple(
        victim(pod, group, notice)
        for group in sorted(groups, key=order)
        for notice in [candidates.notice(group)]
        for pod in group.pods
    )


def _failed_jobs(victims: Sequence[Pod], candidates: Candidates) -> dict[str, FailedJob]:
    """By the key of each victim whose Job fails."""
    cluster, now = candidates.snapshot.cluster, candidates.now
    by_job: dict[JobAtRisk, dict[str, Pod]] = defaultdict(dict)
    for pod in victims:
        if risk := candidates.job_at_risk(pod):
            by_job[risk][pod.key] = pod
    failed: dict[str, FailedJob] = {}
    for risk, gone in by_job.items():
        if risk.fails_without(gone.values()):
            others = [work_of(cluster, pod, now).lost for pod in risk.pods if pod.key not in gone]
            job = FailedJob(risk.job.name, len(others), sum(others) / DEVICE)
            failed |= dict.fromkeys(gone, job)
    return failed
