"""Devices that must become ready, as by being attached, between allocation and binding."""

from makeway.fit.dra.fitter import DeviceFitter
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.model.cluster import Cluster
from makeway.model.pod import Pod

BINDING_TIMEOUT = 600.0
"""Seconds that the scheduler waits for binding conditions, unless its profile says otherwise."""

_STEPS = 10_000


def may_await_binding(cluster: Cluster, pod: Pod, node_name: str) -> bool:
    """Whether the scheduler could give the pod a device with binding conditions on that node."""
    state = cluster.states.get(node_name)
    if state is None or not (pod.needs.claims or pod.needs.extended):
        return False
    try:
        return DeviceFitter(cluster, pod, StepLimit(_STEPS)).may_await_binding(state)
    except (Refused, Exhausted):
        return False
