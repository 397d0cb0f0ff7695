"""A real Kueue controller on a sandbox. Its webhook server is its one listener, on loopback."""

import base64
import json
import shutil

from makeway.sandbox.install import install_crds, read_objects
from makeway.sandbox.processes import LOOPBACK, free_port
from tests.harness.waiting import wait_for

API = "kueue.x-k8s.io/v1beta2"
DRIVER = "gpu.example.com"
GPU_QUOTA = "example.com/gpu"
_NAMESPACE = "kueue-system"

# Kueue reads a metrics certificate from a fixed path even with metrics off. In a mount namespace
# of its own it finds one there, and the machine's /etc is not touched.
_WITH_CERTIFICATE = (
    'mount -t tmpfs none /etc && mkdir -p /etc/kueue/metrics && ln -s "$0" /etc/kueue/metrics/certs'
    ' && exec "$@"'
)


def start_kueue(cluster, executable, manifests):
    """`manifests` is `config/components` of Kueue's source."""
    plane, port = cluster.plane, free_port()
    certificates = plane.folder / "kueue-certificates"
    certificates.mkdir()
    shutil.copy(plane.pki.certificate, certificates / "tls.crt")
    shutil.copy(plane.pki.key, certificates / "tls.key")
    bundle = base64.b64encode(plane.pki.ca.read_bytes()).decode()

    def by_url(path):
        return {"url": f"https://{LOOPBACK}:{port}{path}", "caBundle": bundle}

    crds = read_objects(sorted((manifests / "crd" / "bases").glob("*.yaml")))
    for crd in crds:
        crd["spec"].pop("conversion", None)
        if (manifests / "crd" / "patches" / f"webhook_in_{_plural(crd)}.yaml").exists():
            webhook = {"clientConfig": by_url("/convert"), "conversionReviewVersions": ["v1"]}
            crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    install_crds(plane.client, crds)
    cluster.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _NAMESPACE}})

    configuration = plane.folder / "kueue.json"
    configuration.write_text(json.dumps(_configuration(port, certificates)))
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", _WITH_CERTIFICATE, certificates]
    flags = [f"--config={configuration}", f"--kubeconfig={plane.kubeconfig}", "--zap-log-level=3"]
    plane.children["kueue"] = plane.nursery.start("kueue", [*private, executable, *flags])

    for registration in read_objects([manifests / "webhook" / "manifests.yaml"]):
        assert registration["kind"].endswith("WebhookConfiguration")
        for webhook in registration["webhooks"]:
            webhook["clientConfig"] = by_url(webhook["clientConfig"]["service"]["path"])
        cluster.api.create(registration)
    wait_for(lambda: _defaults_jobs(cluster.api), "Kueue's webhooks", check=plane.check)


def _plural(crd):
    name = crd["spec"]["names"]["plural"]
    return "" if name == "resourceflavors" else name  # Kueue ships that patch, and leaves it out


def _configuration(port, certificates):
    return {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": _NAMESPACE,
        "webhook": {"host": LOOPBACK, "port": port, "certDir": str(certificates)},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
        "featureGates": {"VisibilityOnDemand": False},
        "internalCertManagement": {"enable": False},
        "leaderElection": {"leaderElect": False},
        "integrations": {"frameworks": ["batch/job", "pod", "deployment"]},
        "resources": {"deviceClassMappings": [{"name": GPU_QUOTA, "deviceClassNames": [DRIVER]}]},
    }


def _defaults_jobs(api):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.com/pause"}]}
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "probe", "labels": {"kueue.x-k8s.io/queue-name": "probe"}},
        "spec": {"template": {"spec": pod}},
    }
    answer = api.request("POST", api.path("Job", None, "default"), job, dryRun="All")
    return answer.ok and answer.json()["spec"]["suspend"]
