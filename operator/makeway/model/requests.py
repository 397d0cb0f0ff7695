"""A pod's effective resource requests, as the scheduler adds them up."""

from collections import Counter
from collections.abc import Callable, Mapping

from makeway.model.podspec import Container, ContainerStatus, PodSpec, PodStatus, Resources
from makeway.model.units import Quantity, resource_amount

_Sizer = Callable[[Container], Counter[str]]

_MOST = 2**63 - 1
"""More than any node has. Kubernetes takes larger quantities, but they cannot be fingerprinted."""


def amounts(quantities: Mapping[str, Quantity]) -> Counter[str]:
    return Counter({name: min(resource_amount(name, q), _MOST) for name, q in quantities.items()})


def declared(resources: Resources | None) -> Counter[str]:
    """A container's requests. A limit stands in for a missing one, as it does on creation."""
    return amounts(_asked(resources))


def effective_requests(spec: PodSpec, status: PodStatus) -> dict[str, int]:
    """What the pod takes from its node, the pod slot included, up to Kubernetes 1.36.

    In a resize, each container counts with the largest of its wanted, allocated and actual size.
    """
    statuses, infeasible = _statuses(status), _infeasible(status)

    def largest(container: Container) -> Counter[str]:
        return _resized(_wanted(container), statuses.get(container.name), infeasible)

    total = _summed(spec, largest, _wanted) + _claimed(status)
    return _with_pod_level(total, spec, status, only_declared=True)


def requests_by_totals(spec: PodSpec, status: PodStatus) -> dict[str, int]:
    """The same from 1.37 on: the largest of the pod's wanted, allocated and actual totals."""
    statuses, infeasible = _statuses(status), _infeasible(status)

    def allocated(container: Container) -> Counter[str]:
        found = statuses.get(container.name)
        if found and found.allocated_resources:
            return _thousandths(found.allocated_resources)
        return Counter() if infeasible else _wanted(container)

    def actual(container: Container) -> Counter[str]:
        found = statuses.get(container.name)
        if found and found.resources and found.resources.requests:
            return _thousandths(found.resources.requests)
        return allocated(container)

    claimed = _claimed(status)
    if status.allocated_resources and status.resources and status.resources.requests:
        total = _thousandths(status.allocated_resources) | _thousandths(status.resources.requests)
    else:
        total = (_summed(spec, allocated, allocated) + claimed) | _summed(spec, actual, actual)
    if not infeasible:
        total |= _summed(spec, _wanted, _wanted) + claimed
    return _with_pod_level(total, spec, status, only_declared=False)


def may_be_resizing(spec: PodSpec, status: PodStatus) -> bool:
    """False only if the two sums are equal. It is much cheaper than either."""
    if status.resources or _infeasible(status):
        return True
    statuses = _statuses(status)
    return any(
        reported and reported != _asked(container.resources)
        for container in (*spec.init_containers, *spec.containers)
        if (found := statuses.get(container.name))
        for reported in (found.allocated_resources, found.resources and found.resources.requests)
    )


def _statuses(status: PodStatus) -> dict[str, ContainerStatus]:
    return {s.name: s for s in (*status.container_statuses, *status.init_container_statuses)}


def _infeasible(status: PodStatus) -> bool:
    return any(c.type == "PodResizePending" and c.reason == "Infeasible" for c in status.conditions)


def _wanted(container: Container) -> Counter[str]:
    return _thousandths(_asked(container.resources))


def _resized(
    wanted: Counter[str], actual: ContainerStatus | PodStatus | None, infeasible: bool
) -> Counter[str]:
    if actual is None or actual.resources is None:
        return wanted
    held = _thousandths(actual.resources.requests) | _thousandths(actual.allocated_resources)
    return held if infeasible else held | wanted


def _summed(spec: PodSpec, running: _Sizer, initializing: _Sizer) -> Counter[str]:
    sidecars: Counter[str] = Counter()
    init_peak: Counter[str] = Counter()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars += running(container)
        else:
            init_peak |= initializing(container) + sidecars
    return sum(map(running, spec.containers), sidecars) | init_peak


def _claimed(status: PodStatus) -> Counter[str]:
    """The node's own resources that come with the pod's devices."""
    total: Counter[str] = Counter()
    for claim in status.node_allocatable_resource_claim_statuses:
        total += _thousandths(claim.resources)
        for each in (*claim.mapping, *claim.overhead):
            for amount in (
                each.quantity,
                each.per_pod,
                *[each.per_container] * len(claim.containers),
            ):
                total += _thousandths({each.name: amount})
    return total


def _with_pod_level(
    total: Counter[str], spec: PodSpec, status: PodStatus, *, only_declared: bool
) -> dict[str, int]:
    """From 1.37 on, the pod's status also sets a resource that its own requests leave out."""
    if spec.resources and spec.resources.requests:
        pod_level = _resized(_thousandths(spec.resources.requests), status, _infeasible(status))
        for name in {*spec.resources.requests, *(() if only_declared else pod_level)}:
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
