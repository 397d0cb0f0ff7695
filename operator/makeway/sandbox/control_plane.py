"""A real Kubernetes control plane on loopback, with simulated kubelets."""

import dataclasses
import secrets
import sys
from pathlib import Path
from typing import Self

from makeway.sandbox import components
from makeway.sandbox.access import Access
from makeway.sandbox.binaries import control_plane_folder
from makeway.sandbox.client import Client
from makeway.sandbox.components import ADMIN, CONTROLLER_MANAGER, KUBELETS, SCHEDULER, Options
from makeway.sandbox.pki import create_pki
from makeway.sandbox.processes import LOOPBACK, Child, Nursery, free_port, wait_until


def start_kubelets(nursery: Nursery, kubeconfig: Path, *, heartbeats: bool = False) -> Child:
    """Simulate kubelets for a cluster. One that expects to hear from its nodes needs heartbeats."""
    command = [sys.executable, "-m", "makeway.sandbox.kubelets", str(kubeconfig)]
    return nursery.start("kubelets", command + ["--heartbeats"] * heartbeats)


class ControlPlane:
    """`with ControlPlane() as plane:` boots it; leaving ends every process and removes its data."""

    def __init__(self, options: Options | None = None) -> None:
        self.options = options or Options()
        self.bin_folder = control_plane_folder(self.options.bin_folder)
        self.nursery = Nursery()
        self.folder = self.nursery.folder
        self.audit_log = self.folder / "audit.log"
        self.pki = create_pki(self.folder)
        self.children: dict[str, Child] = {}
        users = (ADMIN, KUBELETS, SCHEDULER, CONTROLLER_MANAGER)
        self._tokens = {user: secrets.token_hex(16) for user in users}
        self._port = free_port()
        self.access = Access(
            f"https://{LOOPBACK}:{self._port}", self.pki.ca.read_bytes(), self._tokens[ADMIN]
        )
        self.kubeconfig = self.access.write_kubeconfig(self.folder / "kubeconfig")
        self.client = Client(self.access)

    def __enter__(self) -> Self:
        try:
            self._boot()
        except BaseException:
            self.nursery.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.nursery.close()

    def check(self) -> None:
        """Raise if one of the programs has ended."""
        for child in self.children.values():
            child.check()

    def start_api_server(self) -> None:
        flags = components.api_server_flags(
            self.options, self.folder, self.pki, self._port, self._tokens
        )
        self._start("kube-apiserver", flags)
        self._wait_for_path("/readyz")

    def stop_api_server(self) -> None:
        self.children.pop("kube-apiserver").kill()

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def restart_scheduler(self, qps: int | None = None) -> None:
        self.options = dataclasses.replace(
            self.options, scheduler_qps=qps or self.options.scheduler_qps
        )
        self.children.pop("kube-scheduler").kill()
        self._start_scheduler()

    def service_account_token(self, namespace: str, name: str) -> str:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        answer = self.client.request("POST", path, {"spec": {"expirationSeconds": 7 * 86400}})
        return str(answer["status"]["token"])

    def _boot(self) -> None:
        self._start("etcd", components.etcd_flags(self.folder))
        # An API server that finds no etcd backs off for a second or more.
        wait_until("etcd", (self.folder / components.ETCD_SOCKET).exists, [self.children["etcd"]])
        self.start_api_server()
        self._start_scheduler()
        kubeconfig = self._kubeconfig_for(CONTROLLER_MANAGER)
        self._start(
            "kube-controller-manager",
            components.controller_manager_flags(self.options, kubeconfig, self.pki),
        )
        if self.options.kubelets:
            self.children["kubelets"] = start_kubelets(self.nursery, self._kubeconfig_for(KUBELETS))
        # The controller manager writes this, and no pod is admitted without it.
        self._wait_for_path("/api/v1/namespaces/default/serviceaccounts/default")

    def _start_scheduler(self) -> None:
        kubeconfig = self._kubeconfig_for(SCHEDULER)
        self._start("kube-scheduler", components.scheduler_flags(self.options, kubeconfig))

    def _start(self, program: str, flags: list[str]) -> None:
        self.children[program] = self.nursery.start(program, [self.bin_folder / program, *flags])

    def _kubeconfig_for(self, user: str) -> Path:
        access = dataclasses.replace(self.access, token=self._tokens[user])
        return access.write_kubeconfig(self.folder / f"{user.removeprefix('system:')}.kubeconfig")

    def _wait_for_path(self, path: str) -> None:
        needs = list(self.children.values())
        wait_until(f"the API server's {path}", lambda: self.client.find(path), needs)
