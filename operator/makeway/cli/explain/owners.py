"""The answer about a Job, Deployment or StatefulSet: its neediest pod's, and those it has lost."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from makeway.cli.explain.answer import Answer, SubjectRow
from makeway.cli.explain.history import evictions_from, failed_jobs, is_threatened, with_evictions
from makeway.cli.output import counted
from makeway.cli.snapshot.capture import View
from makeway.model.deployments import Deployment
from makeway.model.errors import MakewayError
from makeway.model.meta import Object, key_of
from makeway.model.owners import Job, StatefulSet, owner_of
from makeway.model.pod import Pod

_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"  # the alphabet of generated names
_KINDS: dict[str, tuple[type[Object], str, str]] = {
    "Job": (Job, r"jobs?(\.batch)?", rf"(\d+-)?{_RANDOM}{{5}}"),
    "Deployment": (Deployment, r"deploy(ments?)?(\.apps)?", rf"{_RANDOM}{{6,10}}-{_RANDOM}{{5}}"),
    "StatefulSet": (StatefulSet, r"(sts|statefulsets?)(\.apps)?", r"\d+"),
}
"""By kind: its type, how kubectl spells it, and how the names of its pods end."""
_CONTROLLERS = (*_KINDS, "ReplicaSet", "DaemonSet", "Pod")


def owner_kind(word: str) -> str:
    return next((k for k, (_, words, _) in _KINDS.items() if re.fullmatch(words, word.lower())), "")


def stopped_with_its_job(view: View, namespace: str, pod_name: str) -> str:
    """For a pod that has gone with no record: why, if by its name it was of a Job that failed."""
    ending, causes = _KINDS["Job"][2], failed_jobs(view, namespace)
    jobs = (job for job in causes if re.fullmatch(f"{re.escape(job)}-{ending}", pod_name))
    return causes.get(max(jobs, key=len, default=""), "")


def explain_owner(view: View, subject: SubjectRow, explain: Callable[[Pod], Answer]) -> Answer:
    stored, _, ending = _KINDS[subject.kind]
    itself, namespace = (subject.kind, subject.name), subject.namespace
    pod_names = re.compile(f"{re.escape(subject.name)}-{ending}")

    def was_its_pod(name: str, owners: set[tuple[str, str]]) -> bool:
        # The name is the last resort: train-2-x2k4p may be of Job train, or of Job train-2.
        if any(kind in _CONTROLLERS for kind, _ in owners):
            return itself in owners
        return bool(pod_names.fullmatch(name))

    pods = [
        pod
        for group in view.cluster.label_sets(namespace).values()
        for pod in group.values()
        if not (pod.terminating or pod.finished)
        if (owner := owner_of(view.cluster, pod)) and (owner.kind, owner.name) == itself
    ]
    evictions = evictions_from(view, namespace, was_its_pod)
    if not (pods or evictions or view.cluster.get(stored, key_of(namespace, subject.name))):
        raise MakewayError(
            f"there is no {subject.kind} {subject.name} in namespace {namespace},"
            " and no record of an eviction of its pods"
        )
    waiting = [pod for pod in pods if pod.waiting]
    state = (
        f"It has {counted(len(pods) - len(waiting), 'pod')} on nodes, and {len(waiting)} waiting."
    )
    if concern := waiting or [pod for pod in pods if is_threatened(view, pod)]:
        pod = min(concern, key=lambda pod: (pod.created, pod.name))
        answer = explain(pod)
        subject = replace(answer.subject, kind=subject.kind, name=subject.name)
        summary = f"Pod {pod.name}: {answer.summary}"
        answer = replace(answer, subject=subject, summary=summary).noting(state)
    else:
        answer = Answer(subject=subject, outcome="Fits", summary=state)
    if stored is Job and (cause := failed_jobs(view, namespace).get(subject.name)):
        answer = answer.noting(f"{cause}.")
    return with_evictions(answer, evictions, has_pods=bool(pods))
