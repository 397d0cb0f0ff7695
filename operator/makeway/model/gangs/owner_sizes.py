"""How many pods the controller of a gang's members means to run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from makeway.model.cluster import Cluster
from makeway.model.gangs.members import is_live
from makeway.model.meta import OwnerReference, is_true, key_of
from makeway.model.owners import OWNER_KINDS, Job, Owner, ReplicaSet, StatefulSet
from makeway.model.pod import Pod

_JOB_ENDS = ("Complete", "SuccessCriteriaMet", "Failed", "FailureTarget")


def idle_slots(job: Job, succeeded: int) -> int:
    """How far below its full width a Job runs from now on."""
    return _width(job) - _still_wanted(job, succeeded)


def missing_pods(cluster: Cluster, pods: Iterable[Pod]) -> int:
    """How many pods their controllers owe. One that has other pods too is not counted."""
    by_owner: dict[OwnerReference, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.controller:
            by_owner[pod.controller].append(pod)
    missing = 0
    for reference, own in by_owner.items():
        kind = OWNER_KINDS.get((reference.api_version, reference.kind))
        owner = cluster.get(kind, key_of(own[0].namespace, reference.name)) if kind else None
        alone = len(own) == len(cluster.indexed(Pod, ("controller", reference.uid)))
        if owner and owner.uid == reference.uid and alone and not owner.metadata.deletion_timestamp:
            missing += _owed(owner, own)
    return missing


def _owed(owner: Owner, pods: Sequence[Pod]) -> int:
    if isinstance(owner, Job):
        succeeded = sum(pod.phase == "Succeeded" and not pod.terminating for pod in pods)
        wanted = _still_wanted(owner, succeeded)
        # An index may have failed for good, and a work queue starts no pod after a success.
        spec = owner.spec
        creates_all = spec.backoff_limit_per_index is None and (
            spec.completions is not None or wanted == spec.parallelism
        )
    elif isinstance(owner, ReplicaSet | StatefulSet):
        # A StatefulSet may create each pod only once the one before it runs.
        wanted, creates_all = owner.spec.replicas, isinstance(owner, ReplicaSet)
    else:
        return 0
    short = max(wanted - sum(map(is_live, pods)), 0)
    return short if creates_all else min(short, sum(p.terminating and p.occupies for p in pods))


def _completions(job: Job) -> int:
    return job.spec.parallelism if job.spec.completions is None else job.spec.completions


def _width(job: Job) -> int:
    return min(job.spec.parallelism, _completions(job))


def _still_wanted(job: Job, succeeded: int) -> int:
    if any(is_true(job.status.conditions, end) for end in _JOB_ENDS):
        return 0
    return min(_width(job), max(_completions(job) - max(succeeded, job.status.succeeded), 0))
