"""Registers each of the two webhooks while something needs it, and removes it afterwards."""

import base64
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import structlog

from makeway.controllers.placement.status import PlacementPolicyController
from makeway.controllers.runtime import Controller, Runtime
from makeway.controllers.webhooks import guard, mutation
from makeway.kube.client.http import ApiClient
from makeway.kube.informer.single_object import WatchedObject
from makeway.kube.tls.certificates import Certificates
from makeway.model import keys
from makeway.model.backoff import backoff_after
from makeway.model.kueue import ResourceFlavor
from makeway.model.meta import Object, Stored
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.workloads import Workload
from makeway.planning.kueue.rivals import gate_wanted

log = structlog.get_logger()

GUARD, MUTATE = "guard", "mutate"
PREEMPTED = "PreemptionByScheduler"

_IS_PREEMPTION = (
    "request.operation == 'DELETE' || has(object.status.conditions) && "
    "object.status.conditions.exists(c, c.type == 'DisruptionTarget' && "
    f"c.status == 'True' && has(c.reason) && c.reason == '{PREEMPTED}')"
)

_PROMPT_CORRECTIONS = 3
_LONGEST_PAUSE = 300

Json = dict[str, Any]


class ValidatingWebhookConfiguration(Object, frozen=True):
    webhooks: list[Json] = []


class MutatingWebhookConfiguration(Object, frozen=True):
    webhooks: list[Json] = []


