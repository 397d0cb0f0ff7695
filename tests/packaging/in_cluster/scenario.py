"""The life of a Helm release. test_in_cluster.py runs this in a network namespace of its own."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from hack.tools import CHART, helm
from makeway.sandbox.components import Options
from makeway.sandbox.control_plane import ControlPlane
from tests.harness.api import Api
from tests.harness.cluster import Cluster
from tests.harness.operators import Operators
from tests.harness.world import HOLD, World
from tests.packaging.in_cluster.namespaces import has_only_loopback, start_loopback
from tests.packaging.in_cluster.node import NAME, Node

NAMESPACE = "platform"
ACCOUNT = f"system:serviceaccount:{NAMESPACE}:makeway"
ODD_UID = 1000680000  # as OpenShift assigns
GATE = "makeway.dev/workload"


@pytest.fixture
def plane():
    # The API server is about to dial a cluster IP, which anywhere else may be somebody's.
    assert has_only_loopback(), "run this through tests/packaging/test_in_cluster.py"
    start_loopback()
    with ControlPlane(Options(alpha_dra=False)) as plane:
        yield plane


@pytest.fixture
def node(plane):
    with Node(plane, NAMESPACE) as node:
        yield node
        for name, log in node.logs().items():
            print(f"--- {name}\n{log[-3000:]}")


class Release:
    def __init__(self, plane, folder):
        self.chart = shutil.copytree(CHART, folder / "chart")
        self.values = {
            "nodeSelector": {"kubernetes.io/hostname": NAME},
            "admissionPolicy": {"enabled": True},
            "networkPolicy": {"enabled": True},
        }
        self._file = folder / "values.yaml"
        self._env = {**os.environ, "KUBECONFIG": str(plane.kubeconfig), "HOME": str(folder)}

    def helm(self, verb):
        self._file.write_text(yaml.safe_dump(self.values))
        chart = [] if verb == "uninstall" else [self.chart, "--values", self._file]
        helm(verb, "room", *chart, f"--namespace={NAMESPACE}", "--timeout=90s", env=self._env)

    def add_crd_field(self, plural, name):
        file = self.chart / "files" / "crds" / f"{plural}.yaml"
        crd = yaml.safe_load(file.read_text())
        spec_fields(crd)[name] = {"type": "string"}
        file.write_text(yaml.safe_dump(crd))


def spec_fields(crd):
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return schema["properties"]["spec"]["properties"]


def test_install_upgrade_in_mid_preemption_and_uninstall(plane, node, tmp_path):
    api = Api(plane.kubeconfig)
    world = World(Cluster(plane.kubeconfig, api, plane, Operators(plane, api)))
    release = Release(plane, tmp_path)
    restricted = {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": restricted})

    def wait_for_replicas(started):
        def rolled_out():
            for each in list(node.containers.values()):
                if not each.pod.terminating:
                    each.child.check()
            pods, serving = api.list("Pod", NAMESPACE), node.serving()
            return len(node.containers) == started and len(pods) == len(serving) == 2 and serving

        return world.wait_for(rolled_out, "two ready replicas, and no others")

    def leaders():
        return [each for each in node.serving() if "\nmakeway_leader 1" in metrics(each)]

    def webhook_gates_a_member():
        member = world.pod_manifest("member", labels={"makeway.dev/workload": "gang"})
        return GATE in world.create(member, dryRun="All").gates

    def policies():
        return {policy.name for policy in api.list("PreemptionPolicy")}

    # Install, with policies in the same step as their CRDs.
    preempt = {"for": world.match(), "from": world.match()}
    release.values["policies"] = {
        "preemption": {
            "free-gpus": {"mode": "Enforce", "preempt": preempt},
            "dropped-later": {"mode": "DryRun", "preempt": preempt},
        }
    }
    release.helm("install")
    old = wait_for_replicas(started=2)

    assert policies() == {"free-gpus", "dropped-later"}
    assert len(world.wait_for(leaders)) == 1
    assert api.get("Lease", "makeway", NAMESPACE)
    assert not api.get("Namespace", "makeway")
    assert [confinement(each) for each in old] == [(65532, "ro")] * 2

    # The API server reaches the webhook at the Service's address, and trusts its certificate.
    world.workload("gang")
    world.wait_for(webhook_gates_a_member)
    (webhook,) = api.get("MutatingWebhookConfiguration", "makeway")["webhooks"]
    assert webhook["clientConfig"]["service"]["namespace"] == NAMESPACE

    # Upgrade while a victim is stopping.
    gpu_node = world.node(gpus=2)
    world.wait_running(
        *(world.pod(name, priority=10, gpus=1, stop="never", grace=600) for name in "ab")
    )
    urgent = world.pod("urgent", priority=1000, gpus=1)
    (victim,) = world.wait_for(lambda: [pod for pod in world.pods() if pod.terminating])
    hold = world.holds()
    release.add_crd_field("taintpolicies", "addedLater")
    del release.values["policies"]["preemption"]["dropped-later"]
    release.values["flags"] = {"max-open-preemptions": 7, "scheduler-name": ["packing"]}
    release.values["podSecurityContext"] = {"runAsUser": ODD_UID}
    release.helm("upgrade")
    new = wait_for_replicas(started=4)

    assert [each.child.process.returncode for each in old] == [0, 0]
    assert [confinement(each) for each in new] == [(ODD_UID, "ro")] * 2
    assert "addedLater" in spec_fields(
        api.get("CustomResourceDefinition", "taintpolicies.makeway.dev")
    )
    assert policies() == {"free-gpus"}
    world.wait_for(leaders)
    lease = api.get("Lease", "makeway", NAMESPACE)
    assert json.loads(lease.annotations["makeway.dev/settings"])["max_open_preemptions"] == 7
    world.wait_for(webhook_gates_a_member)
    assert world.holds() == hold != {}

    world.let_stop(victim)
    world.wait_running(urgent)
    world.wait_preemption(urgent)
    assert len(world.preemptions()) == 1
    assert [call.name for call in world.evictions(user=ACCOUNT)] == [victim.name]
    world.wait_no_holds()

    # Uninstall while another is stopping, and a member of a gang is gated.
    world.workload("pair", 2)
    member = world.pod("member", labels={"makeway.dev/workload": "pair"}, gates=[GATE])
    second = world.pod("second", priority=1000, gpus=1)
    world.wait_for(lambda: any(pod.terminating for pod in world.pods()))
    assert HOLD in [taint["key"] for taint in world.get(gpu_node).taints]
    assert world.get(member).gates == [GATE]
    release.helm("uninstall")

    assert world.holds() == {}
    assert world.get(member).gates == []
    assert [record.phase for record in world.preemptions(second)] == ["Abandoned"]
    assert policies() == set()
    assert world.get("Workload", "pair"), "the CRDs are kept"
    for kind in ("MutatingWebhookConfiguration", "ClusterRole", "ClusterRoleBinding"):
        assert [obj for obj in api.list(kind) if obj.name.startswith("makeway")] == []
    for each in old:
        assert "Traceback" not in each.child.log.read_text()


def metrics(container):
    return container.get("http", "/metrics")[1]


def confinement(container):
    """Its uid as it sees it, and how its root is mounted."""
    process = Path(f"/proc/{container.pid}")
    outside = int(re.search(r"^Uid:\t(\d+)", (process / "status").read_text(), re.M)[1])
    inside, start, _ = map(int, (process / "uid_map").read_text().split())
    mounts = (line.split() for line in (process / "mountinfo").read_text().splitlines())
    return inside + outside - start, next(each[5] for each in mounts if each[4] == "/")[:2]
