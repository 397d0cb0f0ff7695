"""What `makeway status` shows, in the shape of its JSON."""

from collections.abc import Collection, Iterator

from msgspec.structs import asdict

from makeway.cli.explain.answer import ReasonRow, RecordRow, SubjectRow, record_row
from makeway.cli.explain.explanation import explain_gang, explain_pod, waiting_gang
from makeway.cli.output import Row
from makeway.cli.snapshot.capture import View
from makeway.fit.dra import devices_of
from makeway.model import keys
from makeway.model.cluster import Cluster, NodeState
from makeway.model.devices import ResourceClaim
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.registry import gang_from
from makeway.model.meta import Stored, epoch, key_of
from makeway.model.pod import Pod
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.policies.taint import TaintPolicy
from makeway.model.preemption import Preemption, VictimState
from makeway.model.workloads import Workload


class Holder(Row, frozen=True, kw_only=True):
    kind: str
    """Pod, or ResourceClaim for a claim that no running pod has reserved."""
    namespace: str
    name: str
    priority: int | None = None
    count: int
    devices: tuple[str, ...] = ()
    state: str = ""


class DeviceGroup(Row, frozen=True, kw_only=True):
    source: str
    """A DRA driver, or an extended resource, whose devices have no names."""
    total: int
    used: int
    devices: tuple[str, ...] = ()
    holders: tuple[Holder, ...]


class NodeRow(Row, frozen=True, kw_only=True):
    name: str
    ready: bool
    cordoned: bool
    cpu_percent: int
    memory_percent: int
    pods: int
    hold: str
    held_for: tuple[str, ...]
    draining: tuple[str, ...]
    """Its taints that a TaintPolicy drains for."""
    device_groups: tuple[DeviceGroup, ...]

    @property
    def eventful(self) -> bool:
        return bool(self.hold or self.draining or self.cordoned or not self.ready)


class WaiterRow(Row, frozen=True, kw_only=True):
    subject: SubjectRow
    waiting_seconds: int
    outcome: str
    dry_run: bool
    summary: str
    reasons: tuple[ReasonRow, ...]


class OpenPreemption(RecordRow, frozen=True, kw_only=True):
    nodes: tuple[str, ...]
    victims: int
    evicted: int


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
        shared_devices=tuple(_dra_groups(cluster, "")),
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
    drained = {
        key
        for policy in cluster.all(TaintPolicy).values()
        if policy.spec.mode == "Enforce"
        for key in policy.spec.drain_taints
    }
    return NodeRow(
        name=node.name,
        ready=node.ready,
        cordoned=node.cordoned,
        cpu_percent=_percent(state, "cpu"),
        memory_percent=_percent(state, "memory"),
        pods=len(state.pods),
        hold=(hold.value or hold.key) if hold else "",
        held_for=tuple(sorted(record.spec.preemptor.key for record in records)) if hold else (),
        draining=tuple(sorted({t.key for t in node.taints if t.blocks} & drained)),
        device_groups=(*_dra_groups(cluster, node.name), *_extended_groups(cluster, state)),
    )


def _percent(state: NodeState, resource: str) -> int:
    total = state.node.allocatable.get(resource, 0)
    return round(100 * (total - state.free[resource]) / total) if total else 0


def _dra_groups(cluster: Cluster, node: str) -> Iterator[DeviceGroup]:
    by_driver: dict[str, dict[str, list[ResourceClaim]]] = {}
    for driver, pool, device, claims in devices_of(cluster, node):
        name = device if pool == node else f"{pool}/{device}"
        by_driver.setdefault(driver, {})[name] = list(claims)
    for driver, devices in sorted(by_driver.items()):
        held: dict[tuple[str, str], tuple[Pod | ResourceClaim, list[str]]] = {}
        for name, claims in devices.items():
            for user in (user for claim in claims for user in _users(cluster, claim)):
                names = held.setdefault((type(user).__name__, user.key), (user, []))[1]
                if name not in names:
                    names.append(name)
        yield DeviceGroup(
            source=driver,
            total=len(devices),
            used=sum(map(bool, devices.values())),
            devices=tuple(devices),
            holders=tuple(
                _holder(cluster, u, len(names), tuple(names)) for u, names in held.values()
            ),
        )


def _users(cluster: Cluster, claim: ResourceClaim) -> list[Pod | ResourceClaim]:
    pods: list[Pod | ResourceClaim] = [
        pod
        for consumer in claim.status.reserved_for
        if (pod := cluster.pod(key_of(claim.namespace, consumer.name), consumer.uid))
    ]
    return pods or [claim]


def _extended_groups(cluster: Cluster, state: NodeState) -> Iterator[DeviceGroup]:
    for resource, total in sorted(state.node.allocatable.items()):
        if "/" not in resource or total <= 0:
            continue
        counts = (
            (pod, pod.needs.requests.get(resource, 0)) for _, pod in sorted(state.pods.items())
        )
        holders = tuple(_holder(cluster, pod, count) for pod, count in counts if count)
        used = sum(holder.count for holder in holders)
        yield DeviceGroup(source=resource, total=total, used=used, holders=holders)


def _holder(
    cluster: Cluster, user: Pod | ResourceClaim, count: int, devices: tuple[str, ...] = ()
) -> Holder:
    return Holder(
        kind=type(user).__name__,
        namespace=user.namespace,
        name=user.name,
        priority=user.priority if isinstance(user, Pod) else None,
        count=count,
        devices=devices,
        state=_pod_state(cluster, user) if isinstance(user, Pod) else "a claim with no pod",
    )


def _pod_state(cluster: Cluster, pod: Pod) -> str:
    preemptors = [
        record.spec.preemptor.key
        for record in cluster.indexed(Preemption, ("victim", pod.key)).values()
        for victim in record.status.victims
        if victim.uid == pod.uid
        if victim.removed or (record.open and victim.state == VictimState.PLANNED)
    ]
    cause = f" for {min(preemptors)}" if preemptors else ""
    if pod.terminating:
        return f"leaving{cause}"
    if notice := pod.annotations.get(keys.EVICT_AT):
        return f"to go at {notice}{cause}"
    return f"to go{cause}" if cause else ""


def _open_preemption(record: Preemption) -> OpenPreemption:
    victims = [victim for victim in record.status.victims if victim.state != VictimState.SPARED]
    return OpenPreemption(
        **asdict(record_row(record)),
        nodes=tuple(node.name for node in record.status.nodes),
        victims=len(victims),
        evicted=sum(victim.state != VictimState.PLANNED for victim in victims),
    )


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