@dataclass(frozen=True)
class Endpoint:
    """Where the API server finds the webhooks: at `url`, or else behind the Service."""

    namespace: str
    url: str | None
    scheduler_users: Sequence[str]

    def hosts(self) -> set[str]:
        service = f"{keys.WEBHOOK_SERVICE}.{self.namespace}.svc"
        return {service, urlsplit(self.url or "").hostname or service}

    def guard_webhook(self, bundle: bytes) -> Json:
        is_scheduler = f"request.userInfo.username in {json.dumps(list(self.scheduler_users))}"
        return {
            **self._webhook(GUARD, bundle),
            "rules": [_rule("DELETE", "pods"), _rule("UPDATE", "pods/status")],
            "matchConditions": [
                {"name": "from-the-scheduler", "expression": is_scheduler},
                {"name": "a-preemption", "expression": _IS_PREEMPTION},
            ],
            "sideEffects": "NoneOnDryRun",
        }

    def mutating_webhook(self, bundle: bytes, *, all_pods: bool) -> Json:
        members = {"matchExpressions": [{"key": keys.WORKLOAD_LABEL, "operator": "Exists"}]}
        return {
            **self._webhook(MUTATE, bundle),
            "rules": [_rule("CREATE", "pods")],
            "objectSelector": {} if all_pods else members,
            "reinvocationPolicy": "IfNeeded",
            "sideEffects": "None",
        }

    def _webhook(self, name: str, bundle: bytes) -> Json:
        """Defaults are spelled out, so that what the API server stores compares equal."""
        target: Json
        if self.url:
            target = {"url": f"{self.url.rstrip('/')}/{name}"}
        else:
            service = {"namespace": self.namespace, "name": keys.WEBHOOK_SERVICE}
            target = {"service": {**service, "port": 443, "path": f"/{name}"}}
        skipped = sorted({"kube-system", self.namespace})
        return {
            "name": f"{name}.{keys.GROUP}",
            "admissionReviewVersions": ["v1"],
            "clientConfig": {**target, "caBundle": base64.b64encode(bundle).decode()},
            "failurePolicy": "Ignore",
            "timeoutSeconds": 3,
            "matchPolicy": "Equivalent",
            "objectSelector": {},
            "namespaceSelector": {
                "matchExpressions": [
                    {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": skipped}
                ]
            },
        }


def _rule(operation: str, resource: str) -> Json:
    return {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": [operation],
        "resources": [resource],
        "scope": "Namespaced",
    }


def _with_added_terms(wanted: Json, stored: Json) -> Json:
    """Managed clusters, such as AKS, keep webhooks out of their own namespaces. That stands."""
    selector = stored.get("namespaceSelector") or {}
    (own,) = wanted["namespaceSelector"]["matchExpressions"]
    terms = selector.get("matchExpressions") or []
    covered = any(
        (term["key"], term["operator"]) == (own["key"], own["operator"])
        and set(own["values"]) <= set(term.get("values") or ())
        for term in terms
    )
    terms = terms if covered else [own, *terms]
    return {**wanted, "namespaceSelector": {**selector, "matchExpressions": terms}}


@dataclass(frozen=True)
class _Written:
    wanted: Json
    stored: list[Json]
    """An API server may add to what it is sent; writing again would only repeat that."""
    at: float
    corrections: int
    """How often in a row the same has had to be written again."""


def watch_configurations(client: ApiClient) -> dict[str, WatchedObject[Any]]:
    shapes = {GUARD: ValidatingWebhookConfiguration, MUTATE: MutatingWebhookConfiguration}
    return {
        hook: WatchedObject(
            client,
            shape,
            f"{shape.__name__.lower()}s.admissionregistration.k8s.io",
            keys.WEBHOOK_CONFIGURATION,
        )
        for hook, shape in shapes.items()
    }


class WebhookRegistrar(Controller):
    name = "webhooks"
    watches = (PreemptionPolicy, PlacementPolicy, Workload, ResourceFlavor)

    def __init__(
        self,
        runtime: Runtime,
        endpoint: Endpoint,
        certificates: Certificates,
        configurations: dict[str, WatchedObject[Any]],
    ) -> None:
        super().__init__(runtime)
        self._endpoint = endpoint
        self._certificates = certificates
        self._configurations = configurations
        self._written: dict[str, _Written] = {}
        certificates.on_bundle = self.resync
        for watched in configurations.values():
            watched.on_change = self.resync

    def changed(self, old: Stored | None, new: Stored | None) -> None:
        self.enqueue(MUTATE)
        if isinstance(new or old, PreemptionPolicy):
            self.enqueue(GUARD)

    def resync(self) -> None:
        for hook in self._configurations:
            self.enqueue(hook)

    async def reconcile(self, key: str) -> float | None:
        watched, client = self._configurations[key], self.runtime.api.client
        if not (watched.reflector.synced and self._certificates.ready):
            return 0.1
        wanted, current = self._wanted(key), watched.current
        all_pods = wanted is not None and not wanted["objectSelector"]
        if key == MUTATE and not (all_pods and current):
            self._announce(sees_new_pods=False)
        pause = None
        if wanted is None:
            self._written.pop(key, None)
            if current:
                await watched.delete(through=client)
                log.info("removed a webhook that nothing needs")
        else:
            pause = await self._register(key, wanted)
        if key == MUTATE:
            self._announce(sees_new_pods=all_pods and watched.current is not None)
        return pause

    async def _register(self, hook: str, wanted: Json) -> float | None:
        """Returns the seconds to wait, if someone keeps undoing the write."""
        watched, now = self._configurations[hook], self.runtime.clock.monotonic()
        stored = watched.current.webhooks if watched.current else []
        webhook = _with_added_terms(wanted, stored[0]) if stored else wanted
        last = self._written.get(hook)
        last = last if last and last.wanted == wanted else None
        if stored == [webhook] or (last and last.stored == stored):
            return None
        corrections = last.corrections + 1 if last and now < last.at + 2 * _LONGEST_PAUSE else 0
        if last and (excess := corrections - _PROMPT_CORRECTIONS) > 0:
            if (left := last.at + backoff_after(excess, 5, _LONGEST_PAUSE) - now) > 0:
                return math.ceil(left)
            log.warning("another controller keeps changing the webhook's configuration")
        metadata = {"labels": {"app.kubernetes.io/name": "makeway"}}
        body = {"metadata": metadata, "webhooks": [webhook]}
        answer = await watched.write(body, through=self.runtime.api.client)
        self._written[hook] = _Written(wanted, answer.webhooks, now, corrections)
        log.info("registered a webhook")
        return None

    def _announce(self, *, sees_new_pods: bool) -> None:
        """Whoever waits for a policy to be Ready must not create pods that the webhook misses."""
        runtime = self.runtime
        if runtime.sees_new_pods != sees_new_pods:
            runtime.sees_new_pods = sees_new_pods
            for name in runtime.cluster.all(PlacementPolicy):
                runtime.queue.add(PlacementPolicyController.name, name)

    def _wanted(self, hook: str) -> Json | None:
        cluster, bundle = self.runtime.cluster, self._certificates.bundle
        if hook == GUARD:
            return self._endpoint.guard_webhook(bundle) if guard.wanted(cluster) else None
        if not (mutation.wanted(cluster) or gate_wanted(cluster)):
            return None
        all_pods = mutation.wanted_for_all_pods(cluster) or gate_wanted(cluster)
        return self._endpoint.mutating_webhook(bundle, all_pods=all_pods)
