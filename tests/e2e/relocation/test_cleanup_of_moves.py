"""What happens to a detached pod while makeway is down."""

from tests.e2e.relocation.scene import MOVING, ReadyReplicas, Scene, allow_moves
from tests.harness import command_line
from tests.harness.builders import in_parallel


def test_a_detached_pod_goes_with_its_deployment_or_is_put_back_by_cleanup(world, operators):
    operator, ready = operators.start(webhooks=False), ReadyReplicas(world)
    kept, deleted = in_parallel(lambda app: Scene(world, app, held=True), ["kept", "deleted"])
    allow_moves(world, operator)
    kept.submit(), deleted.submit()
    replacement, _ = kept.replacement(), deleted.replacement()
    operator.kill()

    world.delete(deleted.owner)
    world.wait_gone(*deleted.pods)
    world.let_start(replacement)
    world.wait_running(replacement)
    cleaned = command_line.on(world, "cleanup")

    assert f"removed label {MOVING} from Pod" in cleaned.out
    kept.wait_undone("Cleanup")
    assert ready.fewest("kept", once=1) == 1
