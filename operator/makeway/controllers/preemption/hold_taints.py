"""Keeps each node's hold as it is reserved, and lets pods of higher priority past it."""

import asyncio
import re
import secrets
from collections.abc import Mapping

from msgspec.structs import replace

from makeway.controllers.preemption.planning import is_being_planned_for
from makeway.controllers.reservations import Reservations
from makeway.controllers.runtime import Controller, Runtime
from makeway.kube import metrics
from makeway.kube.actions.holds import set_hold, tolerate
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import GANG_KINDS, adapter_of
from makeway.model.meta import Object, Stored
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reservations import Reservation, hold_taint
from makeway.model.selectors import tolerated
from makeway.planning.kueue.taints import any_hold, may_taint
from makeway.planning.preemption.plan import Plan
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.preemption.validation import could_use
from makeway.planning.relocation.replacements import replaces_a_moved_pod
from makeway.planning.snapshot import preemption_owner

_SETTLE = 0.1
_MANY_TOLERATIONS = 16
_VALUE = re.compile("[0-9a-f]{16}")


def holders(reservations: Reservations, node: str) -> list[tuple[str, Reservation]]:
    return [
        (owner, reservation)
        for owner, reservation in reservations.items()
        if node in reservation.holds
    ]


def hold_values(runtime: Runtime, preemptor: Preemptor, plan: Plan) -> dict[str, str]:
    """For each node the value that it is held with already, or else one for this preemptor."""
    # A value that it tolerates already would let it in too soon.
    own = None if plan.tolerates_late else _value_to_reuse(runtime, preemptor)
    own = own or secrets.token_hex(8)
    return {a.node: runtime.reservations.hold_value(a.node) or own for a in plan.assignments}


def _value_to_reuse(runtime: Runtime, preemptor: Preemptor) -> str | None:
    """Each new value is one more toleration: a pod that is tried for weeks would keep growing."""
    key, first = runtime.settings.hold_taint_key, preemptor.pods[0]
    values = [t.value for t in first.needs.tolerations if t.key == key]
    if len(values) < _MANY_TOLERATIONS:
        return None
    owner, own = preemption_owner(preemptor.source.uid), {pod.uid for pod in preemptor.pods}
    taken = {value for each in runtime.reservations.all([owner]) for value in each.holds.values()}
    for pod in runtime.cluster.indexed(Pod, "waiting").values():
        if pod.uid not in own and pod.priority <= preemptor.priority:
            taken.update(t.value for t in pod.needs.tolerations if t.key == key)
    return next((v for v in reversed(values) if v not in taken and _VALUE.fullmatch(v)), None)


def rotate(reservations: Reservations, node: str) -> None:
    """Give a shared hold a new value: a toleration of the old one cannot be taken back."""
    fresh = secrets.token_hex(8)
    for owner, reservation in holders(reservations, node):
        reservations.reserve(owner, replace(reservation, holds={**reservation.holds, node: fresh}))


def was_let_in(pod: Pod, key: str) -> bool:
    """Whether it has a toleration for one value of the hold, as only makeway gives out."""
    return any(toleration.key == key and toleration.value for toleration in pod.needs.tolerations)


def changed_beyond_hold(old: Stored | None, new: Stored | None, key: str) -> bool:
    """Whether a node came, went, or changed in more than its hold and its heartbeat."""

    def essence(node: Stored | None) -> Node | None:
        if not isinstance(node, Node):
            return None
        taints = tuple(taint for taint in node.taints if taint.key != key)
        return replace(node, resource_version="", taints=taints, hold_annotations={})

    return essence(old) != essence(new)


async def apply_hold(runtime: Runtime, name: str) -> bool:
    """Taint the node if anyone holds it and no gang would fail for it, or else untaint it.

    False if the taint was left off for the sake of a gang.
    """
    harmless = True

    def checked() -> bool:
        nonlocal harmless
        harmless = may_taint(runtime.cluster, name, runtime.settings)
        return harmless

    def wanted() -> str:
        return next(
            (reservation.holds[name] for _, reservation in holders(runtime.reservations, name)), ""
        )

    if node := runtime.cluster.nodes.get(name):
        await set_hold(runtime.api, node, runtime.settings.hold_taint_key, wanted, checked)
    return harmless


def _turned_away(pod: Stored | None) -> bool:
    return isinstance(pod, Pod) and pod.waiting and pod.unschedulable_since is not None


