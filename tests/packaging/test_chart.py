"""The chart renders with no cluster, takes every flag, and is the source of manifests/."""

import json

import msgspec
import pytest
import yaml

from hack.manifests import SET_BY_THE_CHART, run_flags, stale_files
from hack.tools import CHART, ROOT, ToolError, helm
from makeway.model.kinds import KINDS
from makeway.sandbox.install import read_objects
from makeway.sandbox.pod_lifecycle import Resource, next_step

DIGEST = "sha256:" + "0" * 64
POLICY = {"mode": "DryRun", "preempt": {"for": {}, "from": {}}}
EVERYTHING = {
    "image": {"repository": "example.com:5000/you/makeway", "tag": "1.2", "digest": DIGEST},
    "imagePullSecrets": [{"name": "registry"}],
    "enabled": True,
    "flags": {"hold-taint-key": "example.com/hold", "context": "other"},
    "replicas": 3,
    "resources": {"limits": {"memory": "4Gi"}},
    "ports": {"http": 8081, "webhook": 9444},
    "hostNetwork": True,
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
    "priorityClassName": "system-cluster-critical",
    "podSecurityContext": {"runAsUser": 1000680000},
    "commonLabels": {"team": "platform", "tier": "0", "app.kubernetes.io/component": "all"},
    "podLabels": {"tier": "1", "app.kubernetes.io/name": "other"},
    "podAnnotations": {"example.com/note": "a: b"},
    "serviceAccountAnnotations": {"example.com/role": "x"},
    "extraEnv": [{"name": "TZ", "value": "UTC"}],
    "extraVolumes": [{"name": "more", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
    "policies": {
        "preemption": {"all": POLICY},
        "taint": {"swap": {"mode": "DryRun", "recovery": "HotSwap"}},
        "placement": {"first": {"mode": "DryRun", "preferredFirst": ["NodeAffinity"]}},
    },
    "admissionPolicy": {"enabled": True},
    "networkPolicy": {"enabled": True, "webhookFrom": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
    "monitoring": {
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
        "alerts": {"enabled": True},
        "dashboard": {"enabled": True},
    },
}


def render(values, namespace="platform"):
    """The objects by kind and name."""
    arguments = ["template", "room", CHART, f"--namespace={namespace}", "--values=-"]
    text = helm(*arguments, input=json.dumps(values))
    objects = list(filter(None, yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))))
    named = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}
    assert len(named) == len(objects)
    return named


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING)


def test_what_is_derived_agrees_with_its_source():
    stale = [str(path.relative_to(ROOT)) for path in stale_files()]

    assert not stale, (
        "run `make manifests` (or `python -m hack.manifests`). It overwrites manifests/ from "
        "charts/makeway/templates, so make any change of yours there"
    )


def test_helm_finds_no_fault():
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART)


def test_the_api_server_accepts_every_option(cluster):
    for (kind, _), obj in render(EVERYTHING, "default").items():
        if kind not in ("ServiceMonitor", "PrometheusRule"):
            cluster.api.apply(obj, dryRun="All", fieldValidation="Strict")


def test_the_values_reach_the_operators_pod_and_the_cleanup_jobs(everything):
    operator, cleanup = everything["Deployment", "makeway"], everything["Job", "makeway-cleanup"]

    assert operator["spec"]["replicas"] == 3
    assert ("PriorityClass", "makeway-operator") not in everything
    for pod in map(pod_of, (operator, cleanup)):
        (container,) = pod["containers"]
        assert container["image"] == f"example.com:5000/you/makeway:1.2@{DIGEST}"
        assert container["resources"]["limits"] == {"memory": "4Gi"}
        assert container["env"] == EVERYTHING["extraEnv"]
        assert {"--hold-taint-key=example.com/hold", "--context=other"} <= set(container["args"])
        assert pod["securityContext"]["runAsUser"] == 1000680000
        assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "system"}
        assert EVERYTHING["tolerations"][0] in pod["tolerations"]
        for field in ("imagePullSecrets", "affinity", "priorityClassName", "hostNetwork"):
            assert pod[field] == EVERYTHING[field]


def test_a_users_labels_break_no_selector(everything):
    def selected(selector):
        templates = {
            kind: everything[kind, name]["spec"]["template"]["metadata"]["labels"]
            for kind, name in (("Deployment", "makeway"), ("Job", "makeway-cleanup"))
        }
        assert [labels["tier"] for labels in templates.values()] == ["1", "1"]
        return [kind for kind, labels in templates.items() if selector.items() <= labels.items()]

    scraped = everything["ServiceMonitor", "makeway"]["spec"]["selector"]["matchLabels"]
    service = everything["Service", "makeway-metrics"]
    network = {name: obj["spec"] for (kind, name), obj in everything.items() if "Network" in kind}

    assert scraped.items() <= service["metadata"]["labels"].items()
    assert selected(service["spec"]["selector"]) == ["Deployment"]
    assert selected(network["makeway"]["podSelector"]["matchLabels"]) == ["Deployment"]
    assert selected(network["makeway-cleanup"]["podSelector"]["matchLabels"]) == ["Job"]
    assert network["makeway-cleanup"]["egress"] == network["makeway"]["egress"]


@pytest.mark.parametrize("role", ["makeway", "makeway-cleanup", "makeway-viewer"])
def test_each_role_may_read_every_kind_that_the_planner_does(everything, role):
    rules = [
        rule
        for kind in ("ClusterRole", "Role")
        for rule in everything.get((kind, role), {}).get("rules", ())
        if {"get", "list"} <= set(rule["verbs"])
    ]
    readable = {(g, r) for rule in rules for g in rule["apiGroups"] for r in rule["resources"]}

    assert {(kind.group, kind.plural) for kind in KINDS} - readable == set()


