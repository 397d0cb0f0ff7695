"""`makeway explain`, `status` and `snapshot`, against what the cluster then does."""

import dataclasses
import json
from pathlib import Path

import pytest
import yaml

from makeway.cli.explain.documents import parse_documents
from makeway.cli.explain.submission import submit
from makeway.cli.snapshot.source import Source
from makeway.model.pod import Pod
from tests.harness.audit import ADMIN
from tests.harness.command_line import makeway, on
from tests.harness.explaining import explained, explained_victims

MANIFESTS = Path(__file__).parents[3] / "manifests"


def full_node(world, **options):
    """Two GPUs, held by `cheap` and `dear`."""
    world.node("a", gpus=2)
    return world.wait_running(
        world.pod("cheap", priority=10, gpus=1, **options),
        world.pod("dear", priority=20, gpus=1, **options),
    )


def explain(world, *arguments, **options):
    return on(world, "-n", world.namespace, "explain", "-o", "json", *arguments, **options).json


def names(answer):
    return [victim["name"] for victim in answer["victims"]]


def test_explain_names_the_victims_that_then_go_and_who_evicted_them(world, tmp_path):
    cheap, _ = full_node(world)
    policy = world.preemption_policy(mode="DryRun")
    urgent = world.wait_unschedulable(world.pod("urgent", priority=1000, gpus=1))
    world.wait_preemption(urgent, "DryRun")
    before = len(world.writes(user=None))
    assert on(world, "snapshot", tmp_path / "before.json").status == 0

    live = json.loads(world.makeway("-n", world.namespace, "explain", "urgent", "-ojson").stdout)
    offline = explain(world, "urgent", "--snapshot", tmp_path / "before.json")

    assert live == offline
    assert (live["outcome"], live["dryRun"], live["node"]) == ("Preempt", True, cheap.node)
    assert not [w for w in world.writes(user=None)[before:] if w.user == ADMIN]

    world.patch(policy, {"spec": {"mode": "Enforce"}})
    world.wait_running(urgent)
    record = world.wait_preemption(urgent)

    assert world.evicted() == names(live) == ["cheap"]
    gone = explain(world, "cheap")
    assert (gone["outcome"], gone["policy"], gone["node"]) == ("Evicted", policy.name, cheap.node)
    assert gone["preemption"]["name"] == record.name
    assert gone["preemption"]["preemptor"]["name"] == "urgent"
    assert explain(world, "urgent")["outcome"] == "Fits"


def test_a_manifest_is_explained_before_it_is_applied_and_then_its_progress(world):
    full_node(world)
    world.preemption_policy(protect=[{"match": 10, "notice": "1h"}])
    manifest = world.pod_manifest("urgent", priority=1000, gpus=1)

    beforehand = explain(world, "-f", "-", stdin=yaml.safe_dump(manifest).encode())
    urgent = world.create(manifest)
    world.wait_for(lambda: "makeway.dev/evict-at" in world.get("Pod", "cheap").annotations)

    assert [(v["name"], v["notice"]) for v in beforehand["victims"]] == [("cheap", "1h")]
    under_way = explain(world, "urgent")
    assert (names(under_way), under_way["preemption"]["phase"]) == (["cheap"], "Notifying")
    victim = explain(world, "cheap")
    assert victim["outcome"] == "Fits"
    assert "makeway is to evict it at" in victim["notes"][0]
    drawn = on(world, "status", world.unique("a")).out
    assert f"held for {world.namespace}/urgent" in drawn
    assert "to go at" in drawn

    world.annotate(world.get("Pod", "cheap"), {"makeway.dev/ready-to-evict": "true"})
    world.wait_running(urgent)
    assert world.evicted() == ["cheap"]


def test_a_blocked_pod_is_told_which_budget_is_in_the_way(world):
    full_node(world, labels={"app": "batch"})
    world.wait_budget(world.pdb("batch", min_available=2), 0)
    world.preemption_policy()
    world.wait_unschedulable(world.pod("urgent", priority=1000, gpus=1))

    answer = explain(world, "urgent")

    assert (answer["outcome"], answer["victims"]) == ("Blocked", [])
    (budget,) = [reason for reason in answer["reasons"] if reason["code"] == "DisruptionBudget"]
    assert f"{world.namespace}/batch" in budget["message"]
    assert budget["nodes"] == 1
    assert "allowDisruptionByPriorityGreaterThanOrEqual" in budget["remedy"]
    (waiter,) = on(world, "status", "-n", world.namespace, "-o", "json").json["waiters"]
    assert (waiter["subject"]["name"], waiter["reasons"]) == ("urgent", answer["reasons"])


def test_a_gang_is_explained_whole_from_its_manifests_its_name_or_a_member(world):
    full_node(world)
    policy = world.preemption_policy(mode="DryRun")
    member = {"priority": 1000, "gpus": 1, "labels": {"makeway.dev/workload": "gang"}}
    pods = [world.pod_manifest(f"m{n}", gates=["makeway.dev/workload"], **member) for n in (0, 1)]
    workload = {
        "apiVersion": "makeway.dev/v1alpha1",
        "kind": "Workload",
        "metadata": {"name": "gang"},
        "spec": {"podSets": [{"name": "main", "count": 2}]},
    }

    unapplied = explained_victims(world, [workload, *pods])
    created = [world.create(manifest) for manifest in (workload, *pods)]
    by_name, by_member = explained_victims(world, "workload/gang"), explained_victims(world, "m1")
    world.patch(policy, {"spec": {"mode": "Enforce"}})
    world.wait_running(*created[1:])

    assert unapplied == by_name == by_member == set(world.evicted()) == {"cheap", "dear"}
    assert explained(world, "workload/gang")["outcome"] == "Fits"


