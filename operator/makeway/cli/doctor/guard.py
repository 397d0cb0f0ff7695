"""The check of `makeway doctor` that the guard does not keep the stock scheduler spinning."""

from makeway.cli.doctor.finding import Finding, Install, passed, warning
from makeway.cli.output import some
from makeway.cli.snapshot.live import list_events
from makeway.controllers.webhooks.guard import GUARDED
from makeway.kube.client.http import StatusError
from makeway.kube.client.retry import retry_while_overloaded
from makeway.model.meta import key_of
from makeway.model.preemption import Preemption
from makeway.planning.policy import Policies
from makeway.planning.preemption.guard import Guard
from makeway.planning.snapshot import Snapshot

_LASTING = 15
"""Seconds: until then, makeway may be about to make the room itself."""
_MOST_PODS = 50


async def check_guard(install: Install) -> list[Finding]:
    """An Event says that the scheduler has asked for a pod, and the view that it still does."""
    view, cluster = install.view, install.view.cluster
    policies = Policies(cluster)
    if not (policies.guarding and view.leader):
        return []
    try:
        events = await retry_while_overloaded(lambda: list_events(install.client, GUARDED))
    except StatusError as error:
        return [warning("guard", f"not checked: {error}")]
    events.sort(key=lambda event: event.time.timestamp() if event.time else 0, reverse=True)
    about = (event.involved_object for event in events if event.reporter == "makeway")
    asked_for = {p.key: p for o in about if (p := cluster.pod(key_of(o.namespace, o.name), o.uid))}
    snapshot = Snapshot(cluster=cluster, reservations=(), now=view.now, settings=view.settings)
    guard = Guard(snapshot, policies)
    helped = {each.spec.preemptor.uid for each in cluster.indexed(Preemption, "open").values()}
    refused = {
        (waiter.key, pod.key)
        for pod in list(asked_for.values())[:_MOST_PODS]
        for waiter in guard.refused_preemptors(pod)
        if waiter.uid not in helped
        and view.now - (waiter.unschedulable_since or view.now) > _LASTING
    }
    if not refused:
        return [passed("guard", "the scheduler is not kept retrying")]
    waiters, guarded = (some(set(keys)) for keys in zip(*refused, strict=True))
    return [
        warning(
            "guard",
            f"the scheduler keeps trying to preempt {guarded} for {waiters}, and is refused",
            "make room (see `makeway explain`), or move the waiting pod to a `takeOver` class",
        )
    ]
