"""Whether the preemptor must stay outside its own hold until all of its room is free."""

from collections.abc import Sequence

from makeway.fit.fitter import DEVICE_CODES, Fitter
from makeway.fit.obstacle import StepLimit
from makeway.model.pod import Pod
from makeway.model.reservations import PodAssignment
from makeway.planning.preemption.plan import Victim
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.snapshot import Snapshot


def tempts_the_scheduler(
    snapshot: Snapshot,
    preemptor: Preemptor,
    assignments: Sequence[PodAssignment],
    victims: Sequence[Victim],
    leaving: Sequence[Pod],
    steps: StepLimit,
) -> bool:
    """Whether the devices may come free while a victim still holds, say, CPU.

    The scheduler would then preempt on that node itself, and might choose other victims. After
    some of the moves, it might likewise evict pods of lower priority to save the rest.
    """
    cluster, settings = snapshot.cluster, snapshot.settings
    if not preemptor.meets_the_scheduler or all(pod.never_preempts for pod in preemptor.pods):
        return False
    if any(victim.move for victim in victims):
        residents = (pod for each in assignments for pod in cluster.pods_on(each.node).values())
        return any(pod.priority < preemptor.priority for pod in residents)
    if not preemptor.uses_devices:
        return False
    if preemptor.gang or settings.scheduler_preempts_devices:
        return bool(victims)
    (assignment,), hold = assignments, frozenset({settings.hold_taint_key})
    fitter = Fitter(cluster, assignment.pod, steps, ignore_taints=hold)
    going = [*(v.pod for v in victims), *(pod for pod in leaving if pod.node == assignment.node)]
    gone, state = frozenset(pod.key for pod in going), cluster.states[assignment.node]
    return any(
        obstacles and DEVICE_CODES.isdisjoint(obstacle.reason.code for obstacle in obstacles)
        for obstacles in (fitter.obstacles(state, gone - {key}) for key in gone)
    )
