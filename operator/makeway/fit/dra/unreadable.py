"""Where an unreadable slice, claim or taint rule leaves the state of a pod's devices unknown."""

from collections.abc import Iterable

from makeway.fit.dra.cel import selector
from makeway.fit.dra.pools import Pool, all_pools
from makeway.fit.dra.requests import Entry, expressions
from makeway.fit.obstacle import Refused, StepLimit
from makeway.fit.unreadable import unreadable_reason
from makeway.model.cluster import Cluster
from makeway.model.devices import Device, DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice
from makeway.model.node import Node
from makeway.model.reasons import Reason
from makeway.model.unreadable import Scope

_BLANK = Device("")


class UnreadableDevices:
    """Such an object concerns the nodes that reach its pools, if the pod could use its driver."""

    def __init__(
        self, cluster: Cluster, entries: Iterable[Entry], backing: Iterable[str], steps: StepLimit
    ) -> None:
        """`backing` names the classes of extended resources. Raises Refused for every node."""
        self._steps = steps
        self._by_node: dict[str, Reason] = {}
        self._roaming: list[tuple[Scope | Pool, Reason]] = []
        self.key: list[str] = []
        """Equal for pods that get equal answers."""
        if not cluster.unreadable:
            return
        requests = [each for entry in entries for each in entry.claim.spec.devices.requests]
        ways = [way for each in requests for way in (each.exactly, *each.first_available) if way]
        names = {*backing, *(way.device_class_name for way in ways)}
        self.key = sorted(names)
        self._classes = [each for name in names if (each := cluster.get(DeviceClass, name))]
        for kind, key in sorted(cluster.unreadable, key=lambda entry: entry[1]):
            if kind in (ResourceSlice, ResourceClaim, DeviceTaintRule):
                scope, reason = (
                    cluster.unreadable_scopes.get((kind, key)),
                    unreadable_reason(kind, key),
                )
                if scope is None:
                    raise Refused(reason)
                self._add(cluster, scope, reason, is_slice=kind is ResourceSlice)

    def reason_on(self, node: Node) -> Reason | None:
        for where, reason in self._roaming:
            if isinstance(where, Pool):
                if where.touches(node):
                    return reason
            elif where.node_selector is None or where.node_selector.matches(node.name, node.labels):
                return reason
        return self._by_node.get(node.name)

    def _add(self, cluster: Cluster, scope: Scope, reason: Reason, *, is_slice: bool) -> None:
        for driver, name in scope.pools:
            if driver and not self._may_use(driver):
                continue
            if scope.node:
                self._by_node.setdefault(scope.node, reason)
            elif is_slice:
                self._roaming.append((scope, reason))
            for pool in all_pools(cluster):
                if driver in ("", pool.id[0]) and name in ("", pool.id[1]):
                    if pool.local:
                        self._by_node.setdefault(pool.specs[0].node_name, reason)
                    else:
                        self._roaming.append((pool, reason))

    def _may_use(self, driver: str) -> bool:
        """Whether some class does not turn down a device of which only the driver is known."""
        return any(
            all(
                selector(text).judge(driver, _BLANK, self._steps) is not False
                for text in expressions(each.spec.selectors)
            )
            for each in self._classes
        )
