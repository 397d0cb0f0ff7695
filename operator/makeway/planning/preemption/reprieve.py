"""Whether given pods fit their given nodes once given victims have gone, and who can be spared."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Obstacle, StepLimit
from makeway.fit.whatif import assume
from makeway.model.cluster import Cluster
from makeway.model.devices import ResourceSlice
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment
from makeway.planning.preemption.victims.candidates import VictimGroup, costliest_first, pods_of
from makeway.planning.snapshot import world_with

_ORDER_MATTERS = (Code.POD_AFFINITY, Code.TOPOLOGY_SPREAD)


class AssignmentCheck:
    """The assignments of one plan, in a world from which its own victims have not been removed."""

    def __init__(
        self, world: Cluster, assignments: Sequence[PodAssignment], hold_key: str, steps: StepLimit
    ) -> None:
        self._world = world
        self._assignments = assignments
        self._ignored = frozenset({hold_key})
        self._steps = steps

    def obstacles(
        self, gone: Iterable[Pod], assignments: Sequence[PodAssignment] | None = None
    ) -> list[Obstacle]:
        """What is in the way of the first pod that does not fit. May raise Refused or Exhausted."""
        world = world_with(self._world, gone)
        waiting = self._assignments if assignments is None else assignments
        while waiting:
            # The scheduler tries again for a pod that must wait for another member to be bound.
            deferred: list[tuple[PodAssignment, list[Obstacle]]] = []
            for assignment in waiting:
                obstacles = self._obstacles_of(world, assignment)
                if any(obstacle.reason.code not in _ORDER_MATTERS for obstacle in obstacles):
                    return obstacles
                if obstacles:
                    deferred.append((assignment, obstacles))
                elif deferred or assignment is not waiting[-1]:
                    assume(world, PodAssignment(assignment.pod, assignment.node), self._steps)
            if len(deferred) == len(waiting):
                return deferred[0][1]
            waiting = [assignment for assignment, _ in deferred]
        return []

    def _obstacles_of(self, world: Cluster, assignment: PodAssignment) -> list[Obstacle]:
        state = world.states.get(assignment.node)
        if state is None or not state.node.ready:
            return [Obstacle(Reason(Code.NODE_NOT_READY))]
        fitter = Fitter(world, assignment.pod, self._steps, ignore_taints=self._ignored)
        return fitter.obstacles(state)

    def needed(self, groups: Sequence[VictimGroup]) -> list[VictimGroup]:
        """The groups that remain when all that can be spared have been, the costliest first."""
        indispensable = self._indispensable(groups)
        if len(indispensable) == len(groups):
            return list(groups)
        local = is_local(
            self._world, (assignment.pod for assignment in self._assignments), self._steps
        )
        kept = dict.fromkeys(groups)
        victims_on: dict[str, list[tuple[VictimGroup, Pod]]] = defaultdict(list)
        for group in groups:
            for pod in group.pods:
                victims_on[pod.node].append((group, pod))
        assigned_to: dict[str, list[PodAssignment]] = defaultdict(list)
        for assignment in self._assignments:
            assigned_to[assignment.node].append(assignment)

        def fits_without(group: VictimGroup) -> bool:
            if not local:
                return not self.obstacles(pods_of(g for g in kept if g is not group))
            for node in {pod.node for pod in group.pods} & assigned_to.keys():
                others = (pod for u, pod in victims_on[node] if u in kept and u is not group)
                if self.obstacles(others, assigned_to[node]):
                    return False
            return True

        for group in costliest_first(groups):
            if group not in indispensable and fits_without(group):
                del kept[group]
        return list(kept)

    def _indispensable(self, groups: Sequence[VictimGroup]) -> set[VictimGroup]:
        """Those without which the rest cannot lift some obstacle, even for one member alone.

        This takes one check for each member, where trying to spare them takes one for each victim.
        """
        groups_of: dict[str, list[VictimGroup]] = defaultdict(list)
        for group in groups:
            for pod in group.pods:
                groups_of[pod.key].append(group)
        found: set[VictimGroup] = set()
        for assignment in self._assignments if groups else ():
            for obstacle in self._obstacles_of(self._world, assignment):
                if obstacle.reason.code in _ORDER_MATTERS:
                    continue  # another member may lift it
                excess = -obstacle.need
                own: Counter[VictimGroup] = Counter()
                for key in obstacle.freeable.keys() & groups_of.keys():
                    excess += obstacle.freeable[key]
                    if len(groups_of[key]) == 1:
                        own[groups_of[key][0]] += obstacle.freeable[key]
                found.update(group for group, freeable in own.items() if freeable > excess)
        return found


def is_local(world: Cluster, pods: Iterable[Pod], steps: StepLimit) -> bool:
    """Whether these pods' fit on a node depends on no pod elsewhere."""
    shared_devices = bool(world.indexed(ResourceSlice, ("node", "")))
    return all(
        Fitter(world, pod, steps).context is not None
        and not (shared_devices and (pod.needs.claims or pod.needs.extended))
        for pod in {(id(pod.needs), pod.label_key): pod for pod in pods}.values()
    )
