"""On a Kubernetes that is newer than makeway knows, whose scheduler may free devices itself."""

from makeway.model.versions import NEWEST_KNOWN_MINOR
from tests.e2e.preemption_helpers import HIGH, apply_policy, running, served
from tests.harness.command_line import makeway
from tests.harness.explaining import explained

NEWER = f"1.{NEWEST_KNOWN_MINOR + 1}"


def test_the_version_is_named_and_the_flag_leaves_devices_to_the_scheduler(world, operators, proxy):
    proxy.on("GET", "^/version", times=None, status=200, body={"gitVersion": f"v{NEWER}.0"})
    operator = operators.start("--scheduler-preempts-devices", proxy=proxy, webhooks=False)
    world.node("a", gpus=1)
    running(world, "low")
    policy = apply_policy(world, take_over=[world.priority_class(HIGH, never=True)])

    notice = f"Kubernetes {NEWER} is newer than"
    checks = makeway("--kubeconfig", operator.kubeconfig, "doctor", "-o", "json").json["checks"]
    assert [each["result"] for each in checks if notice in each["message"]] == ["warn"]
    assert notice in operator.log()
    assert notice in str(world.get(policy).status["conditions"])

    ordinary = world.wait_unschedulable(world.pod("ordinary", priority=HIGH - 1, gpus=1))
    world.stays(lambda: not world.preemptions())
    assert "SchedulerPreempts" in str(explained(world, ordinary))
    world.delete(ordinary)
    served(world, world.pod("taken-over", priority=HIGH, never=True, gpus=1))
    assert world.evicted() == ["low"]
