"""The commands that read a snapshot.

In the snapshot, node-1's four GPUs are held by train-a (two), sweep and notebook, and node-2's by
train-b. A budget keeps notebook and train-b. prod/serve wants two GPUs, prod/serve-big four.
It is in format version 1, which has to stay readable: never regenerate it.
"""

import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from makeway.cli.main import VERBS, application
from makeway.cli.snapshot.capture import read_snapshot
from tests.harness.command_line import makeway

SNAPSHOT = Path(__file__).parent / "snapshots" / "version-1.json"
HOSTILE = "[bold]\x1b[2J\x9b\u202e:smile:\nx"
AS_TEXT = r"[bold]\x1b[2J\x9b\u202e:smile:\nx"


def explain_serve(snapshot):
    return makeway("explain", "serve", "-n", "prod", "--snapshot", snapshot, "-o", "json")


def victims(ran):
    return sorted(victim["name"] for victim in ran.json["victims"])


def codes(ran):
    return [reason["code"] for reason in ran.json["reasons"]]


@pytest.fixture
def edited(tmp_path):
    """The path of a copy of the snapshot, after `edit` has changed it."""

    def save(edit):
        data = json.loads(SNAPSHOT.read_text())
        edit(data)
        (tmp_path / "edited.json").write_text(json.dumps(data))
        return tmp_path / "edited.json"

    return save


def named(data, resource, name):
    return next(obj for obj in data["objects"][resource] if obj["metadata"]["name"] == name)


def test_a_version_1_snapshot_opens_and_gives_its_plan():
    ran = makeway("explain", "serve", "-n", "prod", "--snapshot", SNAPSHOT, "-o", "json")

    assert (ran.status, ran.json["outcome"], ran.json["node"]) == (0, "Preempt", "node-1")
    assert [(v["namespace"], v["name"]) for v in ran.json["victims"]] == [("ml", "train-a")]


def test_text_names_what_is_in_the_way_and_what_would_help():
    ran = makeway("explain", "pod/serve-big", "-n", "prod", "--snapshot", SNAPSHOT)

    assert ran.status == 0
    assert "Blocked: makeway evicts nobody for it." in ran.out
    assert (
        "DisruptionBudget 2 PodDisruptionBudget ml/kept allows too few evictions "
        "to unblock: add ready replicas"
    ) in " ".join(ran.out.split())


@pytest.mark.parametrize(
    ("state", "phase", "outcome"),
    [
        ("Evicted", "Succeeded", "Evicted"),
        ("Deleted", "Abandoned", "Evicted"),
        ("Planned", "Evicting", "Evicted"),  # the operator died before it could note the eviction
        ("Spared", "Abandoned", None),
        ("Gone", "Succeeded", None),
        ("Planned", "DryRun", None),
    ],
)
def test_a_pod_that_is_gone_is_put_down_to_makeway_only_if_makeway_removed_it(
    edited, state, phase, outcome
):
    victim = {"namespace": "ml", "name": "old", "uid": "1", "policy": "p", "state": state}
    record = {"metadata": {"name": "r"}, "status": {"phase": phase, "victims": [victim]}}
    snapshot = edited(lambda data: data["objects"]["preemptions.makeway.dev"].append(record))

    ran = makeway("explain", "old", "-n", "ml", "--snapshot", snapshot, "-o", "json")

    if outcome:
        assert (ran.json["outcome"], ran.json["policy"]) == (outcome, "p")
    else:
        assert (ran.status, "no record of its eviction" in ran.err) == (1, True)


def test_the_operators_own_dry_run_flag_is_heeded(edited):
    assert explain_serve(edited(lambda data: data["settings"].update(dry_run=True))).json["dryRun"]


@pytest.mark.parametrize(
    "setting", ["max_open_preemptions", "max_open_per_namespace", "max_evictions_per_minute"]
)
def test_a_plan_that_a_limit_holds_back_names_the_flag(edited, setting):
    flag = "--" + setting.replace("_", "-")

    def edit(data):
        data["leader"] = "operator"
        data["settings"][setting] = 1
        spec = {"preemptor": {"namespace": "prod", "name": "other", "uid": "other"}}
        record = {"metadata": {"name": "r"}, "spec": spec, "status": {"phase": "Waiting"}}
        data["objects"]["preemptions.makeway.dev"].append(record)
        waiter = {"kind": "Pod", "namespace": "prod", "name": "serve", "reason": "Limit"}
        policy = named(data, "preemptionpolicies.makeway.dev", "inference-first")
        policy["status"] = {"waiters": [{**waiter, "message": f"limit {flag} is reached"}]}

    ran = explain_serve(edited(edit))

    assert (ran.json["outcome"], codes(ran), victims(ran)) == ("Blocked", ["Limit"], [])
    assert flag in ran.json["reasons"][0]["message"]
    assert ran.json["notes"] == ["Once it is its turn, makeway would evict ml/train-a."]


