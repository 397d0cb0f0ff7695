"""The kinds whose pods run together: LeaderWorkerSet, JobSet, Kubeflow's jobs, Ray's clusters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from makeway.cli.explain.documents import Document
from makeway.cli.explain.pod_templates import (
    Template,
    at,
    claim_templates_at,
    count_at,
    name_of,
    template_at,
)
from makeway.cli.output import some

_LWS = "leaderworkerset.sigs.k8s.io"
GROUP_INDEX = f"{_LWS}/group-index"
_JOB_SET = "jobset.sigs.k8s.io"
_JOB_SET_NAME = f"{_JOB_SET}/jobset-name"
_KUBEFLOW = "training.kubeflow.org"
_KUBEFLOW_JOBS = ("MPIJob", "PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "MXJob")
_RAY_SPECS = {
    "RayCluster": (),
    "RayJob": ("rayClusterSpec",),
    "RayCronJob": ("jobTemplate", "rayClusterSpec"),
    "RayService": ("rayClusterConfig",),
}
NO_CLUSTER_OF_ITS_OWN = "its clusterSelector names another RayCluster, so it creates no workers"


@dataclass(frozen=True)
class GangKind:
    templates: Callable[[Document, str], Iterator[Template]]
    label: str
    """The one on which its controller makes all of its pods agree."""


def _role(
    document: Document,
    namespace: str,
    path: tuple[str | int, ...],
    role: str,
    replicas: int,
    labels: dict[str, str],
) -> Template:
    template = template_at(document, namespace, path, replicas)
    name = name_of(document)
    own = GANG_KINDS[document.group, document.kind].label
    return replace(template, name=f"{name}-{role}".lower(), added_labels={own: name, **labels})


def _leader_worker_set(document: Document, namespace: str) -> Iterator[Template]:
    """One group. Each is a gang of its own."""
    base = ("spec", "leaderWorkerTemplate")
    size, groups = count_at(document, *base, "size"), count_at(document, "spec", "replicas")
    if not size:
        raise document.error("`spec.leaderWorkerTemplate.size` must be 1 or more")
    leader = "leaderTemplate" if at(document.body, *base, "leaderTemplate") else "workerTemplate"
    notes = [] if groups == 1 else [f"This is the answer for one group. It asks for {groups}."]
    for role, field, count in (("leader", leader, 1), ("worker", "workerTemplate", size - 1)):
        labels = {GROUP_INDEX: "0"}
        template = _role(document, namespace, (*base, field), role, count, labels)
        yield replace(
            template,
            added_annotations={f"{_LWS}/size": str(size)},
            claim_templates=claim_templates_at(document, *base),
            notes=[*template.notes, *notes],
        )


def _job_set(document: Document, namespace: str) -> Iterator[Template]:
    """Where `dependsOn` makes its jobs run in turn, those that need the most at once."""
    jobs: list[tuple[str, Template]] = []
    done_before: dict[str, set[str]] = {}
    for path, job in _items(document, "spec", "replicatedJobs"):
        spec, role = (*path, "template", "spec"), str(job.get("name", path[-1]))
        at_once = count_at(document, *spec, "parallelism")
        pods = min(at_once, count_at(document, *spec, "completions", default=at_once))
        replicas = pods * count_at(document, *path, "replicas")
        labels = {f"{_JOB_SET}/replicatedjob-name": role}
        jobs.append((role, _role(document, namespace, (*spec, "template"), role, replicas, labels)))
        done_before[role] = set()
        for _, dependency in _items(document, *path, "dependsOn"):  # always on an earlier job
            other = str(dependency.get("name"))
            done_before[role] |= done_before.get(other, set())
            if dependency.get("status") == "Complete":
                done_before[role].add(other)
    if not any(done_before.values()):
        yield from (template for _, template in jobs)
        return
    main, _ = max(jobs, key=lambda job: (job[1].asks_for_devices, job[1].replicas))
    apart = {role for role, _ in jobs if role in done_before[main] or main in done_before[role]}
    note = f"This is the answer for while {main} runs. Before or after it: {some(apart - {main})}."
    for role, template in jobs:
        if role == main or role not in apart:
            yield replace(template, notes=[*template.notes, *([note] if apart else [])])


def _kubeflow_job(document: Document, namespace: str) -> Iterator[Template]:
    spec = at(document.body, "spec")
    for field, roles in spec.items() if isinstance(spec, dict) else ():
        for role in roles if field.endswith("ReplicaSpecs") and isinstance(roles, dict) else ():
            path, labels = ("spec", field, role), {f"{_KUBEFLOW}/replica-type": role.lower()}
            replicas = count_at(document, *path, "replicas")
            yield _role(document, namespace, (*path, "template"), role, replicas, labels)


def _train_job(document: Document, namespace: str) -> Iterator[Template]:
    """Its pod template is in a runtime, which is not read. The job says how large the pods are."""
    resources = at(document.body, "spec", "trainer", "resourcesPerNode")
    if resources is None:
        raise document.error("it has no spec.trainer.resourcesPerNode, and its runtime is not read")
    name = name_of(document)
    yield Template(
        kind=document.kind,
        name=f"{name}-node",
        namespace=namespace,
        path="",
        metadata={},
        spec={"containers": [{"name": "node", "resources": resources}]},
        replicas=count_at(document, "spec", "trainer", "numNodes"),
        notes=[
            "Only numNodes and resourcesPerNode are read. A priority class, node selector or"
            " toleration from its runtime or its overrides is not counted."
        ],
        added_labels={_JOB_SET_NAME: name},
    )


def _ray_cluster(document: Document, namespace: str) -> Iterator[Template]:
    base = ("spec", *_RAY_SPECS[document.kind])
    head = (*base, "headGroupSpec", "template")
    yield _role(document, namespace, head, "head", 1, {"ray.io/node-type": "head"})
    for path, group in _items(document, *base, "workerGroupSpecs"):
        fewest = count_at(document, *path, "minReplicas", default=0)
        wanted = max(fewest, count_at(document, *path, "replicas", default=0))
        wanted = min(wanted, count_at(document, *path, "maxReplicas", default=wanted))
        pods = 0 if group.get("suspend") else wanted * count_at(document, *path, "numOfHosts")
        name = str(group.get("groupName", path[-1]))
        labels = {"ray.io/node-type": "worker", "ray.io/group": name}
        yield _role(document, namespace, (*path, "template"), f"{name}-worker", pods, labels)


def selects_a_cluster(document: Document) -> bool:
    """Whether it is a Ray job that runs on a cluster which it does not create."""
    path = _RAY_SPECS.get(document.kind) if document.group == "ray.io" else None
    return bool(path and at(document.body, "spec", *path[:-1], "clusterSelector"))


def _items(document: Document, *path: str | int) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    items = at(document.body, *path) or []
    if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        raise document.error(f"{'.'.join(map(str, path))} is not a list of mappings")
    return (((*path, number), item) for number, item in enumerate(items))


GANG_KINDS = {
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): GangKind(_leader_worker_set, f"{_LWS}/name"),
    ("jobset.x-k8s.io", "JobSet"): GangKind(_job_set, _JOB_SET_NAME),
    ("trainer.kubeflow.org", "TrainJob"): GangKind(_train_job, _JOB_SET_NAME),
    **{
        ("kubeflow.org", k): GangKind(_kubeflow_job, f"{_KUBEFLOW}/job-name")
        for k in _KUBEFLOW_JOBS
    },
    **{("ray.io", kind): GangKind(_ray_cluster, "ray.io/cluster") for kind in _RAY_SPECS},
}
"""By group and kind."""


def unpredicted(document: Document) -> Iterator[str]:
    """What its controller, or Kueue, adds to the pods."""
    metadata = document.body["metadata"]
    keys = [key for part in ("labels", "annotations") for key in _keys(metadata.get(part))]
    if any(key.endswith("exclusive-topology") for key in keys):
        yield "The affinity that exclusive-topology adds to its pods is not counted."
    if is_queued(document):
        yield "Kueue has to admit it first. Its quota and flavors are not counted."


def is_queued(document: Document) -> bool:
    return bool(at(document.body, "metadata", "labels", "kueue.x-k8s.io/queue-name"))


def _keys(mapping: Any) -> list[str]:
    return list(mapping) if isinstance(mapping, dict) else []
