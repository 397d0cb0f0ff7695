"""`makeway run` that cannot start says why in one line."""

import dataclasses
import socket
import subprocess

import pytest

from makeway.cli.main import main
from makeway.sandbox.access import Access
from makeway.sandbox.processes import LOOPBACK, free_port
from tests.harness.operators import MAKEWAY


def output(kubeconfig, *flags):
    command = [*MAKEWAY, "run", "--kubeconfig", kubeconfig, "--http-address", f"{LOOPBACK}:0"]
    ended = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=120)
    assert ended.returncode == 1
    return (ended.stdout + ended.stderr).splitlines()


def failure(kubeconfig, *flags):
    (line,) = output(kubeconfig, *flags)
    return line


def kubeconfig_for(cluster, folder, **changes):
    return dataclasses.replace(cluster.plane.access, **changes).write_kubeconfig(folder / "config")


def operators_kubeconfig(cluster, folder, **changes):
    token = cluster.plane.service_account_token("makeway", "makeway")
    return kubeconfig_for(cluster, folder, token=token, **changes)


@pytest.fixture
def nowhere(tmp_path):
    return Access(f"https://{LOOPBACK}:{free_port()}", None, "x").write_kubeconfig(tmp_path / "k")


@pytest.mark.parametrize(
    "flags",
    [
        "--max-hold 10",
        "--max-hold 0s",
        "--backoff soon",
        "--record-ttl 9999999999h",
        "--lease-duration 10ms",
        "--max-open-preemptions 0",
        "--max-evictions-per-minute many",
        "--hold-taint-key a/b/c",
        "--namespace Big",
        "--http-address 8080",
        "--webhook-address localhost:99999",
        "--webhook-url https://127.0.0.1:9443",
        "--webhook-url http://127.0.0.1:9443 --webhook-address 127.0.0.1:0",
        "--log-level loud",
        "--no-such-flag",
    ],
)
def test_a_bad_flag(flags, capsys):
    with pytest.raises(SystemExit) as raised:
        main(["run", *flags.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert raised.value.code == 2 and flags.split()[0] in line


def test_a_bad_kubeconfig(tmp_path):
    (tmp_path / "config").write_text("clusters: [")
    assert "cannot use the kubeconfig" in failure(tmp_path / "config")


def test_an_unreachable_api_server(nowhere):
    assert failure(nowhere).endswith("connection refused")


def test_a_port_in_use(nowhere):
    with socket.create_server((LOOPBACK, 0)) as taken:
        address = f"{LOOPBACK}:{taken.getsockname()[1]}"
        line = failure(nowhere, "--webhook-address", address)
    assert f"{address}: address already in use" in line and "--webhook-address" in line


def test_a_wrong_token(cluster, tmp_path):
    assert "rejected the credentials" in failure(kubeconfig_for(cluster, tmp_path, token="wrong"))


def test_missing_crds(cluster, proxy, tmp_path):
    proxy.on("GET", "^/apis/makeway.dev", status=404, body="404 page not found", times=None)
    line = failure(operators_kubeconfig(cluster, tmp_path, server=proxy.url))
    assert "preemptionpolicies.makeway.dev" in line and "kubectl apply -f crds" in line


def test_no_permissions(cluster, tmp_path):
    token = cluster.plane.service_account_token("makeway", "default")
    line = failure(kubeconfig_for(cluster, tmp_path, token=token))
    assert "lacks permission to list pods" in line


def test_one_missing_permission_to_read(cluster, proxy, tmp_path):
    proxy.on("GET", "/csinodes$", status=403, body={"message": "cannot list csinodes"}, times=None)
    lines = output(operators_kubeconfig(cluster, tmp_path, server=proxy.url))
    # The other watches have begun by then, and on a busy machine one may log that it is slow.
    (line,) = [each for each in lines if '"level": "warning"' not in each]
    assert line == "error: a permission is missing: cannot list csinodes"


def test_a_missing_namespace_that_it_may_not_create(cluster, proxy, tmp_path):
    proxy.on("GET", "/namespaces/makeway$", status=404)
    line = failure(operators_kubeconfig(cluster, tmp_path, server=proxy.url))
    assert "the namespace makeway does not exist" in line
