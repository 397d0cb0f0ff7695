"""The devices of pods that the cache shows as bound before it shows their claims as allocated.

The scheduler allocates a pod's claims before it binds the pod, but the two come over separate
watches. A reservation ends with the binding, so until then those devices would look free.
"""

from makeway.fit.dra import has_reserved_claims
from makeway.fit.whatif import assume_allocated
from makeway.model.cluster import Cluster
from makeway.model.meta import Stored
from makeway.model.pod import Pod

_LONGEST_LAG = 30.0
"""After this, the pod was bound by something that allocates no device."""


class UnseenAllocations:
    def __init__(self) -> None:
        self._bound_at: dict[tuple[str, str], float] = {}
        """By the pod's key and UID."""

    def pod_changed(
        self, cluster: Cluster, now: float, old: Stored | None, new: Stored | None
    ) -> None:
        if not isinstance(old, Pod):
            return
        if not (isinstance(new, Pod) and new.uid == old.uid):
            self._bound_at.pop((old.key, old.uid), None)
        elif new.node and not old.node and not has_reserved_claims(cluster, new):
            self._bound_at[new.key, new.uid] = now

    def assume_in(self, world: Cluster, now: float) -> None:
        """Allocate them in a fork, as the scheduler would have."""
        for identity, since in list(self._bound_at.items()):
            pod = world.pod(*identity)
            awaited = pod and pod.occupies and not has_reserved_claims(world, pod)
            if pod and awaited and now < since + _LONGEST_LAG:
                assume_allocated(world, pod)
            else:
                del self._bound_at[identity]
