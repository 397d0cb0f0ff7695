"""The checks of `makeway doctor` that ask the API server: the operator's rights and webhooks."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import quote

from cryptography import x509

from makeway.cli.doctor.finding import Finding, Install, failure, passed, warning
from makeway.cli.output import some
from makeway.cli.snapshot.capture import View
from makeway.cli.snapshot.live import WEBHOOK_KINDS, find, webhook_path
from makeway.controllers.webhooks import guard, mutation
from makeway.kube.client.http import ApiClient, StatusError
from makeway.kube.client.preflight import AccessReview, Permission, reinstall
from makeway.kube.client.retry import retry_while_overloaded
from makeway.kube.concurrency import gather_bounded
from makeway.model import keys
from makeway.model.core import PauseSwitch
from makeway.model.kinds import KINDS
from makeway.model.meta import Object, Shape

_ADMISSION = "admissionregistration.k8s.io"
_GRANT = reinstall("manifests/10-rbac.yaml")
"""That file alone: applying all of manifests/ would put the default image back."""
_SEE_THE_LOG = "see the operator's pods and their log"
_START_OR_CLEAN = "start the operator, which mends it, or run `makeway cleanup`"


class _Service(Shape, frozen=True):
    namespace: str
    name: str


class _ClientConfig(Shape, frozen=True):
    service: _Service | None = None
    ca_bundle: bytes = b""


class _Webhook(Shape, frozen=True):
    client_config: _ClientConfig = _ClientConfig()
    failure_policy: str = "Fail"


class _Configuration(Shape, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()


class _Readiness(Shape, frozen=True):
    ready: bool = True


class _Endpoint(Shape, frozen=True):
    conditions: _Readiness = _Readiness()


class _Slice(Shape, frozen=True):
    endpoints: tuple[_Endpoint, ...] | None = None


class _Slices(Shape, frozen=True):
    items: tuple[_Slice, ...] | None = None


def needed_rights(namespace: str) -> Iterator[Permission]:
    """What the operator cannot do its work without."""
    for kind in KINDS:
        resource = f"{kind.plural}.{kind.group}".rstrip(".")
        only = (keys.PAUSE_CONFIG_MAP, namespace) if kind.stored is PauseSwitch else ()
        yield from (Permission(verb, resource, *only) for verb in ("list", "watch"))
        if kind.group == keys.GROUP:
            yield Permission("patch", f"{resource}/status")
    for verbs, resources in (
        ("get patch", "nodes pods"),
        ("patch", "pods/status poddisruptionbudgets.policy/status workloads.kueue.x-k8s.io/status"),
        ("get", "poddisruptionbudgets.policy workloads.kueue.x-k8s.io workloads.makeway.dev"),
        ("create", "pods/eviction"),
        ("delete", "pods"),
        ("create patch", "events"),
        ("get create patch delete", "preemptions.makeway.dev"),
        ("create delete", "podtemplates provisioningrequests.autoscaling.x-k8s.io"),
    ):
        yield from (Permission(verb, each) for verb in verbs.split() for each in resources.split())
    for resource, name, within in (
        ("leases.coordination.k8s.io", keys.LEASE, namespace),
        ("secrets", keys.CERTIFICATE_SECRET, namespace),
        *((f"{k.lower()}s.{_ADMISSION}", keys.WEBHOOK_CONFIGURATION, "") for k in WEBHOOK_KINDS),
    ):
        yield Permission("create", resource, "", within)
        for verb in ("get", "list", "watch", "patch", *(() if within else ("delete",))):
            yield Permission(verb, resource, name, within)


async def check_rbac(install: Install) -> list[Finding]:
    client, account = install.client, install.service_account
    namespace = install.view.settings.namespace
    who = f"ServiceAccount {namespace}/{account}"
    path = (
        f"/api/v1/namespaces/{quote(namespace, safe='')}/serviceaccounts/{quote(account, safe='')}"
    )
    rights = list(needed_rights(namespace))
    try:
        if await find(client, path, Object) is None:
            return [warning("rbac", f"{who} does not exist", _GRANT)]
        ask = partial(_allowed, client, namespace, account)
        # One ahead of the rest, which would all be refused alike.
        verdicts = [await ask(rights[0]), *await gather_bounded(map(ask, rights[1:]), at_once=8)]
    except StatusError as error:
        return [warning("rbac", f"not checked: {error}")]
    if denied := {
        f"{r.verb} {r.resource}" for r, ok in zip(rights, verdicts, strict=True) if not ok
    }:
        return [failure("rbac", f"{who} may not {some(denied)}", _GRANT)]
    return [passed("rbac", f"{who} has the {len(rights)} rights that the operator needs")]


async def _allowed(client: ApiClient, namespace: str, account: str, right: Permission) -> bool:
    resource, _, subresource = right.resource.partition("/")
    plural, _, group = resource.partition(".")
    accounts = "system:serviceaccounts"
    spec = {
        "user": f"system:serviceaccount:{namespace}:{account}",
        "groups": [accounts, f"{accounts}:{namespace}", "system:authenticated"],
        "resourceAttributes": {
            **right._asdict(),
            "group": group,
            "resource": plural,
            "subresource": subresource,
        },
    }
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    answer = await retry_while_overloaded(lambda: client.request("POST", path, body={"spec": spec}))
    return client.decode(answer, AccessReview).status.allowed


async def check_webhooks(install: Install) -> list[Finding]:
    client, view = install.client, install.view
    needs = (
        (mutation.wanted(view.cluster), "a PlacementPolicy or Workload"),
        (guard.wanted(view.cluster), "a rule with `guard: true`"),
    )
    findings = []
    for kind, (needed, user) in zip(WEBHOOK_KINDS, needs, strict=True):
        try:
            findings.append(await _check_webhook(client, view, kind, needed, user))
        except StatusError as error:
            findings.append(warning("webhooks", f"{kind} not checked: {error}"))
    return findings


async def _check_webhook(
    client: ApiClient, view: View, kind: str, needed: bool, user: str
) -> Finding:
    configuration = await find(client, webhook_path(kind), _Configuration)
    if configuration is None or not configuration.webhooks:
        if not needed or view.settings.dry_run:
            return passed("webhooks", f"no {kind} is needed")
        # A Workload can do without, if its pod template has the gate.
        optional = kind == WEBHOOK_KINDS[0] and not mutation.wanted_for_all_pods(view.cluster)
        return (warning if optional else failure)(
            "webhooks",
            f"there is no {kind}, which {user} needs",
            "run the operator with --webhook-address",
        )
    for webhook in configuration.webhooks:
        if fault := await _fault(client, view, webhook):
            remedy = _SEE_THE_LOG if view.leader else _START_OR_CLEAN
            return failure("webhooks", f"{kind}: {fault}", remedy)
    if not view.leader:
        return warning("webhooks", f"{kind} is registered, with no operator", "makeway cleanup")
    if not needed:
        return warning("webhooks", f"{kind} is registered, though nothing needs it")
    return passed("webhooks", f"{kind} is registered, for {user}")


async def _fault(client: ApiClient, view: View, webhook: _Webhook) -> str:
    if webhook.failure_policy != "Ignore":
        return "its failurePolicy is not Ignore, so pods depend on the operator being up"
    try:
        authorities = x509.load_pem_x509_certificates(webhook.client_config.ca_bundle)
    except ValueError:
        return "its caBundle holds no certificate"
    if all(authority.not_valid_after_utc.timestamp() < view.now for authority in authorities):
        return "its caBundle has expired"
    if service := webhook.client_config.service:
        path = f"/apis/discovery.k8s.io/v1/namespaces/{service.namespace}/endpointslices"
        params = {"labelSelector": f"kubernetes.io/service-name={service.name}"}
        answer = await retry_while_overloaded(lambda: client.request("GET", path, params=params))
        slices = client.decode(answer, _Slices).items
        if not any(e.conditions.ready for found in slices or () for e in found.endpoints or ()):
            return f"Service {service.namespace}/{service.name} has no ready endpoint"
    return ""
