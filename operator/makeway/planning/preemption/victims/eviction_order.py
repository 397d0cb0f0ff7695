"""A chosen set of victims as a plan lists them: in eviction order, with what each frees."""

from collections import Counter
from collections.abc import Sequence

from makeway.fit.dra import claims_freed, held_devices
from makeway.model.pod import Pod
from makeway.model.units import format_amount
from makeway.planning.preemption.plan import Victim
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.preemption.victims.candidates import Candidates, VictimGroup, pods_of


def list_victims(
    preemptor: Preemptor, groups: Sequence[VictimGroup], candidates: Candidates
) -> tuple[Victim, ...]:
    """Those within a budget first, so that a refusal wastes least; then those that break one."""
    cluster, budgets = candidates.snapshot.cluster, candidates.budgets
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

    def victim(pod: Pod, group: VictimGroup, notice: float) -> Victim:
        requests = pod.needs.requests
        amounts = (f"{r}={format_amount(r, requests[r])}" for r in wanted if r in requests)
        return Victim(
            pod=pod,
            frees=(*held_devices(cluster, pod), *amounts),
            claims=tuple(claim.name for claim in claims_freed(cluster, gone, pod)),
            policy=candidates.granting_policy(pod),
            budget=next((budget.name for budget in budgets.covering(pod)), ""),
            overrides_budget=pod.key in overriding,
            notice=notice,
            not_before=group.not_before,
            workload=group.workload,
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
