"""How each API makes a gang of pods, with small stand-ins for the CRDs. No controller runs."""

from dataclasses import dataclass

LWS = "leaderworkerset.sigs.k8s.io"
JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"


@dataclass
class PodGroups:
    api_version: str
    field: str
    """Whether a pod names its group among its labels or its annotations."""
    key: str
    kind = "PodGroup"
    protect = ()

    def install(self, world):
        group, version = self.api_version.split("/")
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{**served, "schema": {"openAPIV3Schema": anything}}],
        }
        head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        world.create({**head, "metadata": {"name": f"podgroups.{group}"}, "spec": spec})

    def declare(self, world, name, minimum):
        self.install(world)
        head = {"apiVersion": self.api_version, "kind": "PodGroup"}
        return world.create({**head, "metadata": {"name": name}, "spec": {"minMember": minimum}})

    def metadata(self, name, size):
        return {self.field: {self.key: name}}

    def gang_name(self, name):
        return name


class LeaderWorkerSet:
    kind = "LeaderWorkerSetGroup"
    protect = ()

    def declare(self, world, name, minimum):
        """Its pods say it all."""

    def metadata(self, name, size):
        labels = {f"{LWS}/name": name, f"{LWS}/group-index": "0"}
        return {"labels": labels, "annotations": {f"{LWS}/size": str(size)}}

    def gang_name(self, name):
        return f"{name}-0"


class GroupBy:
    kind = "Gang"
    protect = ({"groupBy": [JOBSET_NAME]},)

    def declare(self, world, name, minimum):
        """The protect rule does."""

    def metadata(self, name, size):
        return {"labels": {JOBSET_NAME: name}}

    def gang_name(self, name):
        return f"{JOBSET_NAME}={name}"


POD_GROUPS = {
    "coscheduling": PodGroups(
        "scheduling.x-k8s.io/v1alpha1", "labels", "scheduling.x-k8s.io/pod-group"
    ),
    "volcano": PodGroups(
        "scheduling.volcano.sh/v1beta1", "annotations", "scheduling.k8s.io/group-name"
    ),
    "kai": PodGroups("scheduling.run.ai/v2alpha2", "annotations", "pod-group-name"),
}
APIS = {**POD_GROUPS, "leaderworkerset": LeaderWorkerSet(), "groupby": GroupBy()}


def members(world, api, name, size, **options):
    """The pods NAME-0, NAME-1 and so on, with one GPU each and the label app=NAME."""
    metadata = api.metadata(name, size)
    labels = {"app": name, **metadata.pop("labels", {})}
    return [
        world.pod(f"{name}-{index}", gpus=1, labels=labels, **metadata, **options)
        for index in range(size)
    ]