def test_a_namesake_of_an_evicted_pod_is_not_taken_for_it(edited):
    victim = {"namespace": "ml", "name": "sweep", "uid": "earlier", "state": "Evicted"}
    record = {"metadata": {"name": "r"}, "status": {"phase": "Succeeded", "victims": [victim]}}
    snapshot = edited(lambda data: data["objects"]["preemptions.makeway.dev"].append(record))

    answer = makeway("explain", "sweep", "-n", "ml", "--snapshot", snapshot, "-o", "json").json

    assert (answer["outcome"], answer["node"]) == ("Fits", "node-1")
    assert answer["notes"][0].startswith("An earlier pod of this name was evicted")


def test_a_pending_pod_of_a_kueue_workload_gets_the_whole_gangs_answer(edited):
    def edit(data):
        for name in ("serve", "serve-big"):
            named(data, "pods", name)["metadata"]["annotations"] = {"kueue.x-k8s.io/workload": "w"}
        pod_sets = [{"name": "main", "count": 2}]
        data["objects"]["poddisruptionbudgets.policy"] = []
        data["objects"]["workloads.kueue.x-k8s.io"] = [
            {
                "metadata": {"name": "w", "namespace": "prod", "uid": "w"},
                "spec": {"podSets": pod_sets},
                "status": {
                    "admission": {"podSetAssignments": pod_sets},
                    "conditions": [{"type": "Admitted", "status": "True"}],
                },
            }
        ]

    ran = explain_serve(edited(edit))

    assert victims(ran) == ["train-a", "train-b"]
    assert ran.json["placements"] == {"serve": "node-1", "serve-big": "node-2"}
    assert ran.json["node"] == "node-1"


def test_a_pod_in_another_namespace_is_pointed_to():
    ran = makeway("explain", "serve", "--snapshot", SNAPSHOT)

    assert (ran.status, ran.err.endswith("(use -n prod)\n")) == (1, True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("s", SNAPSHOT.read_bytes().replace(b'"version": 1', b'"version": 2'), "upgrade makeway"),
        ("s", SNAPSHOT.read_bytes()[:-100], "is damaged: Input data was truncated"),
        ("s", SNAPSHOT.read_bytes().replace(b'"priority": 10,', b'"priority": [],'), "pods, item"),
        ("s.gz", gzip.compress(SNAPSHOT.read_bytes())[:-100], "is damaged"),
        ("s", b'{"kind": "Pod"}', "is not a snapshot"),
        ("s", b"", "is not a snapshot"),
        ("s", b'{"a":' + b"[" * 100_000, "is damaged"),
    ],
    ids=["newer", "cut", "edited", "cut-gzip", "foreign", "empty", "deep"],
)
def test_a_snapshot_that_cannot_be_used_says_why(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)

    ran = makeway("status", "--snapshot", tmp_path / name)

    assert (ran.status, ran.out) == (1, "")
    assert cause in ran.err


def test_a_snapshot_saved_by_powershell_opens():
    stdin = SNAPSHOT.read_text().replace("\n", "\r\n").encode("utf-16")

    assert makeway("status", "--snapshot", "-", stdin=stdin).status == 0


def test_a_gzipped_snapshot_is_known_by_its_content(tmp_path):
    packed = gzip.compress(SNAPSHOT.read_bytes())
    (tmp_path / "unpacked-by-a-browser.gz").write_bytes(SNAPSHOT.read_bytes())

    assert makeway("status", "--snapshot", "-", stdin=packed).status == 0
    assert makeway("status", "--snapshot", tmp_path / "unpacked-by-a-browser.gz").status == 0


def test_status_draws_who_holds_which_device():
    lines = makeway("status", "node-1", "--snapshot", SNAPSHOT).out.splitlines()

    assert [line.split() for line in lines[4:9]] == [
        ["NODE", "CPU", "MEMORY", "DEVICES", "HOLDER", "PRIORITY"],
        ["node-1", "50%", "25%", "■■■■", "4/4"],
        ["■■··", "ml/train-a", "10"],
        ["··■·", "ml/sweep", "10"],
        ["···■", "ml/notebook", "100"],
    ]


def test_status_gives_waiters_holds_drains_and_plugin_devices(edited):
    def edit(data):
        node = named(data, "nodes", "node-2")
        taints = [{"key": key, "effect": "NoSchedule"} for key in ("makeway.dev/hold", "repair")]
        node["spec"] = {"taints": taints}
        node["status"]["allocatable"]["example.com/fpga"] = "2"
        holder = named(data, "pods", "train-b")["spec"]["containers"][0]
        holder["resources"]["requests"]["example.com/fpga"] = "1"
        drain = {"taint": "repair", "nodes": 1, "workloadsRemaining": 2, "podsRemaining": 8}
        data["objects"]["taintpolicies.makeway.dev"].append(
            {
                "metadata": {"name": "drains"},
                "spec": {"mode": "Enforce", "drainTaints": ["repair"]},
                "status": {"drains": [drain]},
            }
        )

    rows = [
        " ".join(line.split())
        for line in makeway("status", "--snapshot", edited(edit)).out.splitlines()
    ]

    assert any(row.endswith("held, by no open Preemption, draining (repair)") for row in rows)
    assert {"■□ 1/2 example.com/fpga", "■· ml/train-b 100", "repair drains 1 2 8"} <= set(rows)
    waiters = [row.split() for row in rows if row.startswith("prod/")]
    assert [(row[0], row[3]) for row in waiters] == [
        ("prod/serve", "Preempt"),
        ("prod/serve-big", "Blocked"),
    ]