def test_a_pod_that_a_drain_moved_names_its_taint_policy(world):
    world.node("a")
    policy = world.taint_policy(drainTaints=["example.com/broken"])
    world.workload("gang")
    labels, gates = {"makeway.dev/workload": "gang"}, ["makeway.dev/workload"]
    member = world.wait_running(world.pod("member", labels=labels, gates=gates))
    world.node("b")

    world.taint("a")
    world.wait_gone(member)
    world.wait_event(member, containing=policy.name)

    answer = explain(world, "member")
    assert (answer["outcome"], answer["policy"]) == ("Evicted", policy.name)


def test_a_pod_that_the_stock_scheduler_preempted_is_not_put_down_to_makeway(world):
    world.node("a", cpu=1)
    cheap = world.wait_running(world.pod("cheap", priority=10, cpu=1))

    world.wait_running(world.pod("urgent", priority=1000, cpu=1))
    world.wait_event(cheap, "Preempted")

    answer = explain(world, "cheap")
    assert (answer["outcome"], answer["policy"]) == ("Evicted", "")
    assert answer["summary"].startswith("default-scheduler removed it")


def test_a_manifest_is_admitted_as_the_api_server_admits_it(world):
    term = {
        "topologyKey": "zone",
        "labelSelector": {"matchLabels": {"app": "web"}},
        "matchLabelKeys": ["revision", "absent"],
        "mismatchLabelKeys": ["tenant"],
    }
    manifest = world.pod_manifest(
        "web",
        priority=50,
        never=True,
        labels={"app": "web", "revision": "2", "tenant": "a"},
        spec={
            "containers": [{"name": "c", "image": "i", "resources": {"limits": {"cpu": 0.5}}}],
            "resources": {"limits": {"cpu": 2, "memory": 1e9}},
            "affinity": {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
            },
        },
    )
    world.create(manifest)
    view = Source(str(world.cluster.kubeconfig)).read()

    documents = parse_documents(json.dumps(manifest).encode(), "web.json")
    submission = submit(documents, view.cluster, "default", now=view.now, named=False)

    (imagined,) = submission.submitted[0].pods
    real = view.cluster.get(Pod, imagined.key)
    for field in ("needs", "priority", "priority_class", "never_preempts", "grace", "labels"):
        assert getattr(imagined, field) == getattr(real, field)


def test_a_snapshot_holds_no_secret(world):
    container = {
        "name": "main",
        "image": "example.com/hunter2",
        "command": ["hunter2"],
        "args": ["hunter2"],
        "env": [{"name": "PASSWORD", "value": "hunter2"}],
    }
    opaque = {"opaque": {"driver": world.driver, "parameters": {"password": "hunter2"}}}
    claim = world.claim_spec()
    claim["devices"]["config"] = [opaque]
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    world.node("a", gpus=1)
    options = {"annotations": annotations, "claim": claim, "spec": {"containers": [container]}}
    world.wait_replicas(world.job("vault", **options))

    saved = on(world, "snapshot")

    assert "vault" in saved.out
    assert "hunter2" not in saved.out
    assert saved.json["version"] == 1
    assert saved.json["settings"]["max_evictions_per_minute"] == 100_000  # the operator's flag


@pytest.mark.parametrize(("file", "flags"), [("s.json.gz", []), ("s.yaml", ["-o", "yaml"])])
def test_a_snapshot_is_read_back_in_each_form(world, tmp_path, file, flags):
    world.node("a", labels={"looks-like-a-number": "1e3"})
    pod = world.wait_running(world.pod("web", labels={"looks-like-a-bool": "no"}))

    on(world, "-n", world.namespace, "snapshot", tmp_path / file, *flags)

    assert (
        makeway("explain", "web", "--snapshot", tmp_path / file, "-ojson").json["node"] == pod.node
    )


def test_the_context_gives_the_namespace_and_flags_override_it(world, tmp_path, monkeypatch):
    world.pod("web")
    config = yaml.safe_load(world.cluster.kubeconfig.read_text())
    current = next(c for c in config["contexts"] if c["name"] == config["current-context"])
    config["contexts"].append(
        {"name": "tenant", "context": {**current["context"], "namespace": world.namespace}}
    )
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))

    found = makeway("--context", "tenant", "explain", "web", "-o", "yaml")
    missing = makeway("explain", "web", "--context=tenant", "-n", "kube-public")

    assert yaml.safe_load(found.out)["subject"]["namespace"] == world.namespace
    assert (missing.status, missing.out) == (1, "")
    assert missing.err.startswith("error: there is no pod web in namespace kube-public")


def test_the_viewer_role_is_enough_and_its_lack_is_named(world, tmp_path):
    plane = world.cluster.plane
    token = plane.service_account_token(world.namespace, "default")
    kubeconfig = dataclasses.replace(plane.access, token=token).write_kubeconfig(
        tmp_path / "config"
    )
    refused = makeway("status", "--kubeconfig", kubeconfig)
    roles = yaml.safe_load_all((MANIFESTS / "40-user-roles.yaml").read_text())
    role = next(role for role in roles if role["metadata"]["name"] == "makeway-viewer")
    head = {"apiVersion": role["apiVersion"], "metadata": {"name": world.unique("viewer")}}
    world.create({**role, **head})
    world.create(
        {
            **head,
            "kind": "ClusterRoleBinding",
            "roleRef": {"kind": "ClusterRole", "name": world.unique("viewer")},
            "subjects": [
                {"kind": "ServiceAccount", "name": "default", "namespace": world.namespace}
            ],
        }
    )

    assert refused.status == 1
    assert "makeway-viewer" in refused.err
    world.wait_for(lambda: makeway("snapshot", "--kubeconfig", kubeconfig)[::2] == (0, ""))
