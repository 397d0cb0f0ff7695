"""The API server refuses an invalid PreemptionPolicy, and names the field."""

import pytest

from tests.e2e.preemption_helpers import OVERRIDE
from tests.harness.api import ApiError

ANYONE = {"for": {}, "from": {}}
NO_VALUES = {"podSelector": {"matchExpressions": [{"key": "app", "operator": "In"}]}}
INVALID = [
    ("spec.mode", {"mode": None}),
    ("spec.mode", {"mode": "enforce"}),
    ("spec.preempt.for", {"preempt": {"from": {}}}),
    ("spec.preempt.from", {"preempt": {"for": {}}}),
    ("spec.preempt.delay", {"preempt": {**ANYONE, "delay": "soon"}}),
    ("spec.preempt.delay", {"preempt": {**ANYONE, "delay": "-5s"}}),
    ("spec.preempt.delay", {"preempt": {**ANYONE, "delay": 30}}),
    ("spec.preempt.takeOver", {"preempt": {**ANYONE, "takeOver": [""]}}),
    ("spec.preempt.form", {"preempt": {**ANYONE, "form": {}}}),
    ("spec.preempt.for.podSelector.matchExpressions", {"preempt": {**ANYONE, "for": NO_VALUES}}),
    (
        "spec.protect[0].match.priorityClassNames",
        {"protect": [{"match": {"priorityClassNames": []}}]},
    ),
    (f"spec.protect[0].{OVERRIDE}", {"protect": [{OVERRIDE: 2_000_000_001}]}),
    ("spec.protect[0].minRuntime", {"protect": [{"minRuntime": "1d"}]}),
    ("spec.protect[1].notice", {"protect": [{}, {"notice": "5"}]}),
    ("spec.protect[0].guard", {"protect": [{"guard": "yes"}]}),
]


def try_creating(cluster, spec):
    spec = {key: value for key, value in {"mode": "DryRun", **spec}.items() if value is not None}
    policy = {"apiVersion": "makeway.dev/v1alpha1", "kind": "PreemptionPolicy", "spec": spec}
    return cluster.api.create({**policy, "metadata": {"generateName": "trial-"}}, dryRun="All")


@pytest.mark.parametrize(("field", "spec"), INVALID, ids=[field for field, _ in INVALID])
def test_an_invalid_policy_is_refused_with_its_field_named(cluster, field, spec):
    with pytest.raises(ApiError) as refusal:
        try_creating(cluster, spec)

    assert field in refusal.value.message


def test_a_valid_policy_is_stored_with_no_defaults_in_its_protect_rules(cluster):
    protect = [{OVERRIDE: 2_000_000_000}, {"minRuntime": "1h30m", "notice": "0.5s"}, {}]

    stored = try_creating(cluster, {"preempt": {**ANYONE, "delay": "0s"}, "protect": protect})

    assert stored.spec["protect"] == protect
