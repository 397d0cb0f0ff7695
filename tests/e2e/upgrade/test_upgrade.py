"""What release 0.1.0 began, this operator finishes with no extra victim.

release-0.1.0/ has that release's CRDs, and the writes that its operator made for one pod's
preemption and for one gang's, less their preconditions. Names, UIDs and times are `<placeholders>`.
"""

import json
import re
import time
from pathlib import Path

import pytest

from makeway.model.units import format_time
from makeway.sandbox.install import install_crds, read_objects
from tests.e2e.gang_helpers import gang, member, wait_on, wait_ready
from tests.e2e.preemption_helpers import HIGH, LOW, notices, running, served, victim_states
from tests.harness.api import PATCH_TYPES
from tests.harness.builders import in_parallel
from tests.harness.cluster import sandbox_cluster

RELEASE = Path(__file__).parent / "release-0.1.0"


@pytest.fixture(scope="module")
def own_cluster():
    with sandbox_cluster(crds=False) as cluster:
        yield cluster


def replay(world, journal, *, until):
    """Make the release's writes, up to the first that contains that text."""
    began = time.time()

    def value(placeholder):
        what, _, name = placeholder[1].partition(" ")
        if what == "world":
            return world.id
        if what == "time":
            return format_time(began + int(name))
        if what == "uid":
            return (world.get("Pod", name) or world.get("Workload", name)).uid
        claim = world.wait_running(name).at("status.resourceClaimStatuses.0.resourceClaimName")
        device = world.get("ResourceClaim", claim).at("status.allocation.devices.results.0")
        return claim if what == "claim" else "{driver}/{pool}/{device}".format(**device)

    known = {}
    for line in (RELEASE / journal).read_text().splitlines():
        filled = re.sub(
            "<(.+?)>", lambda p: known.get(p[0]) or known.setdefault(p[0], value(p)), line
        )
        method, path, body = json.loads(filled).values()
        how = "json" if isinstance(body, list) else "strategic" if "$patch" in line else "merge"
        headers = {"Content-Type": PATCH_TYPES[how]} if method == "PATCH" else None
        world.api.call(method, path, body, headers=headers)
        if until in line:
            return
    raise AssertionError(f"{journal} has no {until}")


def with_a_tempting_victim(world, node):
    """An operator that planned from the start would choose this one."""
    running(world, "tempting", priority=1, gpus=2, node=world.node("c", gpus=2))
    world.node(node, gpus=2)


def pod_preemption(until):
    def begin(world):
        with_a_tempting_victim(world, "a")
        victims = running(world, "low-0", "low-1", node="a", stop="never", grace=600)
        world.preemption_policy(protect=[{"notice": "2s"}])
        urgent = world.wait_unschedulable(world.pod("urgent", priority=HIGH, gpus=2))
        replay(world, "pod.jsonl", until=until)
        return lambda: finish(world, urgent, victims)

    def finish(world, urgent, victims):
        for victim in victims:
            world.wait_terminating(victim)
        world.let_stop(*victims)
        assert victim_states(served(world, urgent)) == {"low-0": "Evicted", "low-1": "Evicted"}
        assert (len(world.preemptions()), notices(world)) == (1, {})

    return begin


def batch_gang(world):
    options = {"gpus": 1, "priority": LOW, "stop": "never", "grace": 600}
    workload = gang(world, "batch", 2, owner="stateful_set", **options)
    world.wait_for(lambda: len(world.pods("batch")) == 2)
    return workload


def half_admitted_gang(world):
    with_a_tempting_victim(world, "b")
    world.preemption_policy()
    workload = batch_gang(world)
    replay(world, "gang.jsonl", until="pods/batch-0")

    def finish():
        wait_ready(world, workload, 2)
        wait_on(world, "batch", "b", "b")
        assert not world.preemptions()

    return finish


def half_evicted_gang(world):
    with_a_tempting_victim(world, "b")
    world.preemption_policy(for_=HIGH)
    batch_gang(world)
    victims, train = world.pods("batch"), world.workload("train", 2)
    for index in range(2):
        world.pod(f"train-{index}", **member("train", gpus=1, priority=HIGH))
    replay(world, "gang.jsonl", until="batch-0/eviction")

    def finish():
        world.wait_terminating("batch-1")
        world.let_stop(*victims)
        world.wait_running("train-0", "train-1")
        states = victim_states(world.wait_preemption(train))
        assert states == {"batch-0": "Evicted", "batch-1": "Evicted"}
        assert len(world.preemptions(train)) == 1

    return finish


SCENES = {
    pod_preemption("NoticeGiven"): ["low-0", "low-1"],
    pod_preemption("low-1/eviction"): ["low-0"],
    pod_preemption("VictimsLeaving"): [],
    half_admitted_gang: [],
    half_evicted_gang: ["batch-1"],
}
"""How each begins, and whom it leaves for the new operator to evict."""


@pytest.mark.parametrize("crds", ["left as they were", "upgraded"])
def test_the_new_operator_finishes_what_the_release_began(own_cluster, make_world, crds):
    own_cluster.operators.stop_all()
    install_crds(own_cluster.plane.client, read_objects(sorted(RELEASE.glob("crds/*.yaml"))))
    worlds = {begin: make_world(own_cluster) for begin in SCENES}
    endings = in_parallel(lambda begin: begin(worlds[begin]), SCENES)

    if crds == "upgraded":
        install_crds(own_cluster.plane.client)
    own_cluster.operators.start(webhooks=False)

    in_parallel(lambda finish: finish(), endings)
    for begin, world in worlds.items():
        world.wait_no_holds()
        assert world.evicted() == SCENES[begin]
