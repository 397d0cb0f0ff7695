"""The real command, with a gigabyte of address space, on small, large and swelling input."""

import gzip
import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from makeway.model.versions import NEWEST_KNOWN_MINOR
from tests.harness.command_line import makeway

SNAPSHOT = Path(__file__).parent / "snapshots" / "version-1.json"
LIMIT = 1_000_000 * 1024
POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers: [{name: c}]\n"
LONG = "x" * 2_000_000

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")


def explain(*arguments, stdin=b""):
    return subprocess.run(
        [sys.executable, "-m", "makeway", "explain", *map(str, arguments)],
        input=stdin,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (LIMIT, LIMIT)),
        timeout=120,
        check=False,
    )


def refusal(ran):
    assert ran.returncode > 0, ran.stderr
    (line,) = ran.stderr.decode().splitlines()
    return line


@pytest.mark.parametrize("piped", [False, True])
def test_a_small_snapshot_is_answered(piped):
    source, data = ("-", gzip.compress(SNAPSHOT.read_bytes())) if piped else (SNAPSHOT, b"")
    ran = explain("serve", "-n", "prod", "--snapshot", source, "-o", "json", stdin=data)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["outcome"] == "Preempt"


def test_a_snapshot_that_unpacks_past_the_memory_is_refused():
    bomb = gzip.compress(b" " * 2**24) * 62
    assert "needs more memory" in refusal(explain("p", "--snapshot", "-", stdin=bomb))


def test_a_manifest_that_repeats_a_long_string_by_alias_is_refused():
    text = f"{POD}  tolerations:\n  - {{key: &s {LONG}}}\n" + "  - {key: *s}\n" * 20_000
    line = refusal(explain("-f", "-", "--snapshot", SNAPSHOT, stdin=text.encode()))
    assert "characters" in line
    assert "aliases expanded" in line


def test_a_snapshot_that_repeats_a_list_of_long_strings_by_alias_is_refused():
    text = f"format: makeway-snapshot\na: &s [{LONG}]\nb: [{'*s, ' * 20_000}]\n"
    assert "aliases expanded" in refusal(explain("p", "--snapshot", "-", stdin=text.encode()))


def test_a_large_pod_times_many_members_is_refused():
    spec = {"containers": [{"name": "c"}], "tolerations": [{"key": LONG}]}
    template = {"metadata": {"labels": {"makeway.dev/workload": "w"}}, "spec": spec}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}}
    data = json.dumps({**job, "spec": {"parallelism": 5000, "template": template}}).encode()
    assert "members come to" in refusal(explain("-f", "-", "--snapshot", SNAPSHOT, stdin=data))


def test_a_snapshot_keeps_the_servers_version_and_what_an_unreadable_object_concerns():
    data = json.loads(SNAPSHOT.read_text())
    slices = "resourceslices.resource.k8s.io"
    data["serverVersion"] = {"gitVersion": f"v1.{NEWEST_KNOWN_MINOR + 1}.0"}
    data["unreadable"] = {slices: {"odd": "Expected `array`"}}
    data["unreadableScopes"] = {slices: {"odd": {"node": "node-2", "pools": [["", "other"]]}}}
    arguments = "explain", "serve", "-n", "prod", "--snapshot", "-", "-o", "json"
    ran = makeway(*arguments, stdin=yaml.safe_dump(data).encode())
    assert (ran.json["outcome"], ran.json["node"]) == ("Preempt", "node-1")
    assert "is newer than" in ran.out


def test_a_snapshot_with_no_server_version_warns_of_a_newer_kubelet():
    data = json.loads(SNAPSHOT.read_text())
    data.pop("serverVersion", None)
    kubelet = {"kubeletVersion": f"v1.{NEWEST_KNOWN_MINOR + 1}.0"}
    data["objects"]["nodes"][0]["status"]["nodeInfo"] = kubelet
    arguments = "explain", "serve", "-n", "prod", "--snapshot", "-"
    assert "is newer than" in makeway(*arguments, stdin=json.dumps(data).encode()).out


def test_running_out_of_memory_after_the_input_is_read_takes_one_line(monkeypatch):
    def too_many_pods(*_):
        raise MemoryError

    monkeypatch.setattr("makeway.cli.explain.submission._pod", too_many_pods)
    ran = makeway("explain", "-f", "-", "--snapshot", str(SNAPSHOT), stdin=POD.encode())
    assert ran.err == "error: this needs more memory than the process may use\n"
