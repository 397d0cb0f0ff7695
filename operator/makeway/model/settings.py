"""The flags of `makeway run` that decisions depend on, with their defaults."""

from typing import Literal

import msgspec

from makeway.model import keys


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Durations are seconds."""

    namespace: str = keys.NAMESPACE
    dry_run: bool = False
    scheduler_names: tuple[str, ...] = (keys.DEFAULT_SCHEDULER,)
    hold_taint_key: str = keys.HOLD_TAINT
    max_open_preemptions: int = 50
    max_open_per_namespace: int = 20
    max_evictions_per_minute: int = 300
    max_hold: float = 600
    record_ttl: float = 168 * 3600
    max_records: int | None = None
    scheduler_preempts_devices: bool = False
    """Whether the stock scheduler frees DRA devices itself, where they are local to a node."""
    kueue_priority: Literal["pod", "workload"] = "pod"
    serves_webhooks: bool = False
    release_margin: float = 30
    """How long past its grace period a victim may stay before it counts as overdue."""
    refusal_wait: float = 60
    """How long a hold is kept when a refused eviction leaves no plan."""
    backoff: float = 30
    """The wait after a first failed try. It doubles with each, up to twenty times this."""
