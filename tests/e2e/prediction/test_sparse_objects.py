"""Every watched kind, with its optional fields left out, null or empty at random."""

import asyncio
import random

import pytest

from makeway.cli.snapshot.capture import decode_snapshot, encode_snapshot
from makeway.cli.snapshot.live import read_operator, take_capture
from makeway.kube.client.api import Api
from makeway.kube.client.http import ApiClient
from makeway.kube.client.login import connect
from makeway.kube.informer.cache import Cache
from makeway.model import keys
from makeway.model.core import PauseSwitch
from makeway.model.kinds import KIND_OF, KINDS
from makeway.model.meta import key_of
from tests.e2e.kueue_helpers import crd

SEEDS = range(12)
DRIVER = "sparse.example.com"


class Sparse:
    """Makes the bodies of one seed. The first leaves out all that it may."""

    def __init__(self, seed, name):
        self.seed, self.name, self.random = seed, name, random.Random(seed)

    def some(self, **optional):
        """Each field is left out, null, emptied if it is a list or a map, or as given."""
        chosen = {}
        for key, value in optional.items() if self.seed else ():
            empty = type(value)() if isinstance(value, list | dict) else value
            if self.random.random() < 0.85:
                chosen[key] = self.random.choice([None, empty, value, value, value])
        return chosen

    def selector(self):
        exists = {"key": "a", "operator": "Exists", **self.some(values=[])}
        return self.some(matchLabels={"a": ""}, matchExpressions=[exists])

    def pod_spec(self):
        some = self.some
        container = some(
            resources=some(requests={"cpu": "0"}, limits={}), ports=[], volumeMounts=[]
        )
        term = {"topologyKey": "zone", **some(labelSelector=self.selector(), namespaces=[])}
        required = "requiredDuringSchedulingIgnoredDuringExecution"
        affinity = some(nodeAffinity={}, podAntiAffinity=some(**{required: [term]}))
        return {
            "containers": [{"name": "c", "image": "i", **container}],
            "schedulerName": "nobody",
            **some(
                affinity=affinity, tolerations=[{"operator": "Exists"}], volumes=[{"name": "v"}]
            ),
        }

    def claim_spec(self):
        some = self.some
        exact = {"deviceClassName": "c", **some(selectors=[], capacity=some(requests={}))}
        requests = [{"name": "r", "exactly": exact}]
        return some(devices=some(requests=requests, constraints=[], config=[]))

    def match(self):
        return self.some(podSelector=self.selector(), namespaceSelector={})

    def bodies(self):
        some, name = self.some, self.name
        labels = {"matchLabels": {"app": name}}
        template = {"metadata": {"labels": {"app": name}}, "spec": self.pod_spec()}
        idle = {"replicas": 0, "selector": labels, "template": template}
        job = {"spec": {**self.pod_spec(), "restartPolicy": "Never"}}
        size, modes = {"storage": "1"}, {"accessModes": ["ReadWriteOnce"]}
        device = {"name": "d", **some(attributes={"a": {"string": ""}}, capacity={}, taints=[])}
        pool = {"driver": DRIVER, "pool": {"name": name, "resourceSliceCount": 1}}
        attachment = {
            "attacher": DRIVER,
            "nodeName": name,
            "source": {"persistentVolumeName": name},
        }
        csi = {"driver": DRIVER, "volumeHandle": name}
        driver = {"name": DRIVER, "nodeID": name, **some(topologyKeys=[], allocatable={})}
        taint = {"key": "k", "effect": "NoSchedule"}
        dry = {"mode": "DryRun"}
        specs = {
            "pods": self.pod_spec(),
            "nodes": some(taints=[taint]),
            "namespaces": {},
            "poddisruptionbudgets": some(selector=self.selector(), minAvailable=0),
            "persistentvolumeclaims": {
                **modes,
                "resources": {"requests": size},
                **some(selector=self.selector(), storageClassName=""),
            },
            "persistentvolumes": {**modes, "capacity": size, "csi": csi, **some(claimRef={})},
            "csinodes": some(drivers=[driver]),
            "csidrivers": some(storageCapacity=False),
            "volumeattachments": attachment,
            "services": {"clusterIP": "None", **some(selector={"a": "b"})},
            "replicationcontrollers": {**idle, "selector": None},
            "deployments": idle,
            "replicasets": idle,
            "statefulsets": idle,
            "jobs": {"template": job, "suspend": True, **some(completions=0)},
            "deviceclasses": some(selectors=[], config=[]),
            "resourceslices": {**pool, "nodeName": name, **some(devices=[device])},
            "resourceclaims": self.claim_spec(),
            "resourceclaimtemplates": some(spec=self.claim_spec(), metadata={}),
            "devicetaintrules": {"taint": taint, "deviceSelector": {"driver": DRIVER}},
            "preemptionpolicies": {**dry, "preempt": {"for": self.match(), "from": {}}},
            "taintpolicies": {**dry, "match": self.match()},
            "placementpolicies": {**dry, "match": self.match(), "preferredFirst": ["NodeAffinity"]},
            "preemptions": some(preemptor=some(name="p")),
            "workloads": {"podSets": [{"name": "main", "count": 1}]},
        }
        return {plural: {"spec": spec} for plural, spec in specs.items()} | {
            "configmaps": some(data={}),
            "priorityclasses": some(value=0),
            "storageclasses": {"provisioner": DRIVER, **some(allowedTopologies=[])},
        }


def create_all(world, versions):
    """Returns the kind and key of each object."""
    made = []
    for seed in SEEDS:
        name = world.unique(f"sparse-{seed}")
        bodies = Sparse(seed, name).bodies()
        for kind, version in versions.items():
            metadata = {"name": name}
            if kind.stored is PauseSwitch:
                if seed:
                    continue
                metadata = {"name": keys.PAUSE_CONFIG_MAP, "namespace": keys.NAMESPACE}
            head = {"apiVersion": version, "kind": kind.name, "metadata": metadata}
            created = world.create({**head, **bodies.get(kind.plural, {})})
            made.append((kind, key_of(created.namespace or "", created.name)))
    return made


async def test_sparse_objects_of_every_kind_decode(bare_world):
    world = bare_world
    if not world.cluster.sandbox:
        pytest.skip("would pause makeway, and install a CRD of Kueue")
    await asyncio.to_thread(world.create, crd("v1beta2"))
    async with ApiClient(connect(world.cluster.kubeconfig, None)) as client:
        served = [kind for kind in KINDS if not kind.optional or await client.discover(kind)]
        assert {"resourceslices", "devicetaintrules"} < {kind.plural for kind in served}
        versions = {kind: client.api_version(kind) for kind in served}
        made = await asyncio.to_thread(create_all, world, versions)

        cache = Cache(client, keys.NAMESPACE)
        tasks = [asyncio.create_task(job) for job in cache.jobs()]
        await cache.wait_fresh()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        capture = await take_capture(client, await read_operator(client, keys.NAMESPACE))
        saved = decode_snapshot(encode_snapshot(capture), "the snapshot").cluster

        for view in (cache.cluster, saved):
            assert not view.unreadable
            assert view.server_version.minor >= 34
            kept = {(kind, key) for stored, kind in KIND_OF.items() for key in view.all(stored)}
            assert [(kind.plural, key) for kind, key in made if (kind, key) not in kept] == []
        assert b"unknownFields" not in encode_snapshot(capture)
        for kind, key in made:
            assert await Api(client).get(kind.stored, key)
