"""Killed at any write, the operator resumes with no second set of victims and leaves nothing."""

from tests.e2e.preemption_helpers import (
    EVICT_AT,
    HIGH,
    LOW,
    apply_policy,
    notices,
    running,
    served,
    submit,
    victim_states,
)
from tests.harness.builders import in_parallel
from tests.harness.world import HOLD


def step(request):
    """Which step of the protocol a write is, if any."""
    if request.method == "GET" or request.path.endswith("/events"):
        return None
    if "/preemptions" in request.path:
        phases = {"Succeeded": "close", "Waiting": "wait"}
        later = (name for phase, name in phases.items() if f'"{phase}"' in request.text)
        return "record" if request.method == "POST" else next(later, "journal")
    if "/nodes/" in request.path:
        return "hold" if HOLD in request.text else "release"
    words = {
        "Eviction": "evict",
        "nominatedNodeName": "nominate",
        EVICT_AT: "notify",
        HOLD: "tolerate",
    }
    return next((name for word, name in words.items() if word in request.text), None)


class Scene:
    """A preemption of two replicas, with a second set of victims within reach on another node."""

    def __init__(self, world):
        self.world = world
        world.node("a", gpus=2)
        world.node("b", gpus=2)
        batch = world.deployment("batch", 2, priority=LOW, gpus=1, node="a", stop="never")
        running(world, "second-best", priority=20, gpus=2, node="b")
        self.victims = world.wait_replicas(batch)
        apply_policy(world, protect=[{"notice": "1s"}])

    def is_step(self, request):
        return self.world.id in request.path + request.text and step(request)

    def begin(self, proxy, writes):
        """Only that many of the operator's writes reach the API server."""
        self.cut = proxy.on(where=self.is_step, skip=writes, times=None, hold=True, drop=True)
        self.urgent, self.foretold = submit(self.world, gpus=2)

    def run_until_cut(self):
        for phase in ("Waiting", "Succeeded"):
            self.world.wait_for(lambda phase=phase: self.cut.hits or self._is_in(phase))
            if phase == "Waiting" and not self.cut.hits:
                self.world.let_stop(*self.victims)

    def finish(self):
        world = self.world
        world.wait_for(lambda: self._is_in("Waiting") or self._is_in("Succeeded"))
        world.let_stop(*filter(world.get, self.victims))
        record = served(world, self.urgent)
        assert world.evicted() == self.foretold == sorted(pod.name for pod in self.victims)
        assert victim_states(record) == dict.fromkeys(self.foretold, "Evicted")
        assert len(world.preemptions()) == 1
        assert not notices(world)

    def _is_in(self, phase):
        return any(record.phase == phase for record in self.world.preemptions())


def test_sigkill_before_each_write_costs_no_extra_victim(cluster, operators, proxy, make_world):
    """One scene for each write, all stopped at theirs, so that one restart serves for all."""
    operator = operators.start(proxy=proxy, webhooks=False)
    rehearsal = Scene(make_world(cluster))
    rehearsal.begin(proxy, writes=1000)
    rehearsal.run_until_cut()
    protocol = list(filter(None, map(rehearsal.is_step, proxy.requests)))
    scenes = in_parallel(Scene, [make_world(cluster) for _ in protocol])

    for writes, scene in enumerate(scenes):
        scene.begin(proxy, writes)
    in_parallel(Scene.run_until_cut, scenes)
    operator.kill()
    proxy.clear()
    operator.start()

    in_parallel(Scene.finish, scenes)
    steps = [
        "record",
        "tolerate",
        "hold",
        "notify",
        "nominate",
        "evict",
        "wait",
        "release",
        "close",
    ]
    assert set(protocol) >= set(steps)


def test_holds_and_notices_that_nothing_owns_are_swept(world, operators):
    before, after = world.node("before"), world.node("after")
    notice = {EVICT_AT: "2020-01-01T00:00:00Z"}
    running(world, "told-before", gpus=0, annotations=notice)
    world.taint(before, HOLD, value="left-over")
    world.taint(before, "example.com/not-ours")

    operators.start(webhooks=False)
    world.wait_for(lambda: not world.holds() and not notices(world))
    world.annotate(running(world, "told-after", gpus=0), notice)
    world.taint(after, HOLD, value="left-over")

    world.wait_for(lambda: not world.holds() and not notices(world))
    assert [taint["key"] for taint in world.get(before).taints] == ["example.com/not-ours"]
    assert not world.evicted()


def test_what_went_while_the_operator_was_dead_is_not_put_down_to_it(world, operators):
    for name in "ab":
        world.node(name, gpus=1)
    stays, leaves = running(world, "stays", node="a"), running(world, "leaves", node="b")
    world.preemption_policy(protect=[{"notice": "1h"}])
    gives_up, waits = (
        world.pod(name, priority=HIGH, gpus=1, node=node)
        for name, node in (("gives-up", "a"), ("waits", "b"))
    )
    operator = operators.start(webhooks=False)
    world.wait_for(lambda: len(world.holds()) == len(notices(world)) == 2)

    operator.kill()
    world.delete(gives_up)
    world.delete(leaves)
    operator.start()

    assert victim_states(world.wait_preemption(gives_up, "Abandoned")) == {stays.name: "Spared"}
    assert victim_states(served(world, waits)) == {leaves.name: "Gone"}
    assert not notices(world)
    assert not world.evicted()
