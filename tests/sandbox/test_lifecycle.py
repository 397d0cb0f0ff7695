"""The sandbox as its user meets it: starting, failing clearly, and leaving nothing behind."""

import fcntl
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from makeway.sandbox import binaries
from makeway.sandbox.control_plane import ControlPlane
from makeway.sandbox.errors import SandboxError
from tests.harness.api import Api
from tests.harness.cluster import sandbox_cluster
from tests.harness.operators import MAKEWAY
from tests.harness.waiting import wait_for
from tests.harness.world import World

PARENT = """
import sys, time
from makeway.sandbox.processes import Nursery
nursery = Nursery()
print(nursery.folder, nursery.start("child", ["sleep", "600"]).pid, flush=True)
time.sleep(600)
"""


def living(column):
    """One column of `ps`, for each process that is not a zombie."""
    table = subprocess.check_output(["ps", "-Aww", "-o", "stat=", "-o", f"{column}="], text=True)
    return [line.split(None, 1)[1] for line in table.splitlines() if not line.startswith("Z")]


def test_the_command_serves_gpu_nodes_and_cleans_up_on_interrupt():
    command = [*MAKEWAY, "sandbox", "--nodes", "3", "--gpus", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            kubeconfig = Path(sandbox.stdout.readline().strip().removeprefix("export KUBECONFIG="))
            folder = re.match(r"export PATH=(.*):", sandbox.stdout.readline())[1]
            kubectl = [f"{folder}/kubectl", "--kubeconfig", kubeconfig, "--cache-dir="]
            nodes = subprocess.check_output([*kubectl, "get", "nodes"], text=True)
            api = Api(kubeconfig)

            assert nodes.count(" Ready ") == 3
            assert [len(pool.spec["devices"]) for pool in api.list("ResourceSlice")] == [2, 2, 2]
            assert api.serves("PreemptionPolicy")
        finally:
            sandbox.send_signal(signal.SIGINT)

    assert sandbox.returncode == 0
    assert not kubeconfig.parent.exists()
    assert [line for line in living("args") if str(kubeconfig.parent) in line] == []


def test_a_killed_parent_leaves_no_child_and_no_folder():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE) as parent:
        folder, child = parent.stdout.readline().decode().split()
        was_alive = child in living("pid")
        parent.kill()

    assert was_alive
    wait_for(lambda: child not in living("pid") and not Path(folder).exists())


def test_a_cluster_without_dra_runs_pods_across_an_api_server_restart():
    with sandbox_cluster(dra=False, crds=False) as cluster:
        world = World(cluster)
        world.node()

        cluster.plane.restart_api_server()

        assert not cluster.api.serves("ResourceSlice")
        world.wait_running(world.pod("after"))


def test_a_folder_without_the_programs_is_refused_in_one_line(tmp_path):
    (tmp_path / "etcd").touch(mode=0o755)

    result = subprocess.run([*MAKEWAY, "demo", "--bin", tmp_path], capture_output=True, text=True)

    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.endswith("programs: kube-apiserver, kube-scheduler, kube-controller-manager")


def test_a_program_that_fails_is_named_with_its_last_words(tmp_path, monkeypatch):
    for name in binaries.PROGRAMS:
        (tmp_path / name).write_text("#!/bin/sh\necho no space left\nexit 3\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv(binaries.BIN_VARIABLE, str(tmp_path))
    plane = ControlPlane()

    with pytest.raises(SandboxError, match="etcd ended with status 3: no space left"), plane:
        pass

    assert not plane.folder.exists()


def test_without_the_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(binaries.BIN_VARIABLE, raising=False)
    monkeypatch.setitem(sys.modules, "rattler", None)

    with pytest.raises(SandboxError, match="pip install py-rattler"):
        binaries.control_plane_folder()


def test_first_users_at_once_share_one_fetch(tmp_path, monkeypatch):
    both_found_nothing, flock, fetches = threading.Barrier(2, timeout=60), fcntl.flock, []

    def lock(*arguments):
        both_found_nothing.wait()
        flock(*arguments)

    async def fetch(packages, prefix):
        fetches.append(packages)
        (prefix / "bin").mkdir(parents=True)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(binaries, "_install", fetch)
    monkeypatch.setattr(fcntl, "flock", lock)

    with ThreadPoolExecutor(2) as users:
        first, second = users.map(binaries.conda_programs, [["etcd"]] * 2)

    assert first == second
    assert first.is_dir()
    assert fetches == [["etcd"]]
