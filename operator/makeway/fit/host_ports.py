"""Host ports: one pod for each port, protocol and address of a node."""

from collections.abc import Iterator, Set

from makeway.fit.filter import Filter, all_must_go
from makeway.fit.obstacle import Obstacle
from makeway.model.cluster import Cluster, NodeState
from makeway.model.pod import Pod
from makeway.model.podspec import Port
from makeway.model.reasons import Code, Reason

_EVERY_ADDRESS = ("", "0.0.0.0")


class HostPorts(Filter):
    def __init__(self, _cluster: Cluster, pod: Pod) -> None:
        self._ports = pod.needs.host_ports
        self.needed = bool(self._ports)

    def obstacles(self, state: NodeState, gone: Set[str]) -> Iterator[Obstacle]:
        taken = state.derived(_taken)
        for port in self._ports:
            if users := taken.get(_slot(port)):
                blockers = [key for key, address in users if _overlap(address, port.host_ip)]
                reason = Reason(Code.HOST_PORT, "{}/{}".format(*_slot(port)))
                yield from all_must_go(reason, blockers, gone)


def _slot(port: Port) -> tuple[int, str]:
    return port.host_port, port.protocol or "TCP"


def _overlap(one: str, other: str) -> bool:
    return one == other or one in _EVERY_ADDRESS or other in _EVERY_ADDRESS


def _taken(state: NodeState) -> dict[tuple[int, str], list[tuple[str, str]]]:
    """The key and address of each pod that listens, by port and protocol."""
    taken: dict[tuple[int, str], list[tuple[str, str]]] = {}
    for key, pod in state.pods.items():
        for port in pod.needs.host_ports:
            taken.setdefault(_slot(port), []).append((key, port.host_ip))
    return taken
