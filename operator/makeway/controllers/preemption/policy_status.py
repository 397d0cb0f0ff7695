"""The status of a PreemptionPolicy: that it is applied, its likely mistakes, and who waits."""

from collections.abc import Iterator

import msgspec

from makeway.controllers.conditions import with_condition
from makeway.controllers.preemption.waiters import Waiters
from makeway.controllers.runtime import Runtime
from makeway.model.core import PriorityClass
from makeway.model.policies import PreemptionPolicy, PreemptionPolicyStatus, Waiter
from makeway.model.reasons import summarize

_LISTED = 20


async def write_policy_status(runtime: Runtime, waiters: Waiters, name: str) -> None:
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
    generation = policy.metadata.generation
    status = PreemptionPolicyStatus(
        conditions=with_condition(
            policy.status.conditions, "Ready", True, reason, message, generation
        ),
        waiting=len(waiting),
        waiters=tuple(_waiter(waiters, member) for _, member in waiting[:_LISTED]),
    )
    if status != policy.status:
        body = {"waiters": None, **msgspec.to_builtins(status)}
        await runtime.api.patch(policy, {"status": body}, subresource="status")


def _waiter(waiters: Waiters, member: str) -> Waiter:
    kind, namespace, name = member.split("/")
    reasons = waiters.by_member[member].decision.reasons
    return Waiter(
        kind="Pod" if kind == "Pod" else "Workload",
        namespace=namespace,
        name=name,
        reason=reasons[0].code.value,
        message=summarize(reasons),
    )


def _warnings(runtime: Runtime, policy: PreemptionPolicy) -> Iterator[str]:
    spec, classes = policy.spec, runtime.cluster.all(PriorityClass)
    matches = [rule.match for rule in spec.protect]
    take_over = spec.preempt.take_over if spec.preempt else ()
    if spec.preempt:
        matches += [spec.preempt.for_, spec.preempt.from_]
    named = {*take_over, *(name for match in matches for name in match.priority_class_names)}
    for name in sorted(named.difference(classes)):
        yield f"PriorityClass {name} does not exist"
    for name in take_over:
        if name in classes and classes[name].preemption_policy != "Never":
            yield f"takeOver has no effect on {name}, whose preemptionPolicy is not Never"
    if any(rule.guard for rule in spec.protect) and not runtime.serves_webhooks:
        yield "guard has no effect, since the operator runs without --webhook-address"
