"""The Prometheus metrics."""

import prometheus_client
from prometheus_client import Counter, Gauge, Histogram

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

PREEMPTIONS = Counter("makeway_preemptions_total", "Preemptions that have ended.", ["outcome"])
EVICTIONS = Counter("makeway_evictions_total", "Pods that makeway has removed.", ["cause"])
MOVES = Counter("makeway_moves_total", "Moves of pods that have ended.", ["action", "outcome"])
WASTED_EVICTIONS = Counter(
    "makeway_wasted_evictions_total", "Evictions that gained their preemptor nothing."
)
REFUSED_WRITES = Counter(
    "makeway_refused_writes_total", "Writes that the API server refused.", ["resource"]
)
GUARD_REFUSALS = Counter(
    "makeway_guard_refusals_total", "Preemptions by the stock scheduler that the guard refused."
)
WAITERS = Gauge("makeway_waiters", "Preemptors that cannot be helped now.", ["reason"])
HOLDS = Gauge("makeway_holds", "Nodes that are held for a preemptor.")
SWAPS = Counter("makeway_swaps_total", "Lost nodes that were replaced under a running Workload.")
STUCK_GANGS = Gauge(
    "makeway_stuck_gangs", "Gangs that lack a member, and can be neither repaired nor stopped."
)
IDLE_DEVICES = Gauge("makeway_stuck_gang_devices", "Devices that the members of stuck gangs hold.")
PLACEMENTS = Counter("makeway_placements_total", "Placement gates removed.", ["outcome"])
PLANNING_SECONDS = Histogram(
    "makeway_planning_seconds", "Time taken by one plan.", ["planner"], buckets=_SECONDS
)
WEBHOOK_SECONDS = Histogram(
    "makeway_webhook_seconds", "Time taken by one admission review.", ["webhook"], buckets=_SECONDS
)
WEBHOOK_ERRORS = Counter(
    "makeway_webhook_errors_total", "Requests let through because of an error.", ["webhook"]
)
CACHE_AGE = Gauge(
    "makeway_cache_age_seconds", "Time since the quietest watch last gave a sign of life."
)
CACHE_FRESH = Gauge("makeway_cache_fresh", "1 while every watch is alive and current.")
CACHE_VERSION = Gauge(
    "makeway_cache_resource_version", "How far the watch has come.", ["group", "resource"]
)
CACHE_OBJECTS = Gauge("makeway_cache_objects", "Objects in the cache.", ["group", "resource"])
UNREADABLE = Gauge("makeway_unreadable_objects", "Objects that could not be decoded.")
LEADER = Gauge("makeway_leader", "1 on the replica that holds the Lease.")
PAUSED = Gauge("makeway_paused", "1 while makeway is paused.")
TASKS = Gauge("makeway_tasks", "Tasks on the event loop.")
QUEUE_DEPTH = Gauge("makeway_queue_depth", "Keys that wait for a worker.", ["controller"])
QUEUE_UNFINISHED = Gauge(
    "makeway_queue_unfinished", "Keys that are being reconciled, or about to be.", ["controller"]
)
RECONCILE_ERRORS = Counter(
    "makeway_reconcile_errors_total", "Reconciliations that failed.", ["controller"]
)
CERTIFICATE_EXPIRY = Gauge(
    "makeway_certificate_expiry_timestamp_seconds", "When the webhook certificate runs out."
)


def forget_leader_gauges() -> None:
    """A replica that has lost the Lease must not go on reporting what it last knew."""
    WAITERS.clear()
    HOLDS.set(0)
    STUCK_GANGS.set(0)
    IDLE_DEVICES.set(0)
