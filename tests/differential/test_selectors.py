"""The real scheduler's verdict on each selector that the unit tests hold makeway to."""

import contextlib

from tests.harness.builders import in_parallel
from tests.unit.device_builders import claim_spec, request
from tests.unit.fit.dra.cel_examples import DEVICE, ERROR, FALSE, TRUE, spelled_out


def verdict(pod):
    if pod.node:
        return True
    scheduled = pod.condition("PodScheduled")
    if scheduled and scheduled["reason"] == "SchedulerError":
        return "error" if "CEL" in scheduled["message"] else None
    return False if scheduled and "cannot allocate" in scheduled["message"] else None


def test_the_scheduler_gives_the_same_verdicts(bare_world):
    world = bare_world
    expected = dict.fromkeys(TRUE, True) | dict.fromkeys(FALSE, False)
    expected |= dict.fromkeys(ERROR, "error")
    examples = {f"pod-{number}": example for number, example in enumerate(expected)}
    copies = [{**DEVICE, "name": f"gpu-{number}"} for number in range(len(expected))]
    world.node("a", devices=copies)

    def submit(name):
        selector = spelled_out(examples[name], world.driver)
        world.pod(name, claim=claim_spec(request(1, selector, of=world.device_class())))

    def verdicts():
        return {examples[pod.name]: verdict(pod) for pod in world.list("Pod")}

    in_parallel(submit, examples)
    # A pod can be refused once, before the scheduler has seen the slice.
    world.wait_for(lambda: all(v is not None for v in verdicts().values()))
    with contextlib.suppress(AssertionError):  # the comparison names the ones that differ
        world.wait_for(lambda: verdicts() == expected, timeout=30)
    assert verdicts() == expected
