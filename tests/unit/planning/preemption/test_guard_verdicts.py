"""What the guard says to the stock scheduler."""

import pytest

from makeway.model.units import format_time
from makeway.planning.policy import Policies
from makeway.planning.preemption.guard import Guard
from tests.unit.builders import NOW, node, pod
from tests.unit.planning.preemption.scene import budget, policy, snapshot

WEB = [pod(name, on="a", cpu=2, labels={"app": "web"}, age=600) for name in "xy"]
NEEDS_ONE = pod("high", cpu=2, priority=1000)
NEEDS_BOTH = pod("high", cpu=4, priority=1000)
ALLOW = "allowDisruptionByPriorityGreaterThanOrEqual"


@pytest.mark.parametrize(
    ("rule", "objects", "code"),
    [
        ({}, [NEEDS_BOTH], None),
        ({"guard": False}, [NEEDS_BOTH, budget("web", allowed=0)], None),
        ({}, [NEEDS_ONE, budget("web", allowed=0)], "DisruptionBudget"),
        ({}, [NEEDS_ONE, budget("web", allowed=1)], None),
        ({}, [NEEDS_BOTH, budget("web", allowed=1)], "DisruptionBudget"),
        ({}, [NEEDS_BOTH, budget("web", allowed=2)], None),
        # The other victim of the same set has just been let through.
        ({}, [NEEDS_BOTH, budget("web", allowed=1, disruptedPods={"y": format_time(NOW)})], None),
        # The cache does not show the preemptor yet.
        ({}, [budget("web", allowed=1)], "DisruptionBudget"),
        ({ALLOW: 1000}, [NEEDS_ONE, budget("web", allowed=0)], None),
        ({ALLOW: 1001}, [NEEDS_ONE, budget("web", allowed=0)], "DisruptionBudget"),
        ({"preemptible": False}, [NEEDS_ONE], "NotPreemptible"),
        ({"notice": "1s"}, [NEEDS_ONE], "Notice"),
        ({"maxPreemptions": {"count": 9, "per": "1h"}}, [NEEDS_ONE], "PreemptionsCounted"),
        ({"minRuntime": "11m"}, [NEEDS_ONE], "MinRuntime"),
        ({"minRuntime": "9m"}, [NEEDS_ONE], None),
    ],
)
def test_verdict(rule, objects, code):
    view = snapshot(node("a"), WEB, policy(protect=[{"guard": True, **rule}]), objects)
    reason, _ = Guard(view, Policies(view.cluster)).verdict(WEB[0])
    assert (reason and reason.code) == code
