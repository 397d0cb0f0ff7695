"""Killed at any write, the operator resumes with no second set of victims and leaves nothing."""

from tests.e2e.preemption_helpers import (
    EVICT_AT,
    HIGH,
    LOW,
    apply_policy,
    names,
    notices,
    running,
    served,
    victim_states,
)
from tests.harness.builders import in_parallel
from tests.harness.explaining import explained_victims
from tests.harness.world import HOLD

STEPS = {"record", "tolerate", "hold", "notify", "nominate", "evict", "wait", "release", "close"}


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

    def __init__(self, world, proxy, number):
        self.world, self.proxy, self.tag = world, proxy, f"scene{number}-"
        where = {"scene": str(number)}
        a, b = (world.node(self.tag + name, gpus=2, labels=where) for name in "ab")
        slow = {"stop": "never", "grace": 600}
        batch = world.deployment(f"{self.tag}batch", 2, priority=LOW, gpus=1, node=a, **slow)
        running(world, f"{self.tag}second-best", priority=20, gpus=2, node=b)
        self.victims = world.wait_replicas(batch)
        options = {"priority": HIGH, "gpus": 2, "spec": {"nodeSelector": where}}
        self.manifest = world.pod_manifest(f"{self.tag}urgent", **options)

    def step(self, request):
        return self.tag in request.path + request.text and step(request)

    def steps_taken(self):
        landed = (request for request in self.proxy.requests if request.status in (200, 201))
        return list(filter(None, map(self.step, landed)))

    def begin(self, writes):
        """Only that many of the operator's writes reach the API server."""
        self.cut = self.proxy.on(where=self.step, skip=writes, times=None, hold=True, drop=True)
        self.urgent = self.world.create(self.manifest)

    def reaches(self, step):
        """Wait until it has taken that step, or has been cut off before it."""
        self.world.wait_for(lambda: self.cut.hits or step in self.steps_taken())
        return not self.cut.hits

    def let_victims_stop(self):
        self.world.let_stop(*self.victims)
        self.world.wait_gone(*self.victims)


def run_until_cut(scenes):
    """Returns the scenes whose victims have yet to stop."""
    far = [scene for scene in scenes if scene.reaches("wait")]
    in_parallel(Scene.let_victims_stop, far)
    for scene in far:
        scene.reaches("close")
    return [scene for scene in scenes if scene not in far]


def test_sigkill_before_each_write_costs_no_extra_victim(world, operators, proxy):
    """One scene for each write, all stopped at theirs, so that one restart serves for all."""
    operator = operators.start("--max-open-per-namespace=50", proxy=proxy, webhooks=False)
    apply_policy(world, protect=[{"notice": "1s"}])
    uncut = Scene(world, proxy, 0)
    assert sorted(explained_victims(world, uncut.manifest)) == names(uncut.victims)
    uncut.begin(writes=1000)
    run_until_cut([uncut])
    protocol = uncut.steps_taken()
    assert set(protocol) >= STEPS
    scenes = in_parallel(lambda n: Scene(world, proxy, n + 1), range(len(protocol)))

    for writes, scene in enumerate(scenes):
        scene.begin(writes)
    unfinished = run_until_cut(scenes)
    operator.kill()
    proxy.clear()
    operator.start()

    for scene in unfinished:
        world.wait_preemption(scene.urgent, "Waiting")
    in_parallel(Scene.let_victims_stop, unfinished)
    for scene in scenes:
        record = served(world, scene.urgent)
        assert victim_states(record) == dict.fromkeys(names(scene.victims), "Evicted")
    assert world.evicted() == names(pod for scene in (uncut, *scenes) for pod in scene.victims)
    assert len(world.preemptions()) == len(scenes) + 1
    assert not notices(world)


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
