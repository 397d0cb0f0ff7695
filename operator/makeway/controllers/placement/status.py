"""Keeps the status of each PlacementPolicy."""

from makeway.controllers.policy_status import write_policy_status
from makeway.controllers.runtime import Controller
from makeway.model.meta import Stored, find_condition
from makeway.model.node import Node
from makeway.model.policies.placement import PlacementPolicy
from makeway.planning.placement.default_spread import missing_topology_keys, partial_topology_keys

_NODES_SETTLE = 1.0


class PlacementPolicyController(Controller):
    name = "placement-policy"
    workers = 1
    watches = (PlacementPolicy, Node)

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        if isinstance(new, PlacementPolicy):
            self.enqueue(new.key)
        elif _label_keys(old) != _label_keys(new):
            for name in self.runtime.cluster.all(PlacementPolicy):
                self.enqueue(name, delay=_NODES_SETTLE)

    def look_at(self, kind: type[Stored], key: str) -> None:
        if kind is PlacementPolicy:
            self.enqueue(key)

    def resync(self) -> None:
        for name in self.runtime.cluster.all(PlacementPolicy):
            self.enqueue(name)

    async def reconcile(self, key: str) -> float | None:
        runtime = self.runtime
        policy = runtime.cluster.get(PlacementPolicy, key)
        if policy is None:
            return None
        missing = missing_topology_keys(runtime.cluster, policy)
        warning = f"no node has the label {', '.join(missing)}" if missing else ""
        reason = "UnknownTopologyKey" if missing else "AllFound"
        message = warning or _found_message(partial_topology_keys(runtime.cluster, policy))
        ready, found = self._readiness(policy), (not missing, reason, message)
        written = await write_policy_status(
            runtime, policy, policy.status, Ready=ready, TopologyKeysFound=found
        )
        if written and missing:
            runtime.events.emit(policy, reason, warning, warning=True)
        return None

    def _readiness(self, policy: PlacementPolicy) -> tuple[bool, str, str]:
        if self.runtime.settings.dry_run or policy.spec.mode == "DryRun":
            return True, "DryRun", "an Event on each new pod says what would have been done"
        if not self.runtime.serves_webhooks:
            return False, "NoWebhook", "makeway runs without --webhook-address, so no pod is placed"
        registered = self.runtime.sees_new_pods
        if registered is None:  # A change of leader must not make the condition flap.
            ready = find_condition(policy.status.conditions, "Ready")
            registered = ready is not None and ready.reason == "Enforced"
        if not registered:
            return False, "WebhookPending", "the webhook is not registered yet, so no pod is placed"
        return True, "Enforced", "new pods that match are placed"


def _found_message(partial_keys: list[str]) -> str:
    if not partial_keys:
        return "each topology key is a label of some node"
    return (
        f"some nodes lack the label {', '.join(partial_keys)}, so a pod gets that ScheduleAnyway "
        "constraint only if nearly all the nodes that it may use have the label"
    )


def _label_keys(obj: Stored | None) -> object:
    return obj.labels.keys() if isinstance(obj, Node) else None
