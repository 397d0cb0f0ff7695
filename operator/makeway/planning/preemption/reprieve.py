"""Whether given pods fit their given nodes once given victims have gone, and who can be spared."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Effort, Obstacle
from makeway.fit.whatif import take_seat
from makeway.model.cluster import Cluster
from makeway.model.devices import ResourceSlice
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import Seat
from makeway.planning.preemption.victims.candidates import Unit, costliest_first, pods_of
from makeway.planning.snapshot import world_with


class SeatCheck:
    """The seats of one plan, in a world from which its own victims have not been removed."""

    def __init__(
        self, world: Cluster, seats: Sequence[Seat], hold_key: str, effort: Effort
    ) -> None:
        self._world = world
        self._seats = seats
        self._ignored = frozenset({hold_key})
        self._effort = effort

    def obstacles(self, gone: Iterable[Pod], seats: Sequence[Seat] | None = None) -> list[Obstacle]:
        """What is in the way of the first pod that does not fit. May raise Refused or Exhausted."""
        world = world_with(self._world, gone)
        seats = self._seats if seats is None else seats
        for seat in seats:
            state = world.states.get(seat.node)
            if state is None or not state.node.ready:
                return [Obstacle(Reason(Code.NODE_NOT_READY))]
            fitter = Fitter(world, seat.pod, self._effort, ignore_taints=self._ignored)
            if obstacles := fitter.obstacles(state):
                return obstacles
            if seat is not seats[-1]:
                take_seat(world, Seat(seat.pod, seat.node), self._effort)
        return []

    def needed(self, units: Sequence[Unit]) -> list[Unit]:
        """The units that remain when all that can be spared have been, the costliest first."""
        local = is_local(self._world, (seat.pod for seat in self._seats), self._effort)
        kept = dict.fromkeys(units)
        victims_on: dict[str, list[tuple[Unit, Pod]]] = defaultdict(list)
        for unit in units:
            for pod in unit.pods:
                victims_on[pod.node].append((unit, pod))
        seats_on: dict[str, list[Seat]] = defaultdict(list)
        for seat in self._seats:
            seats_on[seat.node].append(seat)

        def fits_without(unit: Unit) -> bool:
            if not local:
                return not self.obstacles(pods_of(u for u in kept if u is not unit))
            for node in {pod.node for pod in unit.pods} & seats_on.keys():
                others = (pod for u, pod in victims_on[node] if u in kept and u is not unit)
                if self.obstacles(others, seats_on[node]):
                    return False
            return True

        for unit in costliest_first(units):
            if fits_without(unit):
                del kept[unit]
        return list(kept)


def is_local(world: Cluster, pods: Iterable[Pod], effort: Effort) -> bool:
    """Whether these pods' fit on a node depends on no pod elsewhere."""
    shared_devices = bool(world.indexed(ResourceSlice, ("node", "")))
    return all(
        Fitter(world, pod, effort).context is not None
        and not (shared_devices and (pod.needs.claims or pod.needs.extended))
        for pod in {(id(pod.needs), pod.label_key): pod for pod in pods}.values()
    )
