"""Tries that fail: the hold is released, the next try waits, and the tries are bounded."""

from itertools import pairwise

import pytest

from tests.e2e.preemption_helpers import (
    HIGH,
    LOW,
    apply_policy,
    proxied_operator,
    refusal,
    rival_after_first_eviction,
    rules_for_one_test,
    running,
    seconds,
    served,
    submit,
    victim_states,
    waiter,
)

MARGIN, REFUSAL_WAIT, BACKOFF = 1, 1, 0.125

pytestmark = pytest.mark.usefixtures("proxy")


@pytest.fixture(scope="module")
def operators(cluster):
    times = {"--release-margin": MARGIN, "--refusal-wait": REFUSAL_WAIT, "--backoff": BACKOFF}
    with proxied_operator(cluster, *(f"{flag}={time}s" for flag, time in times.items())) as shared:
        yield shared


@pytest.fixture
def proxy(operators):
    with rules_for_one_test(*operators) as proxy:
        yield proxy


def test_a_victim_that_never_goes_gets_its_grace_and_then_another_node_is_tried_once(world):
    world.node("a", gpus=1)
    other_node = world.node("b", gpus=1)
    stuck = {"stop": "never", "grace": 2, "finalizers": ["example.com/forgotten"]}
    running(world, "stuck", priority=1, node="a", **stuck)
    running(world, "second-best", node="b")
    apply_policy(world)

    urgent, foretold = submit(world)
    served(world, urgent)

    first, second = world.evictions()
    assert [first.name, second.name] == [*foretold, "second-best"] == ["stuck", "second-best"]
    assert second.time >= first.time + stuck["grace"]
    assert world.get(urgent).node == other_node.name
    failed, _ = world.preemptions()
    assert (failed.status["reason"], failed.status["wastedEvictions"]) == ("VictimOverdue", 1)
    world.wait_event(urgent, "PreemptionAbandoned", containing="stuck")


def test_a_refusal_midway_with_no_other_victim_waits_then_releases(world, proxy):
    world.node("a", gpus=2)
    rival_after_first_eviction(world, proxy)
    apply_policy(world)

    urgent, _ = submit(world, gpus=2)
    record = world.wait_preemption(urgent, "Abandoned")
    refusal(world, urgent, "DisruptionBudget")

    evicted, refused = world.evictions()
    assert (evicted.code, refused.code) == (201, 429)
    assert victim_states(record) == {evicted.name: "Evicted", refused.name: "Spared"}
    assert (record.status["reason"], record.status["wastedEvictions"]) == ("EvictionRefused", 1)
    assert world.writes("nodes")[-1].time >= refused.time + REFUSAL_WAIT
    assert not world.holds()
    assert not world.deletes()


def test_replicas_that_take_the_device_back_cost_five_tries_and_no_more(world):
    world.node(gpus=2)
    thieves = {"tolerations": [{"operator": "Exists"}], "stop": "never", "grace": 600}
    world.wait_replicas(world.deployment("thief", 2, priority=LOW, gpus=1, **thieves))
    policy = apply_policy(world, for_=HIGH)
    urgent, foretold = submit(world, gpus=2)

    def tries(phase):
        return [record for record in world.preemptions() if record.phase == phase]

    for number in range(5):
        world.wait_for(lambda n=number: len(tries("Abandoned")) == n and tries("Waiting"))
        # One GPU comes free while the other is still held, so a replacement gets there first.
        world.let_stop(next(pod for pod in world.pods("thief") if pod.terminating))
    refusal(world, urgent, "TriesExhausted")

    waiter(world, policy, urgent, "TriesExhausted")
    assert "thief" in world.wait_event(urgent, "PreemptionAbandoned")["message"]
    records = [record.status for record in tries("Abandoned")]
    assert [status["reason"] for status in records] == ["RoomTaken"] * 5
    waits = [seconds(status["retryAt"]) - seconds(status["finishedAt"]) for status in records]
    assert waits == pytest.approx([BACKOFF * 2**number for number in range(5)], abs=0.01)
    for earlier, later in pairwise(records):
        assert seconds(later["startedAt"]) >= seconds(earlier["retryAt"])
    assert sorted(call.name for call in world.evictions()[:2]) == foretold
    assert len(world.evicted()) == 6
    assert not world.holds()
