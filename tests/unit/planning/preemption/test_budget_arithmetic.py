"""What a PodDisruptionBudget allows, for one pod and for several."""

import pytest

from makeway.model.reservations import Reservation
from makeway.model.units import format_time
from makeway.planning.pdb import Budgets
from tests.unit.builders import NOW, pod
from tests.unit.gang_builders import stopping
from tests.unit.planning.preemption.scene import budget, snapshot

ALWAYS = {"unhealthyPodEvictionPolicy": "AlwaysAllow"}
SHORT = [{"type": "DisruptionAllowed", "status": "False", "reason": "InsufficientPods"}]


def web(name, **fields):
    return pod(name, on="a", labels={"app": "web"}, **fields)


A, B, C = map(web, "abc")
UNREADY = web("unready", ready=False)


@pytest.mark.parametrize(
    ("objects", "going", "refusal"),
    [
        ([budget("web", allowed=1, desired=2), C], [A], None),
        ([budget("web", allowed=1, desired=2), C], [A, B], "DisruptionBudget"),
        ([budget("web", allowed=2, desired=1), C], [A, B], None),
        # The status still counts a third replica, which has gone unready or begun to leave.
        ([budget("web", allowed=1, desired=2), UNREADY], [A], "DisruptionBudget"),
        (
            [budget("web", allowed=1, desired=2), web("c", metadata=stopping(5))],
            [A],
            "DisruptionBudget",
        ),
        ([budget("web", allowed=1, generation=2)], [A], "StaleBudget"),
        # `maxUnavailable` over pods with no controller; and a budget that is merely spent.
        ([budget("web", allowed=0, healthy=2, conditions=SHORT)], [A], "BudgetSyncFailed"),
        (
            [budget("web", allowed=0, desired=2, expectedPods=2, conditions=SHORT)],
            [A],
            "DisruptionBudget",
        ),
        ([budget("web", allowed=0, desired=2)], [UNREADY], None),
        ([budget("web", allowed=0, desired=2, generation=2)], [UNREADY], None),
        ([budget("web", allowed=0, desired=3, healthy=2)], [UNREADY], "DisruptionBudget"),
        ([budget("web", allowed=0, desired=3, healthy=2, spec=ALWAYS)], [UNREADY], None),
        ([budget("web", allowed=0, desired=0)], [UNREADY], "DisruptionBudget"),
        ([budget("web", allowed=0, desired=2, spec=ALWAYS)], [A], "DisruptionBudget"),
        ([budget("all", allowed=0, spec={"selector": {}})], [pod("x", on="a")], "DisruptionBudget"),
        ([budget("none", allowed=0, spec={"selector": None})], [A], None),
        ([budget("web", allowed=0)], [web("x", namespace="other")], None),
        ([budget("web", allowed=0)], [web("x", status={"phase": "Pending"})], None),
        (
            [
                budget("web", allowed=2, spec=ALWAYS),
                budget("all", allowed=2, spec={"selector": {}}),
            ],
            [UNREADY],
            "SeveralBudgets",
        ),
    ],
)
def test_refusal(objects, going, refusal):
    reason = Budgets(snapshot(A, B, objects, going)).refusal(going)
    assert (reason and reason.code) == refusal


@pytest.mark.parametrize(("seconds_ago", "allowed"), [(10, 0), (121, 1)])
def test_a_disrupted_pod_is_not_healthy_for_two_minutes(seconds_ago, allowed):
    listed = {"c": format_time(NOW - seconds_ago)}
    view = snapshot(A, B, C, budget("web", allowed=1, desired=2, disruptedPods=listed))
    assert Budgets(view).allowed("default/web") == allowed


def test_budget_that_is_promised_to_another_plan_is_spent_once():
    other = [Reservation(priority=0, victims=(A,))]
    before = budget("web", allowed=2, desired=1)
    debited = budget("web", allowed=1, desired=1, disruptedPods={"a": format_time(NOW)})
    evicted = web("a", metadata=stopping(30))
    stages = [(A, before), (A, debited), (evicted, before), (evicted, debited)]
    left = [Budgets(snapshot(B, C, s, reservations=other)).allowed("default/web") for s in stages]
    assert left == [1, 1, 1, 1]
