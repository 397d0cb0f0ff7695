"""How the control plane is set up: its options, and each program's flags and files."""

import json
from dataclasses import dataclass
from pathlib import Path

from makeway.sandbox.pki import Pki
from makeway.sandbox.processes import LOOPBACK

ALPHA_DRA_GATES = (
    "DRAPartitionableDevices",
    "DRAConsumableCapacity",
    "DRADeviceTaints",
    "DRAExtendedResource",
)
# A file in the private folder, out of other users' reach. etcd wants the name to look like this.
ETCD_SOCKET = "localhost:2379"
ADMIN = "admin"
KUBELETS = "simulated-kubelets"
SCHEDULER = "system:kube-scheduler"
CONTROLLER_MANAGER = "system:kube-controller-manager"


@dataclass(frozen=True, kw_only=True)
class Options:
    bin_folder: Path | None = None
    dra: bool = True  # serve resource.k8s.io
    alpha_dra: bool = True
    # With this gate, 1.34's scheduler cannot bind a pod to a claim that was allocated without it.
    binding_conditions: bool = False
    scheduler_qps: int = 500  # the stock default is 50
    audit: bool = True
    kubelets: bool = True
    controllers: tuple[str, ...] = ("*",)  # booting needs serviceaccount-controller

    def feature_gates(self) -> list[str]:
        if not self.dra:
            return ["--feature-gates=DynamicResourceAllocation=false"]
        gates = list(ALPHA_DRA_GATES) if self.alpha_dra else []
        if self.binding_conditions:
            gates.append("DRADeviceBindingConditions")
        return ["--feature-gates=" + ",".join(f"{gate}=true" for gate in gates)] if gates else []


def etcd_flags(folder: Path) -> list[str]:
    clients, peers = f"unix://{ETCD_SOCKET}", "unix://localhost:2380"
    return [
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
        "--unsafe-no-fsync",
        f"--quota-backend-bytes={8 * 2**30}",
    ]


def api_server_flags(
    options: Options, folder: Path, pki: Pki, port: int, tokens: dict[str, str]
) -> list[str]:
    token_file = folder / "tokens.csv"
    token_file.write_text(
        "".join(
            # The scheduler keeps its stock role, and with it its stock share of the API server.
            f"{token},{user},{user}{'' if user == SCHEDULER else ',system:masters'}\n"
            for user, token in tokens.items()
        )
    )
    flags = [
        f"--etcd-servers=unix://{ETCD_SOCKET}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={port}",
        f"--tls-cert-file={pki.certificate}",
        f"--tls-private-key-file={pki.key}",
        f"--token-auth-file={token_file}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={pki.service_account_key}",
        f"--service-account-signing-key-file={pki.service_account_key}",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--endpoint-reconciler-type=none",
        "--disable-admission-plugins=TaintNodesByCondition",  # new nodes are Ready from the start
        "--allow-privileged",
        "--delete-collection-workers=8",
        *options.feature_gates(),
    ]
    if not options.dra:
        flags.append("--runtime-config=resource.k8s.io/v1=false")
    elif options.alpha_dra:
        flags.append("--runtime-config=resource.k8s.io/v1alpha3=true")  # DeviceTaintRule
    if options.audit:
        policy = folder / "audit-policy.json"
        policy.write_text(json.dumps(_audit_policy()))
        flags += [f"--audit-policy-file={policy}", f"--audit-log-path={folder / 'audit.log'}"]
    return flags


def _audit_policy() -> dict[str, object]:
    """Every write; with its body, and also when it begins, where it may decide a pod's fate."""
    writes = ["create", "update", "patch", "delete", "deletecollection"]
    accounts = ["system:serviceaccounts"]
    outcome_only = {"level": "Metadata", "omitStages": ["RequestReceived"]}

    def core(*resources: str) -> list[dict[str, object]]:
        return [{"group": "", "resources": resources}]

    rules = [
        {"level": "None", "users": ["system:apiserver"]},
        {**outcome_only, "verbs": writes, "resources": core("secrets", "serviceaccounts/token")},
        {"level": "Request", "verbs": writes, "userGroups": accounts},
        {"level": "Request", "verbs": writes, "resources": core("pods/eviction", "pods/binding")},
        {"level": "Request", "verbs": ["delete"], "resources": core("pods")},
        {"level": "Request", "users": [SCHEDULER], "resources": core("pods/status")},
        {**outcome_only, "verbs": writes},
        {**outcome_only, "userGroups": accounts},
    ]
    return {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}


def scheduler_flags(options: Options, kubeconfig: Path) -> list[str]:
    return [
        f"--kubeconfig={kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        f"--kube-api-qps={options.scheduler_qps}",
        f"--kube-api-burst={2 * options.scheduler_qps}",
        *options.feature_gates(),
    ]


def controller_manager_flags(options: Options, kubeconfig: Path, pki: Pki) -> list[str]:
    return [
        f"--kubeconfig={kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
        f"--controllers={','.join(options.controllers)}",
        f"--root-ca-file={pki.ca}",
        f"--service-account-private-key-file={pki.service_account_key}",
        f"--flex-volume-plugin-dir={kubeconfig.parent / 'volume-plugins'}",
        # Simulated nodes send no heartbeats, yet NoExecute taints need the node lifecycle loop.
        "--node-monitor-grace-period=8760h",
        "--node-startup-grace-period=8760h",
        "--node-eviction-rate=100",
        *options.feature_gates(),
    ]
