"""The sign on which every check that nothing happens relies."""

import pytest

from tests.e2e.preemption_helpers import HIGH, running


def test_a_check_that_nothing_happens_sees_what_does(world):
    world.node(gpus=1)
    running(world, "low")
    urgent = world.wait_unschedulable(world.pod("urgent", priority=HIGH, gpus=1))
    world.stays(lambda: not world.preemptions())

    world.preemption_policy()

    with pytest.raises(AssertionError, match="stopped holding"):
        world.stays(lambda: not world.evicted())
    world.wait_running(urgent)
