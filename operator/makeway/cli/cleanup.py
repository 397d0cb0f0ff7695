"""`makeway cleanup`: remove all that a stopped operator may have left in the scheduler's way."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import typer
from msgspec.structs import replace

from makeway.cli import options
from makeway.cli.output import Row, counted, print_data, say, warn
from makeway.cli.snapshot.capture import View, view_of
from makeway.cli.snapshot.live import (
    WEBHOOK_KINDS,
    find,
    read_operator,
    take_capture,
    webhook_path,
    with_client,
)
from makeway.controllers.kueue.keep_out import release
from makeway.controllers.preemption.status import save_record
from makeway.kube.actions.detach import reattach
from makeway.kube.actions.gates import ungate
from makeway.kube.actions.holds import nominate, set_hold
from makeway.kube.actions.notices import withdraw_notice
from makeway.kube.client.api import Api
from makeway.kube.client.http import ApiClient, StatusError
from makeway.kube.client.login import connect
from makeway.kube.client.retry import retry_while_overloaded
from makeway.kube.concurrency import gather_bounded
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.errors import MakewayError
from makeway.model.kinds import KIND_OF
from makeway.model.kueue import KueueWorkload
from makeway.model.meta import Object, key_of
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption, Why
from makeway.planning.preemption.endings import Ending, ended
from makeway.planning.preemption.records import with_observed_states
from makeway.planning.relocation.replacements import is_detached, replacement_of
from makeway.planning.snapshot import Snapshot


class Removed(Row, frozen=True, kw_only=True):
    what: str
    kind: str
    key: str
    error: str = ""


@dataclass(frozen=True)
class _Step:
    what: str
    kind: str
    key: str
    remove: Callable[[], Awaitable[object]]


def command(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    hold_taint_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="The operator's --hold-taint-key, if its Lease is gone."),
    ] = None,
    namespace: options.OwnNamespace = keys.NAMESPACE,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Undo every hold, gate, notice, move and webhook of makeway. Stop the operator first."""
    work = partial(_clean, namespace=namespace, hold_key=hold_taint_key, dry_run=dry_run)
    results = with_client(connect(kubeconfig, context), work)
    if output is not options.Format.TEXT:
        print_data({"dryRun": dry_run, "items": results}, output)
    else:
        for result in results:
            say(_in_words(result, dry_run))
        if not results:
            say("Nothing is left to clean up.")
    if failed := sum(bool(result.error) for result in results):
        raise MakewayError(f"{counted(failed, 'step')} failed; it is safe to run cleanup again")


def _in_words(result: Removed, dry_run: bool) -> str:
    verb = "close" if result.kind == "Preemption" else "remove"
    thing = f"{result.what} from " * bool(result.what) + f"{result.kind} {result.key}"
    if result.error:
        return f"failed to {verb} {thing}: {result.error}"
    return f"would {verb} {thing}" if dry_run else f"{verb}d {thing}"


async def _clean(
    client: ApiClient, *, namespace: str, hold_key: str | None, dry_run: bool
) -> list[Removed]:
    operator = await read_operator(client, namespace)
    if operator.leader:
        warn(
            f"an operator is still running, or was until seconds ago ({operator.leader}). "
            "If so, it puts back its webhooks and holds: stop it, then run cleanup again"
        )
    # The webhooks go before the pods are listed, so that no pod is gated behind the list.
    results = await _carry_out([step async for step in _webhook_steps(client)], dry_run)
    kinds = [KIND_OF[stored] for stored in (Pod, Node, Preemption, KueueWorkload)]
    view = view_of(await take_capture(client, operator, kinds, events=False))
    cluster = view.cluster
    api = Api(client)
    hold_keys = {keys.HOLD_TAINT, operator.settings.hold_taint_key, *filter(None, [hold_key])}
    holds = list(_hold_steps(api, cluster, hold_keys))
    for steps in (holds, _pod_steps(api, cluster, held={step.key for step in holds})):
        results += await _carry_out(list(steps), dry_run)
    results += await _carry_out(list(_keep_out_steps(api, view)), dry_run)
    # Last, since a record may be all that tells which key its holds have.
    results += await _carry_out(list(_record_steps(api, view)), dry_run)
    for (stored, key), cause in cluster.unreadable.items():
        warn(f"{stored.__name__} {key} cannot be read, and was left as it is: {cause}")
    return results


