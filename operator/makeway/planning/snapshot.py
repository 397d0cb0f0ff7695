"""A planner's whole input, and the what-if worlds that follow from it."""

from collections.abc import Container, Iterable, Iterator

import msgspec

from makeway.fit.obstacle import StepLimit
from makeway.fit.whatif import assume, vacate
from makeway.model.cluster import Cluster
from makeway.model.meta import key_of
from makeway.model.pod import Pod
from makeway.model.preemption import Phase, Preemption
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.settings import Settings
from makeway.planning.nominations import cannot_be_honoured
from makeway.planning.relocation.replacements import target_assignments

_STEPS_PER_ASSIGNMENT = 20_000


class Snapshot(msgspec.Struct, frozen=True):
    cluster: Cluster
    reservations: tuple[Reservation, ...] = ()
    now: float = 0.0
    settings: Settings = Settings()

    def overdue(self, pod: Pod) -> bool:
        """Whether a terminating pod has outstayed its grace period, and is not to be counted on."""
        return pod.gone_by is not None and self.now >= pod.gone_by + self.settings.release_margin

    def planned_victims(
        self, priority: int | None = None, *, on: Container[str] | None = None
    ) -> Iterator[Pod]:
        """The victims that still run of other plans, of at least that priority."""
        for reservation in self.reservations:
            if priority is not None and reservation.priority < priority:
                continue
            for victim in reservation.victims:
                if on is not None and victim.node not in on:
                    continue
                pod = self.cluster.pod(victim.key, victim.uid)
                if pod is not None and pod.occupies and not pod.terminating:
                    yield pod

    def yielding_to(self, priority: int) -> "Snapshot":
        """Without the plans of lower priority that have only given notice so far."""
        firm = (b for b in self.reservations if b.priority >= priority or not b.under_notice)
        return msgspec.structs.replace(self, reservations=tuple(firm))

    def leaving(self) -> list[Pod]:
        """The pods whose room is being freed already."""
        terminating = self.cluster.indexed(Pod, "terminating").values()
        return [pod for pod in terminating if not self.overdue(pod)]

    def assignments(
        self, priority: int | None = None, mine: Iterable[Pod] = ()
    ) -> list[PodAssignment]:
        """The room promised to at least that priority, by makeway or by the scheduler."""
        # A nomination that makeway made is only the shadow of a reservation.
        planned = {
            key_of(record.spec.preemptor.namespace, name)
            for record in self.cluster.indexed(Preemption, "open").values()
            for node in record.status.nodes
            for name in node.pods
        }
        assignments = {
            pod.key: PodAssignment(
                pod, pod.nominated_node, claims=()
            )  # a nomination holds no device
            for pod in self.cluster.indexed(Pod, "nominated").values()
            if (priority is None or pod.priority >= priority)
            and not pod.gates
            and pod.key not in planned
            and not cannot_be_honoured(self.cluster, pod, self.settings)
        }
        for reservation in sorted(self.reservations, key=lambda reservation: -reservation.priority):
            if priority is None or reservation.priority >= priority:
                assignments.update(
                    (assignment.pod.key, assignment) for assignment in reservation.assignments
                )
        for pod in mine:
            assignments.pop(pod.key, None)
        return list(assignments.values())


def world_with(
    cluster: Cluster, gone: Iterable[Pod] = (), assignments: Iterable[PodAssignment] = ()
) -> Cluster:
    """A fork in which those pods have gone, and then those assignments have been taken."""
    world = cluster.fork()
    for pod in gone:
        vacate(world, pod)
    # Predicted devices first, so that an assignment without a prediction cannot pick the same ones.
    for assignment in sorted(assignments, key=lambda assignment: assignment.claims is None):
        assume(world, assignment, StepLimit(_STEPS_PER_ASSIGNMENT))
    return world


def present_world(snapshot: Snapshot, priority: int | None = None) -> Cluster:
    """The cluster as it is, with the room promised to at least that priority taken."""
    return world_with(snapshot.cluster, assignments=snapshot.assignments(priority))


def preemption_owner(preemptor_uid: str) -> str:
    """The name under which a preemptor's room is reserved."""
    return f"preemption/{preemptor_uid}"


def reservation_of(cluster: Cluster, record: Preemption) -> Reservation:
    """What an open Preemption has been promised, and whom it has yet to evict."""
    preemptor, status = record.spec.preemptor, record.status
    assignments = (
        PodAssignment(pod, node.name)
        for node in status.nodes
        for name in node.pods
        if (pod := cluster.pods.get(key_of(preemptor.namespace, name))) and pod.waiting
    )
    # An evicted pod stays reserved, since the cache may not show it as terminating yet.
    planned = (v for v in status.victims if v.planned or v.removed)
    return Reservation(
        priority=preemptor.priority or 0,
        assignments=(*assignments, *target_assignments(cluster, status.victims)),
        victims=tuple(pod for v in planned if (pod := cluster.pod(v.key, v.uid))),
        under_notice=status.phase == Phase.NOTIFYING,
        holds={node.name: node.hold for node in status.nodes if node.hold},
        notices={v.uid: v.evict_at.timestamp() for v in status.victims if v.planned and v.evict_at},
    )


def recorded_reservations(cluster: Cluster) -> dict[str, Reservation]:
    """The reservations of all open Preemptions, by owner."""
    return {
        preemption_owner(record.spec.preemptor.uid): reservation_of(cluster, record)
        for record in cluster.indexed(Preemption, "open").values()
    }
