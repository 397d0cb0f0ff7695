"""The commands that read a snapshot.

In the snapshot, node-1's four GPUs are held by train-a (two), sweep and notebook, and node-2's by
train-b. A budget keeps notebook and train-b. prod/serve wants two GPUs, prod/serve-big four.
It is in format version 1, which has to stay readable: never regenerate it.
"""

import gzip
import json
from pathlib import Path

import pytest
import yaml

from makeway.cli.main import VERBS
from tests.harness.command_line import makeway

SNAPSHOT = Path(__file__).parent / "snapshots" / "version-1.json"
HOSTILE = "[bold]\x1b[2J\x9b\u202e:smile:\nx"
AS_TEXT = r"[bold]\x1b[2J\x9b\u202e:smile:\nx"


def template(gpus=2, priority="inference", resources=None, **spec):
    return {
        "metadata": {"labels": {"app": "new"}},
        "spec": {
            "priorityClassName": priority,
            "containers": [{"name": "main", "resources": resources}],
            "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": f"gpu-{gpus}"}],
            **spec,
        },
    }


def manifest(api_version, kind, name="new", **fields):
    return {"apiVersion": api_version, "kind": kind, **fields, "metadata": {"name": name}}


def pod(name="new", **options):
    return manifest("v1", "Pod", name, **template(**options))


def policy(mode="Enforce", name="inference-first", **spec):
    spec = {"mode": mode, "preempt": {"for": {}, "from": {}}, **spec}
    return manifest("makeway.dev/v1alpha1", "PreemptionPolicy", name, spec=spec)


def explain(*manifests, flags=("-o", "json"), snapshot=SNAPSHOT):
    stdin = yaml.safe_dump_all(manifests).encode()
    return makeway("-n", "prod", "explain", "--snapshot", snapshot, "-f", "-", *flags, stdin=stdin)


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
    "owner",
    [
        pod(),
        *(
            manifest("apps/v1", kind, spec={"template": template()})
            for kind in ("Deployment", "StatefulSet", "ReplicaSet")
        ),
        manifest("batch/v1", "Job", spec={"template": template()}),
        manifest("batch/v1", "CronJob", spec={"jobTemplate": {"spec": {"template": template()}}}),
    ],
    ids=lambda owner: owner["kind"],
)
def test_each_kind_that_makes_pods(owner):
    ran = explain(manifest("v1", "Service"), manifest("v1", "ConfigMap", "makeway-pause"), owner)

    assert (ran.json["subject"]["kind"], ran.json["subject"]["priority"]) == (owner["kind"], 1000)
    assert victims(ran) == ["train-a"]


@pytest.mark.parametrize(
    ("version", "request_"),
    [
        ("v1", {"exactly": {"deviceClassName": "gpu.example.com", "count": 3}}),
        ("v1beta1", {"deviceClassName": "gpu.example.com", "count": 3}),
    ],
)
def test_the_inputs_templates_classes_and_policies_count(version, request_):
    spec = {"spec": {"devices": {"requests": [{"name": "gpu", **request_}]}}}

    ran = explain(
        pod(gpus=3, priority=None),
        manifest(f"resource.k8s.io/{version}", "ResourceClaimTemplate", "gpu-3", spec=spec),
        manifest("scheduling.k8s.io/v1", "PriorityClass", value=5e2, globalDefault=True),
        policy(name="anyone"),
    )

    assert (ran.json["subject"]["priority"], ran.json["policy"]) == (500, "anyone")
    assert victims(ran) == ["sweep", "train-a"]


