"""Evictions after which neither the preemptor nor a pod of higher priority got the capacity."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from makeway.fit.dra import held_devices
from makeway.fit.dra.device_count import fewest_devices
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption, RecordedVictim
from makeway.model.units import resource_amount
from makeway.planning.preemption.preemptor import Preemptor, find_preemptor
from makeway.planning.preemption.victims.candidates import start_of
from makeway.planning.snapshot import Snapshot

_DEVICES = "devices"
_STEPS = 5_000


def wasted_evictions(snapshot: Snapshot, record: Preemption, *, bound_as_planned: bool) -> set[str]:
    """The UIDs of the victims. A gang was of use if any member's capacity was."""
    removed = [victim for victim in record.status.victims if victim.removed]
    preemptor = find_preemptor(snapshot.cluster, record.spec.preemptor) if removed else None
    own = [pod for pod in _pods_of(preemptor) if pod.node] if preemptor else []
    unused = {node.name for node in record.status.nodes} - {pod.node for pod in own}
    # Victims on other nodes were in the way from there, or went with their gang.
    as_planned = [v for v in removed if bound_as_planned and not v.wasted and v.node not in unused]
    useful = set(map(_group, as_planned))
    by_node = defaultdict(list)
    for victim in removed:
        by_node[victim.node].append(victim)
    for node, victims in by_node.items():
        if not useful.issuperset(map(_group, victims)):
            arrivals = [*(p for p in own if p.node == node), *_higher(snapshot, record, node)]
            useful.update(map(_group, _covering(victims, _demand(snapshot, arrivals))))
    return {victim.uid for victim in removed if _group(victim) not in useful}


def _pods_of(preemptor: Preemptor) -> Iterable[Pod]:
    """Bound or not, whereas `preemptor.pods` has only those that wait."""
    if preemptor.gang:
        return preemptor.gang.members
    return [preemptor.source] if isinstance(preemptor.source, Pod) else []


def _group(victim: RecordedVictim) -> tuple[str, str]:
    return victim.namespace, victim.workload or victim.uid


def _higher(snapshot: Snapshot, record: Preemption, node: str) -> Iterable[Pod]:
    """The pods of higher priority that have come to the node since, or have room reserved there."""
    priority, started = record.spec.preemptor.priority or 0, record.status.started_at
    since = int(started.timestamp()) if started else 0
    bound = snapshot.cluster.pods_on(node).values()
    found = {p.key: p for p in bound if p.started is None or start_of(p) >= since}
    found |= {each.pod.key: each.pod for each in snapshot.assignments() if each.node == node}
    return [pod for pod in found.values() if pod.priority > priority and not pod.belongs_to_node]


def _demand(snapshot: Snapshot, pods: Iterable[Pod]) -> Counter[str]:
    demand: Counter[str] = Counter()
    for pod in pods:
        demand.update(pod.needs.requests)
        if pod.node:
            demand[_DEVICES] += len(held_devices(snapshot.cluster, pod))
        elif pod.needs.claims:
            with suppress(Refused, Exhausted):
                demand[_DEVICES] += fewest_devices(snapshot.cluster, pod, StepLimit(_STEPS))
    return demand


def _covering(victims: Iterable[RecordedVictim], demand: Counter[str]) -> Iterator[RecordedVictim]:
    """As many victims as the demand needs. Where devices are asked for, only they count."""
    scarce = {name for name in +demand if name == _DEVICES or "/" in name}
    for victim in victims:
        freed = _freed(victim)
        if any(demand[name] > 0 for name in scarce.intersection(freed) or freed):
            demand.subtract(freed)
            yield victim


def _freed(victim: RecordedVictim) -> Counter[str]:
    freed: Counter[str] = Counter()
    for entry in victim.frees:
        resource, is_amount, amount = entry.partition("=")
        if is_amount:
            freed[resource] += resource_amount(resource, amount)
        else:
            freed[_DEVICES] += 1
    return freed or Counter(pods=1)
