"""Puts cases on a real control plane, and plays the parts that it lacks: kubelet and CSI driver."""

import msgspec

from makeway.model.cluster import Cluster
from makeway.model.keys import GROUP
from makeway.model.kinds import KINDS
from makeway.sandbox.client import ApiError
from tests.differential.case import (
    ELSEWHERE,
    OVERHEAD_CLASS,
    PRIORITIES,
    URGENT,
    key_of,
    manifest,
)
from tests.harness.builders import in_parallel
from tests.harness.waiting import wait_for

SUBJECTS = "/api/v1/pods?fieldSelector=metadata.name=subject"
VOLUMES = "/api/v1/persistentvolumes"
VOLUME_CLAIMS = "/api/v1/persistentvolumeclaims"
RESOURCE_CLAIMS = "/apis/resource.k8s.io/v1/resourceclaims"
MERGE = "application/merge-patch+json"


class Stage:
    """The scheduler is stopped while the cluster changes, so it never judges on a stale cache."""

    def __init__(self, plane, cases):
        self._plane = plane
        self._client = plane.client
        self._cases = cases
        self._uids = {}
        self._removed = set()
        self._provisioned = set()

    def stop_scheduler(self):
        self._plane.children["kube-scheduler"].kill()

    def start_scheduler(self):
        self._plane.restart_scheduler()

    def build(self):
        cases = self._cases
        objects = [obj for case in cases for obj in case.objects]
        residents = [pod for case in cases for pod in case.residents]
        self._create(_shared_objects())
        self._create(_namespace(case.name, case=case.name) for case in cases)
        self._create(obj for obj in objects if "namespace" not in obj["metadata"])
        self._create(node for case in cases for node in case.nodes)
        self._create(_account(name) for name in (ELSEWHERE, *(case.name for case in cases)))
        # A claim that comes before its volume waits for the controller's next periodic pass.
        wait_for(lambda: all(v["status"]["phase"] != "Pending" for v in self._list(VOLUMES)))
        self._create(obj for obj in objects if "namespace" in obj["metadata"])
        self._create(residents)
        in_parallel(self._write_status, [obj for obj in objects + residents if "status" in obj])
        leaving = [pod for case in cases for pod in case.terminating]
        in_parallel(lambda pod: self._delete(pod, grace=3600), leaving)
        self._create(case.subject for case in cases)
        wait_for(self._claims_settled, "the controllers to bind and generate claims")

    def view(self):
        """The cluster as makeway decodes it from the API server's answers."""

        def read(kind):
            root = f"/apis/{kind.group}" if kind.group else "/api"
            pages = (self._client.find(f"{root}/{v}/{kind.plural}") for v in kind.versions)
            items = next(filter(None, pages), {"items": []})["items"]
            return [kind.slim(msgspec.convert(item, kind.manifest)) for item in items]

        kinds = [k for k in KINDS if k.group not in (GROUP, "kueue.x-k8s.io")]
        kinds = [kind for kind in kinds if kind.plural != "configmaps"]
        return Cluster(obj for objects in in_parallel(read, kinds) for obj in objects)

    def nominate(self, case, node):
        self._patch_status(case.subject, {"nominatedNodeName": node})

    def forget_verdict(self, case):
        self._patch_status(case.subject, {"conditions": None})

    def verdicts(self):
        """By case name: the node, or "" if the scheduler found none. Absent until it has tried."""
        self._plane.check()
        self._provision()
        return {
            pod["metadata"]["namespace"]: pod["spec"].get("nodeName", "")
            for pod in self._list(SUBJECTS)
            if pod["status"].get("conditions")
        }

    def explanation(self, case):
        pod = self._client.get(self._client.path(case.subject))
        conditions = pod["status"].get("conditions", [])
        return pod["spec"].get("nodeName") or " ".join(c.get("message", "") for c in conditions)

    def remove(self, planned_victims):
        """Stop the pods with these keys, and wait until their devices and volumes are free."""
        self._removed |= planned_victims
        cases = [
            case
            for case in self._cases
            if any(key_of(p) in planned_victims for p in case.residents)
        ]
        in_parallel(
            self._delete, [p for c in cases for p in c.residents if key_of(p) in planned_victims]
        )
        in_parallel(self._delete, [a for case in cases for a in _detached(case, self._removed)])
        uids = {self._uids[key] for key in planned_victims}

        def pending(claim):
            # The controller gives up on a claim that has a consumer other than a pod.
            consumers = claim["status"].get("reservedFor", [])
            releasable = all(consumer["resource"] == "pods" for consumer in consumers)
            return releasable and any(consumer["uid"] in uids for consumer in consumers)

        wait_for(lambda: not any(map(pending, self._list(RESOURCE_CLAIMS))), "claims' release")

    def _list(self, path):
        return self._client.items(path)

    def _create(self, objects):
        in_parallel(self._create_one, list(objects))

    def _create_one(self, obj):
        body = {**obj, "metadata": dict(obj["metadata"])}
        if obj["kind"] == "ResourceClaim" and "allocation" in obj.get("status", {}):
            body["metadata"]["finalizers"] = ["resource.kubernetes.io/delete-protection"]
        path = f"{self._client.collection(obj)}?fieldValidation=Strict"
        try:
            created = self._client.request("POST", path, body)
        except ApiError as error:
            if (obj["kind"], error.status) != ("ServiceAccount", 409):  # the controller was first
                raise
        else:
            if obj["kind"] == "Pod":
                self._uids[key_of(obj)] = created["metadata"]["uid"]

    def _write_status(self, obj):
        status = dict(obj["status"])
        if "reservedFor" in status:
            namespace = obj["metadata"]["namespace"]
            status["reservedFor"] = [
                {"uid": self._uids.get(f"{namespace}/{consumer['name']}"), **consumer}
                for consumer in status["reservedFor"]
            ]
        self._patch_status(obj, status)

    def _patch_status(self, obj, status):
        self._client.request("PATCH", f"{self._client.path(obj)}/status", {"status": status}, MERGE)

    def _delete(self, obj, grace=0):
        try:
            self._client.request("DELETE", self._client.path(obj), {"gracePeriodSeconds": grace})
        except ApiError as error:
            if error.status != 404:
                raise

    def _claims_settled(self):
        claims = {key_of(claim): claim for claim in self._list(VOLUME_CLAIMS)}
        templates = {
            key_of(obj)
            for case in self._cases
            for obj in case.objects
            if obj["kind"] == "ResourceClaimTemplate"
        }

        def generated(pod):
            spec, namespace = pod["spec"], pod["metadata"]["namespace"]
            ephemeral = [volume for volume in spec.get("volumes", []) if "ephemeral" in volume]
            named = {entry["name"] for entry in pod["status"].get("resourceClaimStatuses", [])}
            sources = {
                entry["name"]: f"{namespace}/{entry['resourceClaimTemplateName']}"
                for entry in spec.get("resourceClaims", [])
                if "resourceClaimTemplateName" in entry
            }
            possible = templates.issuperset(sources.values())
            return (named >= sources.keys() or not possible) and all(
                f"{key_of(pod)}-{volume['name']}" in claims for volume in ephemeral
            )

        wanting = (claim for claim in claims.values() if "volumeName" in claim["spec"])
        bound = all(claim["status"]["phase"] == "Bound" for claim in wanting)
        return bound and all(map(generated, self._list(SUBJECTS)))

    def _provision(self):
        for claim in self._list(VOLUME_CLAIMS):
            meta, spec = claim["metadata"], claim["spec"]
            asked = "volume.kubernetes.io/selected-node" in meta.get("annotations", {})
            if asked and meta["uid"] not in self._provisioned:
                self._provisioned.add(meta["uid"])
                volume = {
                    "capacity": spec["resources"]["requests"],
                    "accessModes": spec["accessModes"],
                    "storageClassName": spec["storageClassName"],
                    "claimRef": {field: meta[field] for field in ("namespace", "name", "uid")},
                    "csi": {"driver": "provisioned.example.com", "volumeHandle": meta["uid"]},
                }
                self._create_one(manifest("v1", "PersistentVolume", meta["uid"], spec=volume))


