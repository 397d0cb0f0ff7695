"""The API server keeps `minimize`, `weight` and `maxPreemptions` within their ranges."""

import pytest

from tests.harness.api import ApiError
from tests.harness.scope import merged


def protect(**rule):
    return {"protect": [rule]}


def limit(**fields):
    return protect(maxPreemptions={"count": 1, "per": "1s", **fields})


BOUNDARIES = [
    ("minimize", {"preempt": {"minimize": "WorkLost"}}, {"preempt": {"minimize": "Work"}}),
    ("weight", protect(weight=0), protect(weight=-1)),
    ("weight", protect(weight=1000), protect(weight=1001)),
    ("maxPreemptions.count", limit(count=1), limit(count=0)),
    ("maxPreemptions.per", limit(per="1ms"), limit(per="0s")),
    ("maxPreemptions.per", limit(per="24h"), limit(per="1d")),
    ("maxPreemptions.per", limit(), protect(maxPreemptions={"count": 1})),
]


def test_a_value_past_a_boundary_is_refused_with_its_field_named(cluster, make_world):
    world = make_world(cluster)
    policy = world.preemption_policy(mode="DryRun")

    for field, valid, invalid in BOUNDARIES:
        stored = world.patch(policy, {"spec": valid}, dryRun="All")
        assert stored.spec == merged(policy.spec, valid)
        with pytest.raises(ApiError) as refusal:
            world.patch(policy, {"spec": invalid}, dryRun="All")
        assert field in refusal.value.message
