"""The cluster under test: a sandbox of this test process, or one that was named explicitly."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import pytest

from makeway.sandbox.components import Options
from makeway.sandbox.control_plane import ControlPlane, start_kubelets
from makeway.sandbox.install import install_crds, read_objects
from makeway.sandbox.processes import Nursery
from tests.harness.api import Api
from tests.harness.catching_up import CatchingUp
from tests.harness.operators import Operators

ROOT = Path(__file__).resolve().parents[2]
ACCESS_MANIFESTS = [ROOT / "manifests" / name for name in ("00-namespace.yaml", "10-rbac.yaml")]


@dataclass
class Cluster:
    kubeconfig: Path
    api: Api
    sandbox: ControlPlane | None = None
    fleet: Operators | None = None

    @property
    def plane(self):
        """The sandbox's processes. Asking for them on another cluster skips the test."""
        return self.sandbox or pytest.skip("needs the sandbox's control plane")

    @property
    def operators(self):
        return self.fleet or pytest.skip("needs control of the operator's process")

    def started_operators(self):
        """Those of the current test, dead or alive; none once the sandbox has ended."""
        return self.fleet.all if self.fleet and self.plane.folder.exists() else []

    def catching_up(self):
        """A condition that comes true once the operator has looked; None if none is running."""
        running = [each for each in self.started_operators() if each.alive and not each.frozen]
        return CatchingUp(self.api, running) if running else None


@contextlib.contextmanager
def sandbox_cluster(*, crds=True, **options):
    """A new control plane with makeway's CRDs and RBAC; keywords are the sandbox's Options."""
    with ControlPlane(Options(**options)) as plane:
        plane.client.apply(read_objects(ACCESS_MANIFESTS))
        if crds:
            install_crds(plane.client, read_objects(sorted((ROOT / "crds").glob("*.yaml"))))
        api = Api(plane.kubeconfig)
        yield Cluster(plane.kubeconfig, api, plane, Operators(plane, api))


@contextlib.contextmanager
def named_cluster(kubeconfig):
    """A cluster where makeway is installed and running already."""
    with Nursery() as nursery:
        start_kubelets(nursery, kubeconfig, heartbeats=True)
        yield Cluster(kubeconfig, Api(kubeconfig))
