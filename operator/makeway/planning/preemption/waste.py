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
    for node, victims in _by_node(removed).items():
        if not useful.issuperset(map(_group, victims)):
            arrivals = [*(p for p in own if p.node == node), *_higher(snapshot, record, node)]
            useful.update(map(_group, _covering(victims, _demand(snapshot, arrivals))))
    return {victim.uid for victim in removed if _group(victim) not in useful}


class Arrivals:
    """The pods that are bound to the victims' nodes after a Preemption has been displaced.

    Who gets that room is open when the record closes: its own preemptor tries again at once.
    """

    def __init__(self, record: Preemption) -> None:
        self._record = record
        self._removed = [victim for victim in record.status.victims if victim.removed]
        self._by_node = _by_node(self._removed)
        self._intended: dict[str, tuple[str, Counter[str]]] = {}
        """By UID, the node and demand of the preemptor's pods and those of higher priority."""
        self._others: dict[str, tuple[str, Counter[str]]] = {}
        self._stopped: set[str] = set()

    def observe(self, snapshot: Snapshot) -> bool:
        """Whether more is to come: a victim is still there, or its room is promised."""
        record, cluster = self._record, snapshot.cluster
        preemptor = find_preemptor(cluster, record.spec.preemptor)
        own = {pod.uid for pod in _pods_of(preemptor)} if preemptor else set()

        def intended(pod: Pod) -> bool:
            return pod.uid in own or pod.priority > (record.spec.preemptor.priority or 0)

        victims = {victim.uid for victim in self._removed}
        pods = [pod for node in self._by_node for pod in _newcomers(snapshot, record, node)]
        for pod in pods:
            if pod.uid not in victims:
                seen = self._intended if intended(pod) else self._others
                seen[pod.uid] = pod.node, _demand(snapshot, [pod])
        self._stopped = self._others.keys() - {pod.uid for pod in pods if not pod.terminating}
        return any(cluster.pod(victim.key, victim.uid) for victim in self._removed) or any(
            each.node in self._by_node and intended(each.pod) for each in snapshot.assignments()
        )

    def wasted(self) -> set[str]:
        """The UIDs of the victims. Room that had to be freed a second time was of no use."""
        demand: dict[str, Counter[str]] = defaultdict(Counter)
        for node, taken in self._intended.values():
            demand[node].update(taken)
        freed_again: dict[str, list[Counter[str]]] = defaultdict(list)
        for uid in self._stopped:
            node, taken = self._others[uid]
            freed_again[node].append(taken)
        useful = {
            _group(victim)
            for node, victims in self._by_node.items()
            for victim in _covering(victims, demand[node], freed_again[node])
        }
        return {victim.uid for victim in self._removed if _group(victim) not in useful}


def _by_node(victims: Iterable[RecordedVictim]) -> dict[str, list[RecordedVictim]]:
    found = defaultdict(list)
    for victim in victims:
        found[victim.node].append(victim)
    return found


def _pods_of(preemptor: Preemptor) -> Iterable[Pod]:
    """Bound or not, whereas `preemptor.pods` has only those that wait."""
    if preemptor.gang:
        return preemptor.gang.members
    return [preemptor.source] if isinstance(preemptor.source, Pod) else []


def _group(victim: RecordedVictim) -> tuple[str, str]:
    return victim.namespace, victim.workload or victim.uid


def _newcomers(snapshot: Snapshot, record: Preemption, node: str) -> list[Pod]:
    bound = snapshot.cluster.pods_on(node).values()
    new = (pod for pod in bound if pod.started is None or start_of(pod) >= int(record.began))
    return [pod for pod in new if not pod.belongs_to_node]


def _higher(snapshot: Snapshot, record: Preemption, node: str) -> Iterable[Pod]:
    """The pods of higher priority that have come to the node since, or have room reserved there."""
    priority = record.spec.preemptor.priority or 0
    found = {pod.key: pod for pod in _newcomers(snapshot, record, node)}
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


def _covering(
    victims: Iterable[RecordedVictim], demand: Counter[str], met: Iterable[Counter[str]] = ()
) -> Iterator[RecordedVictim]:
    """As many victims as the demand needs. Where devices are asked for, only they count."""
    scarce = {name for name in +demand if name == _DEVICES or "/" in name}
    for amounts in met:
        demand.subtract(amounts)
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
