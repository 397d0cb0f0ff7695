"""Which taints of a member's devices cost it its place, and which only ask it to leave."""

import pytest

from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import gang_from
from makeway.model.settings import Settings
from makeway.model.units import format_time
from makeway.planning.recovery.device_faults import device_losses, devices_held
from makeway.planning.recovery.node_failures import taint_rules
from tests.unit.builders import NOW, node
from tests.unit.device_builders import (
    allocated_claim,
    claim_spec,
    device,
    request,
    resource_slice,
    taint_rule,
)
from tests.unit.gang_builders import member, taint_policy, workload


def gpus(effect=None, key="k", which=0):
    taints = [{"key": key, "effect": effect, "timeAdded": format_time(NOW - 60)}] if effect else []
    return resource_slice("a", [device(f"gpu-{i}", taints=taints * (i == which)) for i in (0, 1)])


ODD_GPU = resource_slice("a", [device("gpu-0", attributes={"numa": {}})])
UNPREDICTABLE = [{"cel": {"expression": "has(device.attributes[device.driver].numa)"}}]


def tolerating(seconds):
    return [{"key": "k", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]


@pytest.mark.parametrize(
    ("objects", "tolerations", "outcome"),
    [
        ([gpus()], [], None),
        ([], [], None),
        ([resource_slice("a", [device("other")])], [], None),
        ([gpus("NoExecute")], [], "lost"),
        ([gpus("NoExecute", which=1)], [], None),
        ([gpus("NoExecute")], tolerating(60), "lost"),
        ([gpus("NoExecute")], tolerating(61), None),
        ([gpus("NoExecute")], tolerating(None), None),
        ([gpus("NoExecute", "ignored")], [], None),
        ([gpus("NoSchedule")], [], None),
        ([gpus("NoSchedule", "drain")], [], "drained"),
        ([gpus("NoSchedule", "drain")], [{"operator": "Exists"}], None),
        ([gpus("None", "drain")], [], None),
        ([gpus(), taint_rule(effect="NoExecute", device="gpu-0")], [], "lost"),
        ([gpus(), taint_rule(key="drain", pool="a")], [], "drained"),
        ([gpus(), taint_rule(key="drain", pool="b")], [], None),
        ([ODD_GPU, taint_rule(effect="NoExecute", selectors=UNPREDICTABLE)], [], None),
    ],
)
def test_a_member_on_gpu_0_is(objects, tolerations, outcome):
    source, pod = workload("w", on="a"), member("w", "p", on="a")
    spec = claim_spec(request(tolerations=tolerations))
    claim = allocated_claim("claim", [0], on="a", by=[pod], spec=spec)
    cluster = Cluster([source, pod, claim, node("a"), *objects])
    rules = taint_rules(taint_policy(drainTaints=["drain"], ignoreTaints=["ignored"]), Settings())
    held = {pod.uid: devices_held(cluster, pod)}

    lost, _ = device_losses(cluster, gang_from(cluster, source), (), (), held, rules, NOW)

    assert ["drained" if loss.drain else "lost" for loss in lost] == [outcome] * bool(outcome)
