"""What `makeway status` shows, in the shape of its JSON."""

from collections.abc import Collection, Iterator

from msgspec.structs import asdict

from makeway.cli.explain.answer import ReasonRow, RecordRow, SubjectRow, record_row
from makeway.cli.explain.explanation import explain_gang, explain_pod, waiting_gang
from makeway.cli.output import Row
from makeway.cli.snapshot.capture import View
from makeway.cli.status.devices import DeviceGroup, dra_groups, extended_groups
from makeway.model.cluster import Cluster, NodeState
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.registry import gang_from
from makeway.model.meta import Stored, epoch
from makeway.model.pod import Pod
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.policies.taint import TaintPolicy
from makeway.model.preemption import Action, Preemption, RecordedVictim, VictimState
from makeway.model.workloads import Workload
from makeway.planning.kueue.taints import may_taint
from makeway.planning.placement.stranded_devices import DeviceTotals, stranded_devices


class NodeRow(Row, frozen=True, kw_only=True):
    name: str
    ready: bool
    cordoned: bool
    cpu_percent: int
    memory_percent: int
    pods: int
    hold: str
    """The value of the hold taint. A node on which it would fail a gang is held without."""
    held_for: tuple[str, ...]
    draining: tuple[str, ...]
    """Its taints and conditions that a TaintPolicy drains for."""
    device_groups: tuple[DeviceGroup, ...]

    @property
    def eventful(self) -> bool:
        tainted = any(group.tainted for group in self.device_groups)
        held = self.hold or self.held_for
        return bool(held or self.draining or tainted or self.cordoned or not self.ready)


class WaiterRow(Row, frozen=True, kw_only=True):
    subject: SubjectRow
    waiting_seconds: int
    outcome: str
    dry_run: bool
    summary: str
    reasons: tuple[ReasonRow, ...]


class MoveRow(Row, frozen=True, kw_only=True):
    namespace: str
    name: str
    action: Action
    node: str
    to: str
    replacement: str
    progress: str


class OpenPreemption(RecordRow, frozen=True, kw_only=True):
    nodes: tuple[str, ...]
    victims: int
    """A pod that is moved is none."""
    evicted: int
    moves: tuple[MoveRow, ...]


class DrainRow(Row, frozen=True, kw_only=True):
    policy: str
    taint: str
    nodes: int
    workloads_remaining: int
    pods_remaining: int
    message: str


class PolicyRow(Row, frozen=True, kw_only=True):
    kind: str
    name: str
    mode: str


class Overview(Row, frozen=True, kw_only=True):
    leader: str
    paused: bool
    dry_run: bool
    policies: tuple[PolicyRow, ...]
    nodes: tuple[NodeRow, ...]
    shared_devices: tuple[DeviceGroup, ...]
    """Devices that are not tied to one node."""
    device_totals: tuple[DeviceTotals, ...]
    """Of the whole cluster, whichever nodes are shown."""
    waiters: tuple[WaiterRow, ...]
    waiters_left_out: int
    preemptions: tuple[OpenPreemption, ...]
    drains: tuple[DrainRow, ...]


def overview_of(
    view: View, *, nodes: Collection[str] = (), namespace: str | None = None, limit: int | None
) -> Overview:
    """`limit` bounds the waiters, since each costs a plan. No `nodes` means all of them."""
    cluster = view.cluster
    waiting = [w for w in _waiting(view) if namespace in (None, _source(w).namespace)]
    waiting.sort(key=lambda w: (-w.priority, _since(w), _source(w).key))
    shown = waiting[:limit]
    records = sorted(cluster.indexed(Preemption, "open").values(), key=lambda record: record.name)
    return Overview(
        leader=view.leader,
        paused=cluster.paused,
        dry_run=view.settings.dry_run,
        policies=tuple(
            PolicyRow(kind=type(policy).__name__, name=policy.name, mode=policy.spec.mode)
            for policy in all_policies(cluster)
        ),
        nodes=tuple(_node_row(view, cluster.states[n]) for n in sorted(nodes or cluster.states)),
        shared_devices=tuple(dra_groups(cluster, "")),
        device_totals=tuple(stranded_devices(cluster)),
        waiters=tuple(_waiter(view, waiter) for waiter in shown),
        waiters_left_out=len(waiting) - len(shown),
        preemptions=tuple(map(_open_preemption, records)),
        drains=tuple(_drains(cluster)),
    )


def all_policies(cluster: Cluster) -> Iterator[PreemptionPolicy | TaintPolicy | PlacementPolicy]:
    yield from (policy for _, policy in sorted(cluster.all(PreemptionPolicy).items()))
    yield from (policy for _, policy in sorted(cluster.all(TaintPolicy).items()))
    yield from (policy for _, policy in sorted(cluster.all(PlacementPolicy).items()))