async def _carry_out(steps: list[_Step], dry_run: bool) -> list[Removed]:
    async def one(step: _Step) -> Removed:
        result = Removed(what=step.what, kind=step.kind, key=step.key)
        try:
            if not dry_run:
                await retry_while_overloaded(step.remove)
        except MakewayError as error:
            if not (isinstance(error, StatusError) and error.status == 404):
                return replace(result, error=str(error))
        return result

    return await gather_bounded(map(one, steps))


async def _webhook_steps(client: ApiClient) -> AsyncIterator[_Step]:
    for kind in WEBHOOK_KINDS:
        if await find(client, path := webhook_path(kind), Object):
            yield _Step(
                "", kind, keys.WEBHOOK_CONFIGURATION, partial(client.request, "DELETE", path)
            )


def _hold_steps(api: Api, cluster: Cluster, hold_keys: set[str]) -> Iterator[_Step]:
    held = (node for record in cluster.all(Preemption).values() for node in record.status.nodes)
    recorded = {(node.name, node.hold) for node in held if node.hold}
    for name, node in sorted(cluster.nodes.items()):
        held_by = [t.key for t in node.taints if t.key in hold_keys or (name, t.value) in recorded]
        # A hold that someone else has removed leaves its annotations.
        for key in held_by or [keys.HOLD_TAINT] * (keys.BEFORE_HOLD in node.hold_annotations):
            yield _Step(f"hold {key}", "Node", name, partial(set_hold, api, node, key, lambda: ""))


def _pod_steps(api: Api, cluster: Cluster, held: set[str]) -> Iterator[_Step]:
    nominees = {
        key_of(record.spec.preemptor.namespace, name)
        for record in cluster.indexed(Preemption, "open").values()
        for node in record.status.nodes
        for name in node.pods
    }
    for key, pod in sorted(cluster.pods.items()):
        # The scheduler leaves the nomination of a pod that never preempts, and keeps its room.
        # With the records gone, such a pod's nomination for a held node can only be makeway's.
        ours = key in nominees or (pod.never_preempts and pod.nominated_node in held)
        if ours and pod.waiting and pod.nominated_node:
            yield _Step("nomination", "Pod", key, partial(nominate, api, pod, ""))
        for gate in (keys.WORKLOAD_GATE, keys.PLACEMENT_GATE, keys.HOLD_GATE):
            if gate in pod.gates:
                yield _Step(f"gate {gate}", "Pod", key, partial(ungate, api, pod, gate))
        if keys.EVICT_AT in pod.annotations:
            yield _Step(f"notice {keys.EVICT_AT}", "Pod", key, partial(withdraw_notice, api, pod))
        if is_detached(pod) and not pod.terminating:
            undo = partial(reattach, api, pod, _replacement(cluster, pod))
            yield _Step(f"label {keys.MOVING}", "Pod", key, undo)


def _replacement(cluster: Cluster, pod: Pod) -> Pod | None:
    for record in cluster.indexed(Preemption, ("victim", pod.key)).values():
        for victim in record.status.victims if record.open else ():
            if victim.uid == pod.uid:
                return replacement_of(cluster, victim)
    return None


def _keep_out_steps(api: Api, view: View) -> Iterator[_Step]:
    for key, workload in sorted(view.cluster.indexed(KueueWorkload, "kept-out").items()):
        let_in = partial(release, api, workload, "`makeway cleanup` was run", view.now)
        yield _Step("requeue delay", "Workload", key, let_in)


def _record_steps(api: Api, view: View) -> Iterator[_Step]:
    snapshot = Snapshot(view.cluster, now=view.now, settings=view.settings)
    ending = Ending(Why.CLEANUP, "Closed by `makeway cleanup`")
    for name, record in sorted(view.cluster.indexed(Preemption, "open").items()):
        status = ended(snapshot, with_observed_states(view.cluster, record), ending)
        yield _Step("", "Preemption", name, partial(save_record, api, record, status, view.now))
