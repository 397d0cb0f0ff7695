"""A pod's effective resource requests, as the scheduler adds them up."""

from collections import Counter
from collections.abc import Mapping

from makeway.model.podspec import Container, ContainerStatus, PodSpec, PodStatus, Resources
from makeway.model.units import Quantity, resource_amount

_MOST = 2**63 - 1
"""More than any node has. Kubernetes takes larger quantities, but they cannot be fingerprinted."""


def amounts(quantities: Mapping[str, Quantity]) -> Counter[str]:
    return Counter({name: min(resource_amount(name, q), _MOST) for name, q in quantities.items()})


def declared(resources: Resources | None) -> Counter[str]:
    """A container's requests. A limit stands in for a missing one, as it does on creation."""
    return amounts(_asked(resources))


def effective_requests(spec: PodSpec, status: PodStatus) -> dict[str, int]:
    """What the pod takes from its node, the pod slot included."""
    statuses = {s.name: s for s in (*status.container_statuses, *status.init_container_statuses)}
    infeasible = any(
        c.type == "PodResizePending" and c.reason == "Infeasible" for c in status.conditions
    )

    def resized(wanted: Counter[str], actual: ContainerStatus | PodStatus | None) -> Counter[str]:
        if actual is None or actual.resources is None:
            return wanted
        held = _thousandths(actual.resources.requests) | _thousandths(actual.allocated_resources)
        return held if infeasible else held | wanted

    def running(container: Container) -> Counter[str]:
        return resized(_thousandths(_asked(container.resources)), statuses.get(container.name))

    sidecars: Counter[str] = Counter()
    init_peak: Counter[str] = Counter()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars += running(container)
        else:
            init_peak |= _thousandths(_asked(container.resources)) + sidecars
    total = sum(map(running, spec.containers), sidecars) | init_peak

    if spec.resources:
        pod_level = resized(_thousandths(spec.resources.requests), status)
        for name in spec.resources.requests:
            if name in ("cpu", "memory") or name.startswith("hugepages-"):
                total[name] = pod_level[name]
    total += _thousandths(spec.overhead)
    # Only the sum is rounded up: two containers of 0.1Gi take one byte less than twice one.
    rounded = {name: n if name == "cpu" else -(-n // 1000) for name, n in total.items()}
    return {name: min(n, _MOST) for name, n in rounded.items()} | {"pods": 1}


def _asked(resources: Resources | None) -> dict[str, Quantity]:
    return {**resources.limits, **resources.requests} if resources else {}


def _thousandths(quantities: Mapping[str, Quantity]) -> Counter[str]:
    """The API server keeps every resource to the precision of a CPU's millicores."""
    return Counter({name: resource_amount("cpu", value) for name, value in quantities.items()})
