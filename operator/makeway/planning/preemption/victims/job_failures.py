"""Which evictions would make the Job controller fail a Job for good."""

from collections.abc import Collection, Iterable

import msgspec

from makeway.model.cluster import Cluster
from makeway.model.gangs.members import is_live
from makeway.model.meta import is_true
from makeway.model.owners import Job, PodFailureRule
from makeway.model.pod import Pod

_DEFAULT_BACKOFF_LIMIT = 6
_NO_BACKOFF_LIMIT = 2**31 - 1
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_EXIT_CODES = (143, 137)  # of a container that SIGTERM or SIGKILL ends
_ENDED = ("Complete", "SuccessCriteriaMet", "Failed", "FailureTarget", "Suspended")


class JobAtRisk(msgspec.Struct, frozen=True, eq=False):
    """A Job that fails if enough of its running pods are evicted."""

    job: Job
    tolerated: int
    """How many more failures it survives."""
    pods: tuple[Pod, ...]
    failures: dict[str, int]
    """What each pod's eviction counts as, by key: 0, 1, or more than is tolerated."""

    def fails_without(self, gone: Iterable[Pod]) -> bool:
        return sum(self.failures.get(pod.key, 0) for pod in gone) > self.tolerated


def job_at_risk(cluster: Cluster, job: Job, planned: Collection[str]) -> JobAtRisk | None:
    """`planned` has the keys of the pods that other plans are going to evict."""
    if any(is_true(job.status.conditions, ended) for ended in _ENDED):
        return None
    spec, status = job.spec, job.status
    owned = cluster.indexed(Pod, ("controller", job.uid)).values()
    pods = [pod for pod in owned if pod.namespace == job.namespace and pod.occupies]
    actions = {_action(job, exit_code) for exit_code in _EXIT_CODES}

    limit = spec.backoff_limit
    if limit is None:
        per_index = spec.backoff_limit_per_index is not None
        limit = _NO_BACKOFF_LIMIT if per_index else _DEFAULT_BACKOFF_LIMIT
    failed = status.failed + len(status.uncounted_terminated_pods.failed)
    # Otherwise the controller counts a pod as soon as it is terminating.
    counts_late = spec.pod_replacement_policy == "Failed" or spec.pod_failure_policy is not None
    failed += sum(pod.key in planned or (counts_late and pod.terminating) for pod in pods)
    tolerated = max(limit - failed, 0)

    def failures(pod: Pod) -> int:
        if actions == {"Ignore"}:
            return 0
        fatal = actions & {"FailJob", "FailIndex"} or _is_last_try_of_index(job, pod)
        return tolerated + 1 if fatal else int(pod.key not in planned)

    running = tuple(filter(is_live, pods))
    risk = JobAtRisk(job, tolerated, running, {pod.key: failures(pod) for pod in running})
    return risk if risk.fails_without(running) else None


def _action(job: Job, exit_code: int) -> str:
    policy = job.spec.pod_failure_policy
    rules = (policy.rules if policy else None) or ()
    return next((rule.action for rule in rules if _matches(rule, exit_code)), "Count")


def _matches(rule: PodFailureRule, exit_code: int) -> bool:
    if codes := rule.on_exit_codes:
        return (exit_code in codes.values) == (codes.operator == "In")
    conditions = rule.on_pod_conditions or ()
    return any((each.type, each.status) == ("DisruptionTarget", "True") for each in conditions)


def _is_last_try_of_index(job: Job, pod: Pod) -> bool:
    """A Job with a failed index ends as Failed."""
    limit, count = job.spec.backoff_limit_per_index, pod.annotations.get(_INDEX_FAILURES, "")
    readable = count.isascii() and count.isdecimal() and len(count) <= 10
    return limit is not None and (int(count) if readable else 0) >= limit