def test_a_stateful_sets_volume_claims_take_the_default_class():
    claims = [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}]
    owner = manifest(
        "apps/v1", "StatefulSet", spec={"template": template(), "volumeClaimTemplates": claims}
    )
    storage = manifest(
        "storage.k8s.io/v1",
        "StorageClass",
        provisioner="disks.example.com",
        volumeBindingMode="WaitForFirstConsumer",
    )
    storage["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}

    assert codes(explain(owner)) == ["VolumeUnavailable"]
    assert victims(explain(owner, storage)) == ["train-a"]


def test_a_dry_run_plan_is_shown_and_marked():
    ran = explain(pod(), policy("DryRun"))

    assert (victims(ran), ran.json["dryRun"]) == (["train-a"], True)
    assert "Preempt (dry run)" in explain(pod(), policy("DryRun"), flags=()).out


def test_a_dry_run_policy_does_not_change_an_enforced_plan():
    ran = explain(pod(), policy("DryRun", "trial", protect=[{"preemptible": False}]))

    assert (victims(ran), ran.json["dryRun"]) == (["train-a"], False)


def test_the_operators_own_dry_run_flag_is_heeded(edited):
    snapshot = edited(lambda data: data["settings"].update(dry_run=True))

    assert explain(pod(), snapshot=snapshot).json["dryRun"]


@pytest.mark.parametrize(
    ("cpu", "outcome"), [(0.5, "Fits"), ("1e3", "Blocked"), (1e3, "Blocked"), (10**30, "Blocked")]
)
def test_limits_stand_in_for_requests(cpu, outcome):
    ran = explain(pod(resources={"limits": {"cpu": cpu}}, resourceClaims=None))

    assert ran.json["outcome"] == outcome


def test_an_exported_pod_is_explained_as_its_own_replacement():
    exported = named(json.loads(SNAPSHOT.read_text()), "pods", "sweep")
    stdin = json.dumps({"apiVersion": "v1", "kind": "Pod", **exported}).encode()

    ran = makeway("explain", "-f", "-", "--snapshot", SNAPSHOT, "-o", "json", stdin=stdin)

    assert (ran.json["outcome"], ran.json["node"]) == ("Fits", "node-1")


def test_several_subjects_make_a_list():
    items = explain(pod("a"), pod("b", gpus=4)).json["items"]

    assert [item["outcome"] for item in items] == ["Preempt", "Blocked"]


def test_a_misspelt_field_is_pointed_out():
    notes = explain(pod(priority=None, priorityClassname="inference")).json["notes"]

    assert notes == [
        "spec.priorityClassname is not a known field, and was ignored. "
        "Did you mean priorityClassName?"
    ]


@pytest.mark.parametrize(
    ("manifests", "cause"),
    [
        ([], "the input holds no object"),
        ([manifest("v1", "Service")], "the input holds only Service"),
        ([manifest("v1", "Deployment")], "did you mean kind Deployment, with apiVersion apps/v1?"),
        ([pod(), manifest("resource.k8s.io/v1", "resourceclaim")], "did you mean kind Resource"),
        (
            [
                pod(),
                manifest(
                    "v1",
                    "PersistentVolumeClaim",
                    spec={"resources": {"requests": {"storage": "1GB"}}},
                ),
            ],
            "(PersistentVolumeClaim new): resources.requests.storage: '1GB' is not a quantity",
        ),
        ([pod("New ")], "metadata.name must be text of lower-case letters"),
        ([manifest("apps/v1", "Deployment")], "spec.template.spec is missing"),
        ([{**pod(), "metadata": {}}], "it has no metadata.name"),
        ([pod(priority="absent")], "line 1 (Pod new): PriorityClass absent is neither"),
        ([pod(preemptionPolicy="Never")], "the API server refuses"),
        ([pod(nodeName="node-1")], "`nodeName` bypasses the scheduler"),
        ([pod(containers=[])], "the pod has no containers"),
        (
            [pod(resources={"requests": {"memory": "2GB"}})],
            "container main: resources.requests.memory: '2GB' is not a quantity",
        ),
        ([pod(resources={"limits": {"cpu": -1}})], "resources.limits.cpu: -1 is negative"),
        (
            [manifest("batch/v1", "Job", spec={"template": template(nodeSelector={"gpu": True})})],
            "at `spec.template.spec.nodeSelector[...]`; put the value in quotes",
        ),
        ([pod(), policy("enforce")], "(PreemptionPolicy inference-first): Invalid enum value"),
        ([pod(), policy(protect=[{"notice": "5 min"}])], "'5 min' is not a duration"),
        ([{**pod(), "metadata": {"name": "a", "namespace": "ml"}}], "but -n names prod"),
    ],
)
def test_a_manifest_that_would_be_refused_is_one_line_with_the_cause(manifests, cause):
    ran = explain(*manifests)

    assert (ran.status, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert cause in ran.err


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

    ran = makeway("explain", "serve", "-n", "prod", "--snapshot", edited(edit), "-o", "json")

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


def test_help_and_version():
    assert all(verb in makeway("--help").out for verb in VERBS)
    assert "--snapshot" in makeway("help", "explain").out
    assert makeway("--version").out.startswith("makeway 0.")
