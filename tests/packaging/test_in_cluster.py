"""The operator as its Deployment runs it, where the API server can safely call a Service."""

import os
import shutil
import subprocess
import sys

import pytest

from hack.tools import ROOT, tool
from makeway.sandbox.binaries import control_plane_folder
from tests.packaging.in_cluster.image import bubblewrap


@pytest.fixture
def private_network():
    """The start of a command that runs with no interface but loopback."""
    if not shutil.which("unshare"):
        pytest.skip("needs Linux, and unshare from util-linux")
    command = ["unshare", "--net"] + ["--user", "--map-root-user"] * bool(os.geteuid())
    container = [*bubblewrap(), "--unshare-user", "--ro-bind", "/", "/", shutil.which("true")]
    probe = subprocess.run([*command, *container], capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(f"may not make namespaces here: {probe.stderr.strip()}")
    return command


def test_the_life_of_a_helm_release(private_network, tmp_path):
    control_plane_folder(), tool("helm")  # fetched now, while there is a network
    scenario = ["tests/packaging/in_cluster/scenario.py", f"--basetemp={tmp_path / 'inner'}"]
    pytest_run = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}

    result = subprocess.run(
        [*private_network, *pytest_run, *scenario],
        cwd=ROOT,
        env=env,
        capture_output=True,
        text=True,
    )

    if result.returncode or "1 passed" not in result.stdout:
        pytest.fail(result.stdout + result.stderr, pytrace=False)