def test_any_value_that_the_schema_does_not_require_may_be_null():
    """A key whose lines are all commented out is null, and Helm then drops its default."""

    def nulls(schema):
        required = schema.get("required", ())
        fields = schema["properties"].items()
        inner = {name: nulls(f) for name, f in fields if name in required and "properties" in f}
        outer = {name: None for name, _ in fields if name not in required}
        return outer | inner | ({"enabled": True} if "enabled" in outer else {})

    values = nulls(json.loads((CHART / "values.schema.json").read_text()))
    del values["global"]  # Helm's own

    objects = render(values, namespace="123")

    assert (values["flags"], values["image"]) == (None, {"tag": None, "digest": None})
    assert {kind for kind, _ in objects} >= {"Job", "NetworkPolicy", "ServiceMonitor"}
    assert {obj["metadata"].get("namespace") for obj in objects.values()} == {None, "123"}
    assert "<nil>" not in str(objects)


def test_nothing_names_the_default_namespace_or_hold_key(everything):
    text = yaml.safe_dump([obj for (kind, _), obj in everything.items() if "Custom" not in kind])
    policy = everything["ValidatingAdmissionPolicy", "makeway-hold-toleration"]
    binding = everything["ValidatingAdmissionPolicyBinding", "makeway-hold-toleration"]

    assert "namespace: makeway" not in text
    assert "system:serviceaccount:platform:makeway" in str(policy)
    assert {"name": "holdKey", "expression": '"example.com/hold"'} in policy["spec"]["variables"]
    assert "['kube-system', 'platform']" in str(binding)


def test_with_no_cluster_policies_are_ordinary_objects(everything):
    policy = everything["PreemptionPolicy", "all"]

    assert policy["spec"] == POLICY
    assert "annotations" not in policy["metadata"]


def test_the_crds_alerts_and_dashboard_arrive_unchanged(everything):
    monitoring = ROOT / "manifests" / "monitoring"

    for obj in read_objects([*(ROOT / "crds").glob("*.yaml"), monitoring / "alerts.yaml"]):
        assert everything[obj["kind"], obj["metadata"]["name"]]["spec"] == obj["spec"]
    dashboard = everything["ConfigMap", "makeway-dashboard"]["data"]["makeway.json"]
    assert dashboard == (monitoring / "dashboard.json").read_text()


def test_a_policy_is_left_out_only_when_it_is_null():
    objects = render({"policies": {"taint": {"empty": {}, "gone": None}, "placement": None}})

    assert [name for kind, name in objects if kind.endswith("Policy")] == ["empty"]


def test_the_cleanup_job_ends_on_the_sandbox_so_that_an_uninstall_returns(everything):
    pod = msgspec.convert(everything["Job", "makeway-cleanup"]["spec"]["template"], Resource)

    assert next_step(pod).phase == "Succeeded"


def test_parts_can_be_left_out():
    off = {"enabled": False}
    objects = render({"crds": {"install": False}, "cleanup": off, "podDisruptionBudget": off})

    assert not {"CustomResourceDefinition", "Job", "PodDisruptionBudget"} & {k for k, _ in objects}


def test_flags_are_spelled_as_the_command_line_reads_them():
    flags = {
        "dry-run": True,
        "max-evictions-per-minute": 1000000,
        "max-hold": "1h30m",
        "max-records": 0,
        "scheduler-user": ["system:a", "b #c"],
    }

    def arguments(flags):
        (container,) = pod_of(render({"flags": flags})["Deployment", "makeway"])["containers"]
        fixed = ("run", *(f"--{name}=" for name in SET_BY_THE_CHART))
        return [word for word in container["args"] if not word.startswith(fixed)]

    assert arguments(flags) == [
        "--dry-run",
        "--max-evictions-per-minute=1000000",
        "--max-hold=1h30m",
        "--max-records=0",
        "--scheduler-user=system:a",
        "--scheduler-user=b #c",
    ]
    assert arguments({"dry-run": False, "scheduler-name": [], "log-level": None}) == []


def test_the_schema_takes_every_flag_at_its_default():
    defaults = {name: flag.default for name, flag in run_flags().items()}

    assert "max-hold" in defaults
    assert render({"flags": defaults})


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"flags": {"dryRun": True}}, "dryRun"),
        ({"flags": {"dry-run": "no"}}, "dry-run"),
        ({"flags": {"max-hold": "10"}}, "max-hold"),
        ({"flags": {"max-hold": "0s"}}, "max-hold"),
        ({"flags": {"max-open-preemptions": 0}}, "max-open-preemptions"),
        ({"flags": {"max-records": 2**31}}, "max-records"),
        ({"flags": {"hold-taint-key": "a b"}}, "hold-taint-key"),
        ({"flags": {"log-level": "loud"}}, "log-level"),
        ({"flags": {"namespace": "other"}}, "namespace"),
        ({"image": {"repository": "example.com/makeway:1"}}, "repository"),
        ({"image": {"repository": None}}, "repository"),
        ({"crds": {"keep": None}}, "keep"),
        ({"image": {"digest": "abc"}}, "digest"),
        ({"policies": {"preemptions": {}}}, "preemptions"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    with pytest.raises(ToolError, match=rf"(?s)schema.*{named}"):
        render(values)


def test_the_two_ports_must_differ():
    with pytest.raises(ToolError, match=r"ports\.http and ports\.webhook must differ"):
        render({"ports": {"http": 9443}})
