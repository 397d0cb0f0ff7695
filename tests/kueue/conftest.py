"""These tests have a control plane of their own, since Kueue's webhooks see every pod."""

import os
from pathlib import Path

import pytest

from tests.harness.cluster import sandbox_cluster
from tests.kueue.controller import start_kueue
from tests.kueue.queues import Queues


@pytest.fixture(scope="package")
def cluster():
    if not (named := os.environ.get("MAKEWAY_KUEUE")):
        pytest.skip("needs a real Kueue: set MAKEWAY_KUEUE to its controller's executable")
    executable = Path(named).absolute()
    if not (executable.is_file() and os.access(executable, os.X_OK)):
        pytest.fail(f"MAKEWAY_KUEUE: {executable} is not an executable file", pytrace=False)
    beside = executable.parent / "config" / "components"
    manifests = Path(os.environ.get("MAKEWAY_KUEUE_MANIFESTS", beside))
    if not (manifests / "crd" / "bases").is_dir():
        message = f"{manifests} has no crd/bases: set MAKEWAY_KUEUE_MANIFESTS to config/components"
        pytest.fail(f"{message} of Kueue's source", pytrace=False)
    with sandbox_cluster() as cluster:
        start_kueue(cluster, executable, manifests)
        yield cluster


@pytest.fixture
def kueue(world):
    queues = Queues(world)
    yield queues
    queues.close()