def _detached(case, planned_victims):
    """The attachments that a working driver removes once those pods have stopped."""
    for obj in case.objects:
        if obj["kind"] == "VolumeAttachment" and "status" not in obj:
            source = {"claimName": obj["spec"]["source"]["persistentVolumeName"]}
            users = {
                key_of(pod)
                for pod in case.residents
                if pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
                if any(
                    v.get("persistentVolumeClaim") == source for v in pod["spec"].get("volumes", [])
                )
            }
            if users and users <= planned_victims:
                yield obj


def _namespace(name, **labels):
    labels["resource.kubernetes.io/admin-access"] = "true"
    return manifest("v1", "Namespace", name, metadata={"labels": labels})


def _account(namespace):
    return manifest("v1", "ServiceAccount", "default", namespace)


def _shared_objects():
    yield _namespace(ELSEWHERE, shared="yes")
    overhead = {"podFixed": {"cpu": "200m", "memory": "1Gi"}}
    yield manifest("node.k8s.io/v1", "RuntimeClass", OVERHEAD_CLASS, handler="h", overhead=overhead)
    for name, value in PRIORITIES.items():
        # The stock scheduler must never preempt: every eviction here is makeway's choice.
        policy = "Never" if name == URGENT else "PreemptLowerPriority"
        fields = {"value": value, "preemptionPolicy": policy}
        yield manifest("scheduling.k8s.io/v1", "PriorityClass", name, **fields)
