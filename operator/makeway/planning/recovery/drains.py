"""What a drain's notice reserves. The operator and `explain` both go by it."""

from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import ADAPTER_NAMED
from makeway.model.meta import key_of
from makeway.model.pod import Pod
from makeway.model.policies.taint import Recovery, TaintPolicy
from makeway.model.reservations import Reservation
from makeway.planning.pdb import budgets_for
from makeway.planning.snapshot import Snapshot


def drain_owner(uid: str) -> str:
    return f"drain/{uid}"


def noticed_pods(cluster: Cluster, entry: Recovery) -> list[Pod]:
    """The pods under notice that are not on their way out yet."""
    adapter = ADAPTER_NAMED.get(entry.adapter_name)
    source = adapter.get(cluster, key_of(entry.namespace, entry.name)) if adapter else None
    if adapter is None or source is None or entry.dry_run or not entry.noticed:
        return []
    gang, uids = adapter.gang(cluster, source), set(entry.noticed)
    return [] if gang.evicting else [pod for pod in gang.members if pod.uid in uids]


def drain_reservation(snapshot: Snapshot, entry: Recovery) -> Reservation | None:
    """The noticed pods count as leaving only while their eviction can be expected."""
    pods = noticed_pods(snapshot.cluster, entry)
    if not pods or entry.evict_at is None:
        return None
    evict_at = entry.evict_at.timestamp()
    overdue = snapshot.now >= evict_at + snapshot.settings.release_margin
    blocked = overdue or budgets_for(snapshot, pods).refusal(pods)
    return Reservation(
        priority=max(pod.priority for pod in pods),
        victims=() if blocked else tuple(pods),
        notices={pod.uid: evict_at for pod in pods},
    )


def drain_reservations(snapshot: Snapshot) -> dict[str, Reservation]:
    """Those of all drains that the TaintPolicies have recorded, by owner."""
    return {
        drain_owner(entry.uid): reservation
        for policy in snapshot.cluster.all(TaintPolicy).values()
        for entry in policy.status.workloads
        if (reservation := drain_reservation(snapshot, entry))
    }
