"""Room that has been promised, but that the cluster does not show as taken yet."""

from collections.abc import Iterable

import msgspec

from makeway.model.devices import ResourceClaim
from makeway.model.pod import Pod
from makeway.model.selectors import Taint


class PodAssignment(msgspec.Struct, frozen=True):
    """One pod's place on one node. It lapses by itself once a pod of that key is bound."""

    pod: Pod
    """The waiting pod, or a stand-in under a key of its own for one that is yet to be created."""
    node: str
    claims: tuple[ResourceClaim, ...] | None = None
    """Its claims, with the allocation predicted for them. None: not worked out yet."""


class Reservation(msgspec.Struct, frozen=True, kw_only=True):
    priority: int
    """A preemptor of higher priority may take the assignments."""
    assignments: tuple[PodAssignment, ...] = ()
    victims: tuple[Pod, ...] = ()
    """Pods that the owner is going to evict: their PDBs' budget counts as spent."""
    under_notice: bool = False
    """Nobody is evicted for a while yet, so a higher priority may still take the budget."""
    holds: dict[str, str] = {}
    """The hold's value, by node."""
    notices: dict[str, float] = {}
    """By UID, when the owner's notice to a pod ends."""


def announced_times(reservations: Iterable[Reservation]) -> dict[str, float]:
    """By UID, the time that each pod has been told. A later notice never names an earlier one."""
    times: dict[str, float] = {}
    for reservation in reservations:
        for uid, at in reservation.notices.items():
            times[uid] = min(at, times.get(uid, at))
    return times


def hold_taint(key: str, value: str) -> Taint:
    return Taint(key=key, value=value, effect="NoSchedule")