class HoldController(Controller):
    """Keyed by node. It also sweeps holds that nothing owns."""

    name = "holds"
    runs_in_dry_run = False
    watches = (Node, Pod, *GANG_KINDS)

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._key = runtime.settings.hold_taint_key
        self._untainted: set[str] = set()
        """The held nodes that a gang has just stopped keeping the taint from."""

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if isinstance(new or old, Node):
            before, after = (
                n.taint(self._key) if isinstance(n, Node) else None for n in (old, new)
            )
            if before != after:
                metrics.HOLDS.set(len(self._held()))
                if new:
                    self.enqueue(new.key, delay=_SETTLE)
        elif isinstance(new, Pod) and _turned_away(new) and not _turned_away(old):
            self._make_way_for(new)
        elif isinstance(gang := old or new, GANG_KINDS):
            self._gang_changed(gang)

    def look_at(self, kind: type[Stored], key: str) -> None:
        if kind is Node and key in self._held():
            self.enqueue(key, delay=_SETTLE)

    def resync(self) -> None:
        metrics.HOLDS.set(len(self._held()))
        annotated = self.runtime.cluster.indexed(Node, ("annotation", keys.BEFORE_HOLD))
        for name in {*self._held(), *annotated}:
            self.enqueue(name)

    async def reconcile(self, key: str) -> float | None:
        runtime = self.runtime
        sharers = [reservation for _, reservation in holders(runtime.reservations, key)]
        node = runtime.cluster.nodes.get(key)
        if not sharers or node is None or not may_taint(runtime.cluster, key, runtime.settings):
            self._untainted.discard(key)
            if not sharers or (node and node.taint(self._key)):
                await apply_hold(runtime, key)
            return None
        if key in self._untainted:
            self._untainted.discard(key)
            await apply_hold(runtime, key)
            return _SETTLE
        hold = hold_taint(self._key, sharers[0].holds[key])
        if (present := node.taint(self._key)) is None or present.value != hold.value:
            return None  # the Preemption adds it, once the preemptor tolerates it
        priority = max(reservation.priority for reservation in sharers)
        waiting = runtime.cluster.indexed(Pod, "waiting").values()
        if higher := [pod for pod in waiting if pod.priority > priority]:
            # One that has been promised room of its own would only waste both plans' victims.
            assigned = {
                assignment.pod.key
                for reservation in runtime.reservations.all()
                for assignment in reservation.assignments
            }
            kept_out = [
                pod
                for pod in higher
                if _turned_away(pod)
                and pod.key not in assigned
                and not replaces_a_moved_pod(runtime.cluster, pod)
                and not tolerated(hold, pod.needs.tolerations)
            ]
            # A toleration cannot be taken back, and a plan may yet send the pod elsewhere.
            decided = [pod for pod in kept_out if not is_being_planned_for(runtime, pod)]
            for pod in await asyncio.to_thread(
                self._usable_by, runtime.cluster.fork(), decided, key
            ):
                await tolerate(runtime.api, pod, [hold])
            if len(decided) < len(kept_out):
                return _SETTLE
        return 5

    def _gang_changed(self, before: Object) -> None:
        """Neither can wait for the Preemption's next step.

        A gang that was assigned just as the taint came must lose no pod to it. And once a victim
        that kept the taint off is stopped, its room may come free at any moment.
        """
        cluster, settings = self.runtime.cluster, self.runtime.settings
        adapter = adapter_of(before)
        if adapter.admitted_by_makeway:
            return
        for name, node in cluster.indexed(Node, ("annotation", keys.BEFORE_HOLD)).items():
            if node.taint(self._key):
                if not may_taint(cluster, name, settings):
                    self.enqueue(name)
            elif adapter.fails_under(cluster, before, any_hold(settings), name):
                self._untainted.add(name)
                self.enqueue(name)

    def _held(self) -> Mapping[str, Node]:
        return self.runtime.cluster.indexed(Node, ("taint", self._key))

    def _make_way_for(self, pod: Pod) -> None:
        if self._held():
            for reservation in self.runtime.reservations.all():
                if reservation.priority < pod.priority:
                    for node in reservation.holds:
                        self.enqueue(node, delay=_SETTLE)

    def _usable_by(self, cluster: Cluster, pods: list[Pod], node: str) -> list[Pod]:
        """The pods for which the hold makes a difference, highest priority first."""
        verdicts: dict[object, bool] = {}
        found = []
        for pod in sorted(pods, key=lambda pod: -pod.priority):
            alike = pod.namespace, id(pod.needs), pod.label_key, pod.priority
            if alike not in verdicts:
                verdicts[alike] = could_use(cluster, pod, node, self._key)
            if verdicts[alike]:
                found.append(pod)
        return found
