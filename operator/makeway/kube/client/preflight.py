"""What must hold before the operator starts, so that each fault gets one clear line."""

import asyncio
from typing import NamedTuple

from makeway.kube.client.http import ApiClient, StatusError, Unreachable
from makeway.kube.client.retry import retry_while_overloaded
from makeway.model import keys
from makeway.model.errors import MakewayError
from makeway.model.kinds import KINDS
from makeway.model.meta import Shape

_FIRST_ANSWER_SECONDS = 10
_NAMED = 4


class Permission(NamedTuple):
    verb: str
    resource: str
    """As kubectl spells it: `plural[.group][/subresource]`."""
    name: str = ""
    namespace: str = ""


class _AccessVerdict(Shape, frozen=True):
    allowed: bool = False


class AccessReview(Shape, frozen=True):
    status: _AccessVerdict = _AccessVerdict()


def reinstall(folder: str) -> str:
    """The remedy for a missing part, whichever way makeway was installed."""
    return f"`helm upgrade` with your values, or `kubectl apply -f {folder}`"


async def check(client: ApiClient, namespace: str, *, dry_run: bool, webhooks: bool) -> None:
    """Raises MakewayError. Creates the namespace if it is missing."""
    try:
        async with asyncio.timeout(_FIRST_ANSWER_SECONDS):
            await _check_definitions(client)
    except TimeoutError:
        server = client.connection.server
        raise Unreachable(f"cannot reach the API server at {server}: no answer in time") from None
    await _check_permissions(client, _needed(namespace, dry_run, webhooks))
    await retry_while_overloaded(lambda: _ensure_namespace(client, namespace))


async def _check_definitions(client: ApiClient) -> None:
    async def missing() -> list[str]:
        own = [kind for kind in KINDS if kind.group == keys.GROUP]
        return [f"{kind.plural}.{kind.group}" for kind in own if not await client.discover(kind)]

    # Discovery lags a `kubectl apply -f crds` that has only just returned.
    for delay in (0, 0.3, 0.7):
        await asyncio.sleep(delay)
        if not (absent := await retry_while_overloaded(missing)):
            return
    raise MakewayError(
        f"makeway's CRDs are not installed (missing: {', '.join(absent)}); run {reinstall('crds')}"
    )


def _needed(namespace: str, dry_run: bool, webhooks: bool) -> list[Permission]:
    """The writes, which would otherwise fail only when it matters. A read fails at its list."""
    needed = [
        Permission("list", "pods"),
        Permission("create", "events"),
        Permission("create", "leases.coordination.k8s.io", namespace=namespace),
        Permission("patch", "leases.coordination.k8s.io", keys.LEASE, namespace),
        Permission("create", "preemptions.makeway.dev"),
        Permission("delete", "preemptions.makeway.dev"),
        *(
            Permission("patch", f"{kind.plural}.{kind.group}/status")
            for kind in KINDS
            if kind.group == keys.GROUP
        ),
    ]
    if not dry_run:
        needed += [Permission("create", "pods/eviction"), Permission("delete", "pods")]
        needed += [Permission("patch", resource) for resource in ("pods", "pods/status", "nodes")]
    if webhooks:
        needed.append(Permission("create", "secrets", namespace=namespace))
        needed.append(Permission("patch", "secrets", keys.CERTIFICATE_SECRET, namespace))
    if webhooks and not dry_run:
        for kind in ("mutating", "validating"):
            resource = f"{kind}webhookconfigurations.admissionregistration.k8s.io"
            needed.append(Permission("create", resource))
            needed.append(Permission("patch", resource, keys.WEBHOOK_CONFIGURATION))
            needed.append(Permission("delete", resource, keys.WEBHOOK_CONFIGURATION))
    return needed


async def _check_permissions(client: ApiClient, needed: list[Permission]) -> None:
    lacking = [f"{each.verb} {each.resource}" for each in needed if not await _may(client, each)]
    if lacking:
        more = f" and {len(lacking) - _NAMED} more" if len(lacking) > _NAMED else ""
        raise MakewayError(
            f"this user lacks permission to {', '.join(lacking[:_NAMED])}{more}; "
            f"run {reinstall('manifests/10-rbac.yaml')}"
        )


async def _may(client: ApiClient, permission: Permission) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    plural, _, group = resource.partition(".")
    attributes = {**permission._asdict(), "resource": plural, "group": group}
    body = {"spec": {"resourceAttributes": {**attributes, "subresource": subresource}}}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    answer = await retry_while_overloaded(lambda: client.request("POST", path, body=body))
    return client.decode(answer, AccessReview).status.allowed


async def _ensure_namespace(client: ApiClient, name: str) -> None:
    try:
        await client.request("GET", f"/api/v1/namespaces/{name}")
        return
    except StatusError as error:
        if error.status != 404:
            raise
    try:
        await client.request("POST", "/api/v1/namespaces", body={"metadata": {"name": name}})
    except StatusError as error:
        if error.status == 403:
            raise MakewayError(
                f"the namespace {name} does not exist, and this user may not create it; "
                "create it, or name another with --namespace"
            ) from error
        if error.status != 409:
            raise