@pytest.mark.parametrize("output", ["text", "json", "yaml"])
@pytest.mark.parametrize("command", [["status"], ["explain", "serve", "-n", "prod"]])
def test_text_from_the_cluster_is_never_markup_or_codes(edited, command, output):
    def edit(data):
        named(data, "preemptionpolicies.makeway.dev", "inference-first")["metadata"]["name"] = (
            HOSTILE
        )

    out = makeway(*command, "--snapshot", edited(edit), "-o", output).out

    assert all(line.isprintable() for line in out.split("\n"))
    assert (AS_TEXT in out) if output == "text" else (repr(HOSTILE) in repr(yaml.safe_load(out)))


@pytest.mark.parametrize(
    "arguments",
    [[HOSTILE], ["status", "-o", HOSTILE], ["explain", HOSTILE, "--snapshot", SNAPSHOT]],
)
def test_nor_is_text_in_an_error(arguments):
    ran = makeway(*arguments)

    assert ran.status != 0
    assert ran.err.removesuffix("\n").isprintable()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["explian"], "did you mean `explain`?"),
        (["explain"], "name a pod or workload/NAME"),
        (["run", "--nonsense"], "--nonsense"),
    ],
)
def test_a_usage_error_is_one_line(arguments, cause):
    ran = makeway(*arguments)

    assert (ran.status, ran.err.count("\n"), cause in ran.err) == (2, 1, True)


@pytest.mark.parametrize("verb", [verb for verb in VERBS if verb not in ("sandbox", "demo")])
def test_kubectls_flags_work_before_the_verb(verb):
    rest = ["web"] if verb == "explain" else []

    ran = makeway("--kubeconfig", "/no/such/file", "--context=c", "-n", "team", verb, *rest)

    assert (ran.status, "/no/such/file is missing" in ran.err) == (1, True)


@pytest.mark.parametrize("spelling", ["-{} {}", "-{}={}", "-{}{}"])
def test_short_flags_are_spelt_as_in_kubectl(spelling):
    spec = {"containers": [{"name": "main"}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}
    flags = " ".join(spelling.format(*pair) for pair in (("n", "prod"), ("o", "json"), ("f", "-")))

    ran = makeway(*flags.split(), "explain", "--snapshot", SNAPSHOT, stdin=json.dumps(pod).encode())

    assert ran.json["subject"]["namespace"] == "prod"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_one_line():
    command = [sys.executable, "-m", "makeway", "status", "--snapshot", SNAPSHOT, "-o", "json"]
    buffered = {**os.environ, "PYTHONUNBUFFERED": ""}
    with open("/dev/full", "w") as full:
        ended = subprocess.run(
            command, stdout=full, stderr=subprocess.PIPE, text=True, env=buffered
        )

    assert (ended.returncode, ended.stderr) == (1, "error: [Errno 28] No space left on device\n")


def test_closed_input_is_one_line():
    command = ["sh", "-c", '"$0" -m makeway status --snapshot - <&-', sys.executable]
    ended = subprocess.run(command, capture_output=True, text=True)

    assert (ended.returncode, ended.stderr[:7], ended.stderr.count("\n")) == (1, "error: ", 1)


@pytest.mark.parametrize("verb", [verb for verb in VERBS if verb != "demo"])
def test_the_docs_name_every_flag(verb):
    page = {"run": "operations", "sandbox": "sandbox"}.get(verb, "cli")
    text = (Path(__file__).parents[3] / "docs" / f"{page}.md").read_text()
    named = set(re.findall(r"(?<![\w-])--?[a-z][-a-z]*", text))
    parameters = typer.main.get_command(application(verb)).params
    spellings = [{*p.opts, *p.secondary_opts} for p in parameters if p.opts[0].startswith("-")]

    assert [flags for flags in spellings if not flags & named] == []


def test_help_and_version():
    assert all(verb in makeway("--help").out for verb in VERBS)
    assert "--snapshot" in makeway("help", "explain").out
    assert makeway("--version").out.startswith("makeway 0.")


@pytest.mark.parametrize(
    ("server", "kubelet", "minor"), [("v1.35.1", "v1.34.3", 35), ("", "v1.34.3", 34), ("", "", 36)]
)
def test_which_scheduler_a_snapshot_is_read_for(edited, server, kubelet, minor):
    def set_versions(data):
        data["serverVersion"] = {"gitVersion": server}
        named(data, "nodes", "node-1")["status"]["nodeInfo"] = {"kubeletVersion": kubelet}

    assert read_snapshot(edited(set_versions)).cluster.minor == minor
