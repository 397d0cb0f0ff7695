"""The alerts and the dashboard parse, fire when they should, and name metrics that exist."""

import json
import re
import shutil
import subprocess

import pytest
import yaml
from prometheus_client import REGISTRY

import makeway.kube.metrics  # noqa: F401 - importing it registers the metrics
from makeway.sandbox.install import read_objects
from tests.harness.cluster import ROOT

MONITORING = ROOT / "manifests" / "monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["spec"]
ALERTS = RULES["groups"][0]["rules"]
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]

# Series in promtool's notation, a sample a minute: "1x400" is constant, "0+1x400" climbs.
HEALTHY = {
    "makeway_leader": "1x400",
    "makeway_cache_fresh": "1x400",
    "makeway_wasted_evictions_total": "3x400",
    'makeway_waiters{reason="Priority"}': "0x400",
    'makeway_reconcile_errors_total{controller="preemption"}': "2x400",
    'makeway_refused_writes_total{resource="nodes"}': "0x381 3x18",  # one burst is no trouble
    "makeway_guard_refusals_total": "0x384 50x15",
    "makeway_unreadable_objects": "0x400",
    'makeway_webhook_errors_total{webhook="guard"}': "0x400",
    'makeway_webhook_seconds_bucket{webhook="guard",le="1.0"}': "0+9x400",
    'makeway_webhook_seconds_bucket{webhook="guard",le="2.5"}': "0+9x400",
    'makeway_webhook_seconds_bucket{webhook="guard",le="+Inf"}': "0+9x400",
    "makeway_certificate_expiry_timestamp_seconds": "0x400",  # it serves no webhooks
    "makeway_paused": "0x400",
    "makeway_stuck_gangs": "0x400",
    "makeway_stuck_gang_devices": "0x400",
}
TROUBLE = {
    "MakewayNoLeader": {"makeway_leader": "1x10"},
    "MakewayStaleCache": {"makeway_cache_fresh": "0x400"},
    "MakewayWastedEvictions": {"makeway_wasted_evictions_total": "3x380 4x20"},
    "MakewayWaitersBlocked": {'makeway_waiters{reason="Priority"}': "1x400"},
    "MakewayGangStuck": {"makeway_stuck_gangs": "1x400"},
    "MakewayReconcileErrors": {
        'makeway_reconcile_errors_total{controller="preemption"}': "0+1x400"
    },
    "MakewayWritesRefused": {
        'makeway_refused_writes_total{resource="nodes"}': "0x360 1x9 2x9 3x9 4x9"
    },
    "MakewayGuardRefusing": {"makeway_guard_refusals_total": "0+60x400"},
    "MakewayUnreadableObjects": {"makeway_unreadable_objects": "1x400"},
    "MakewayWebhookErrors": {'makeway_webhook_errors_total{webhook="guard"}': "0+1x400"},
    "MakewayWebhookSlow": {'makeway_webhook_seconds_bucket{webhook="guard",le="1.0"}': "0+5x400"},
    "MakewayCertificateExpiring": {"makeway_certificate_expiry_timestamp_seconds": "86400x400"},
    "MakewayLeftPaused": {"makeway_paused": "1x400"},
}


@pytest.fixture
def promtool(tmp_path):
    program = shutil.which("promtool") or pytest.skip("promtool is not on the PATH")
    (tmp_path / "alerts.yaml").write_text(yaml.safe_dump(RULES))

    def run(verb, content):
        (tmp_path / "input.yaml").write_text(yaml.safe_dump(content))
        command = [program, verb, "rules", tmp_path / "input.yaml"]
        result = subprocess.run(command, capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr

    return run


def test_each_alert_fires_for_its_trouble_alone(promtool):
    def case(changes, alerts):
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": k, "values": v} for k, v in (HEALTHY | changes).items()],
            "promql_expr_test": [{"expr": query, "eval_time": "400m", "exp_samples": firing}],
        }

    cases = [case({}, []), *(case(TROUBLE[rule["alert"]], [rule["alert"]]) for rule in ALERTS)]

    tests = {"rule_files": ["alerts.yaml"], "evaluation_interval": "5m", "tests": cases}
    status, output = promtool("test", tests)

    assert status == 0, output


def test_the_dashboards_queries_parse(promtool):
    rules = [{"record": "panel", "expr": re.sub(r"\$__\w+", "5m", query)} for query in QUERIES]

    status, output = promtool("check", {"groups": [{"name": "dashboard", "rules": rules}]})

    assert status == 0, output


def test_every_metric_that_is_named_exists():
    suffix = {"counter": "_total", "histogram": "_bucket"}
    exported = {family.name + suffix.get(family.type, "") for family in REGISTRY.collect()}

    named = re.findall(r"makeway_\w+", " ".join(QUERIES + [rule["expr"] for rule in ALERTS]))

    assert named
    assert set(named) - exported == set()


def test_the_service_monitor_finds_the_metrics_port():
    (monitor,) = read_objects([MONITORING / "service-monitor.yaml"])
    wanted = monitor["spec"]["selector"]["matchLabels"].items()

    ports = [
        port["name"]
        for service in read_objects([ROOT / "manifests" / "30-services.yaml"])
        if wanted <= service["metadata"]["labels"].items()
        for port in service["spec"]["ports"]
    ]

    assert ports == [endpoint["port"] for endpoint in monitor["spec"]["endpoints"]]