def _waiting(view: View) -> list[Pod | Gang]:
    """A gang stands for all its members."""
    cluster = view.cluster
    unadmitted = cluster.indexed(Workload, "waiting").values()
    gangs = {source.uid: gang_from(cluster, source) for source in unadmitted}
    counted = {pod.key for gang in gangs.values() for pod in gang.members}
    pods = []
    for pod in cluster.indexed(Pod, "waiting").values():
        if pod.key in counted:
            continue
        if gang := waiting_gang(view, pod):
            gangs[gang.source.uid] = gang
            counted.update(member.key for member in gang.members)
        else:
            pods.append(pod)
    return [*gangs.values(), *pods]


def _source(waiter: Pod | Gang) -> Stored:
    return waiter.source if isinstance(waiter, Gang) else waiter


def _since(waiter: Pod | Gang) -> float:
    if isinstance(waiter, Pod):
        return waiter.created
    created = epoch(waiter.source.metadata.creation_timestamp) or 0.0
    return min((pod.created for pod in waiter.members if pod.waiting), default=created)


def _waiter(view: View, waiter: Pod | Gang) -> WaiterRow:
    if isinstance(waiter, Gang):
        answer = explain_gang(view, waiter)
    else:
        answer = explain_pod(view, waiter.namespace, waiter.name)
    return WaiterRow(
        subject=answer.subject,
        waiting_seconds=max(int(view.now - _since(waiter)), 0),
        outcome=answer.outcome,
        dry_run=answer.dry_run,
        summary=answer.summary,
        reasons=answer.reasons,
    )


def _node_row(view: View, state: NodeState) -> NodeRow:
    cluster, node = view.cluster, state.node
    hold = node.taint(view.settings.hold_taint_key)
    records = cluster.indexed(Preemption, ("holds", node.name)).values()
    held = hold or (records and not may_taint(cluster, node.name, view.settings))
    taints = {taint.key for taint in node.taints if taint.blocks}
    draining = {
        key
        for spec in (policy.spec for policy in cluster.all(TaintPolicy).values())
        if spec.mode == "Enforce"
        for key in (
            *(taints & {*spec.drain_taints}),
            *({*node.conditions} & {*spec.drain_conditions}),
        )
    }
    return NodeRow(
        name=node.name,
        ready=node.ready,
        cordoned=node.cordoned,
        cpu_percent=_percent(state, "cpu"),
        memory_percent=_percent(state, "memory"),
        pods=len(state.pods),
        hold=(hold.value or hold.key) if hold else "",
        held_for=tuple(sorted(record.spec.preemptor.key for record in records)) if held else (),
        draining=tuple(sorted(draining)),
        device_groups=(*dra_groups(cluster, node.name), *extended_groups(cluster, state)),
    )


def _percent(state: NodeState, resource: str) -> int:
    total = state.node.allocatable.get(resource, 0)
    return round(100 * (total - state.free[resource]) / total) if total else 0


def _open_preemption(record: Preemption) -> OpenPreemption:
    listed = [victim for victim in record.status.victims if victim.state != VictimState.SPARED]
    victims = [victim for victim in listed if victim.action in (None, Action.EVICT)]
    return OpenPreemption(
        **asdict(record_row(record)),
        nodes=tuple(node.name for node in record.status.nodes),
        victims=len(victims),
        evicted=sum(victim.state != VictimState.PLANNED for victim in victims),
        moves=tuple(
            MoveRow(
                namespace=victim.namespace,
                name=victim.name,
                action=victim.action,
                node=victim.node,
                to=victim.to,
                replacement=victim.move.replacement if victim.move else "",
                progress=_progress(victim),
            )
            for victim in listed
            if victim.action and victim.action != Action.EVICT
        ),
    )


def _progress(victim: RecordedVictim) -> str:
    move, evicted = victim.move, victim.state != VictimState.PLANNED
    if move and move.failure:
        return f"failed: {move.failure}"
    if move and move.ready_at:
        return "done" if evicted else "the replacement is Ready"
    if move and move.replacement:
        return "the replacement is not Ready yet"
    if move and move.started_at:
        return "waiting for a replacement"
    return "gone before its move" if evicted else "not started"


def _drains(cluster: Cluster) -> Iterator[DrainRow]:
    for name, policy in sorted(cluster.all(TaintPolicy).items()):
        for drain in policy.status.drains:
            if drain.nodes:
                yield DrainRow(
                    policy=name,
                    taint=drain.taint,
                    nodes=drain.nodes,
                    workloads_remaining=drain.workloads_remaining,
                    pods_remaining=drain.pods_remaining,
                    message=drain.message,
                )
