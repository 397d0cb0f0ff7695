"""What a Preemption records of a pod that is moved, beyond what it records of any victim."""

from datetime import datetime

from makeway.model.meta import OwnerReference, Shape


class Move(Shape, frozen=True):
    controller: OwnerReference = OwnerReference()
    """What creates the replacement."""
    ready_timeout_seconds: int = 0
    why_restart: str = ""
    """Why the pod cannot be replaced first."""
    started_at: datetime | None = None
    """Written before the pod is detached or evicted, like the next four."""
    replicas: int = 0
    min_ready_seconds: int = 0
    newest_sibling_at: datetime | None = None
    newest_siblings: tuple[str, ...] = ()
    """The UIDs of the controller's pods of that second. Any later pod may be the replacement."""
    replacement: str = ""
    replacement_uid: str = ""
    ready_at: datetime | None = None
    """When the replacement was first seen to be Ready."""
    failure: str = ""
    """Why the move failed, if that is a reason to avoid this pod for a while."""
