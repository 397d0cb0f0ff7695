"""The status of a PreemptionPolicy: that it is applied, its likely mistakes, and who waits."""

from collections.abc import Iterator

from makeway.controllers.policy_status import write_policy_status
from makeway.controllers.preemption.blocked_counts import BlockedCounts
from makeway.controllers.preemption.unschedulable_queue import UnschedulableQueue
from makeway.controllers.runtime import Runtime
from makeway.model.gangs.registry import ADAPTER_NAMED
from makeway.model.policies.preemption import PreemptionPolicy, PreemptionPolicyStatus, Waiter
from makeway.model.reasons import summarize
from makeway.planning.policy_lint import mistakes_in

_LISTED = 20
SCHEDULER_FREES_DEVICES = (
    "the stock scheduler has preempted a pod for its devices, so both may choose victims for one"
    " pod: run makeway with --scheduler-preempts-devices"
)


async def update_policy_status(
    runtime: Runtime, waiters: UnschedulableQueue, blocked: BlockedCounts, name: str
) -> None:
    policy = runtime.cluster.get(PreemptionPolicy, name)
    if policy is None:
        return
    waiting = sorted(
        (-group.priority, member)
        for member, group in waiters.by_member.items()
        if name in group.policies and group.decision.reasons
    )
    warnings = list(_warnings(runtime, policy))
    mode = "DryRun" if runtime.settings.dry_run else policy.spec.mode
    reason = "Paused" if runtime.cluster.paused else "Warnings" if warnings else mode
    message = "; ".join(warnings) or ("Enforced." if mode == "Enforce" else "Planning only.")
    status = PreemptionPolicyStatus(
        blocked=blocked.rows(policy),
        waiting=len(waiting),
        waiters=tuple(_waiter(waiters, member) for _, member in waiting[:_LISTED]),
    )
    await write_policy_status(runtime, policy, status, Ready=(True, reason, message))


def _waiter(waiters: UnschedulableQueue, member: str) -> Waiter:
    kind, namespace, name = member.split("/", 2)
    reasons = waiters.by_member[member].decision.reasons
    return Waiter(
        kind="Pod" if kind == "pod" else ADAPTER_NAMED[kind].kind_name,
        namespace=namespace,
        name=name,
        reason=reasons[0].code.value,
        message=summarize(reasons),
    )


def _warnings(runtime: Runtime, policy: PreemptionPolicy) -> Iterator[str]:
    yield from (mistake.message for mistake in mistakes_in(runtime.cluster, policy))
    if runtime.scheduler_freed_devices and policy.spec.preempt:
        yield SCHEDULER_FREES_DEVICES
    if any(rule.guard for rule in policy.spec.protect) and not runtime.serves_webhooks:
        yield "guard has no effect, since the operator runs without --webhook-address"
