"""What the commands read from a cluster: the operator's Lease, and a capture of its objects."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from makeway.cli.output import warn
from makeway.cli.snapshot.capture import Capture, resource_name
from makeway.cli.snapshot.events import REMOVAL_REASONS, CoreEvent, refusals_in, removals_in
from makeway.kube.actions.events import WRITE_REFUSED
from makeway.kube.client.http import ApiClient, StatusError
from makeway.kube.client.login import Connection
from makeway.kube.client.retry import retry_while_overloaded
from makeway.kube.concurrency import gather_bounded
from makeway.kube.leader_election import Lease
from makeway.model import keys
from makeway.model.core import PauseSwitch
from makeway.model.decoding import decoder
from makeway.model.errors import MakewayError
from makeway.model.kinds import KINDS, Kind
from makeway.model.meta import Shape, epoch, key_of
from makeway.model.settings import Settings
from makeway.model.units import to_datetime
from makeway.model.unreadable import Scope, scope_of
from makeway.model.versions import ServerVersion

T = TypeVar("T")

WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


@dataclass(frozen=True)
class Operator:
    """What its Lease says."""

    settings: Settings
    has_lease: bool = False
    leader: str = ""
    """The holder, if it has renewed the Lease in time."""


class _Name(Shape, frozen=True):
    namespace: str = ""
    name: str = ""


class _Identity(Shape, frozen=True):
    metadata: _Name


def with_client(connection: Connection, work: Callable[[ApiClient], Awaitable[T]]) -> T:
    async def run() -> T:
        async with ApiClient(connection) as client:
            return await work(client)

    return asyncio.run(run())


async def find(client: ApiClient, path: str, shape: type[T]) -> T | None:
    try:
        return client.decode(
            await retry_while_overloaded(lambda: client.request("GET", path)), shape
        )
    except StatusError as error:
        if error.status != 404:
            raise
        return None


def webhook_path(kind: str) -> str:
    return f"/apis/admissionregistration.k8s.io/v1/{kind.lower()}s/{keys.WEBHOOK_CONFIGURATION}"


async def read_operator(client: ApiClient, namespace: str) -> Operator:
    path = f"/apis/coordination.k8s.io/v1/namespaces/{quote(namespace, safe='')}/leases"
    defaults = Settings(namespace=namespace)
    try:
        lease = await find(client, f"{path}/{keys.LEASE}", Lease)
    except StatusError as error:
        if error.status != 403:
            raise
        warn(f"the operator's state and flags are unknown: {error}")
        return Operator(defaults)
    if lease is None:
        return Operator(defaults)
    try:
        published = lease.metadata.annotations.get(keys.SETTINGS, "{}")
        settings = msgspec.json.decode(published, type=Settings)
    except msgspec.DecodeError as error:
        warn(f"assuming the operator's default flags: {keys.SETTINGS} on its Lease: {error}")
        settings = defaults
    return Operator(msgspec.structs.replace(settings, namespace=namespace), True, leader_of(lease))


def leader_of(lease: Lease) -> str:
    expires = (epoch(lease.spec.renew_time) or 0) + lease.spec.lease_duration_seconds
    return (lease.spec.holder_identity or "") if time.time() < expires else ""


async def take_capture(
    client: ApiClient, operator: Operator, kinds: Iterable[Kind] = KINDS, *, events: bool = True
) -> Capture:
    """An API that the cluster does not serve, makeway's own included, is left out."""
    namespace = operator.settings.namespace
    objects: dict[str, list[msgspec.Raw]] = {}
    unreadable: dict[str, dict[str, str]] = {}
    scopes: dict[str, dict[str, Scope]] = {}

    async def read(kind: Kind) -> None:
        within = namespace if kind.stored is PauseSwitch else ""
        try:
            listed = await retry_while_overloaded(lambda: list_kind(client, kind, within))
        except StatusError as error:
            if not (kind.dispensable and error.status in (403, 500)):
                raise
            warn(f"{resource_name(kind)} cannot be read, so the answer is a cautious one: {error}")
            return
        if listed:
            name = resource_name(kind)
            objects[name], faults = listed
            for key, (cause, scope) in faults.items():
                unreadable.setdefault(name, {})[key] = cause
                if scope:
                    scopes.setdefault(name, {})[key] = scope

    # A Preemption is written before its victims are touched. Read last, it accounts for them all.
    for records in (False, True):
        await together(read(kind) for kind in kinds if (kind.plural == "preemptions") == records)
    found = await _read_events(client, *REMOVAL_REASONS, WRITE_REFUSED) if events else []
    return Capture(
        taken_at=to_datetime(time.time()),
        settings=operator.settings,
        leader=operator.leader,
        default_namespace=client.connection.namespace,
        objects=dict(sorted(objects.items())),
        unreadable=unreadable,
        unreadable_scopes=scopes,
        server_version=await _server_version(client),
        removals=tuple(removals_in(found)),
        refusals=tuple(refusals_in(found)),
    )


def capture_cluster(
    connection: Connection, namespace: str, kinds: Sequence[Kind] = KINDS, *, events: bool = True
) -> Capture:
    """`namespace` is makeway's."""

    async def work(client: ApiClient) -> Capture:
        await require_list(client, kinds[0])  # or else a row of warnings would hide the cause
        return await take_capture(
            client, await read_operator(client, namespace), kinds, events=events
        )

    try:
        return with_client(connection, work)
    except StatusError as error:
        if error.status != 403:
            raise
        raise MakewayError(
            f"{error}; the ClusterRole makeway-viewer grants what is needed"
        ) from error


async def require_list(client: ApiClient, kind: Kind) -> None:
    """Raises the 403 for a list of all namespaces. The list itself reports any other fault."""
    try:
        await client.request("GET", client.path(kind), params={"limit": "1"})
    except StatusError as error:
        if error.status == 403:
            raise


async def _server_version(client: ApiClient) -> ServerVersion:
    try:
        return await retry_while_overloaded(client.server_version)
    except StatusError as error:
        warn(f"the server's version is unknown, so the newest kubelet's is assumed: {error}")
        return ServerVersion()


async def together(calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """A few at a time: each takes a connection, and a busy API server is slow to accept them."""
    return await gather_bounded(calls, at_once=8)


async def list_kind(
    client: ApiClient, kind: Kind, namespace: str
) -> tuple[list[msgspec.Raw], dict[str, tuple[str, Scope | None]]] | None:
    """The objects, cut down to what `kind.manifest` keeps, and those that cannot be."""
    if (kind.optional or kind.group == keys.GROUP) and not await client.discover(kind):
        return None
    path, params = client.path(kind, namespace), {}
    if kind.stored is PauseSwitch:
        params = {"fieldSelector": f"metadata.name={keys.PAUSE_CONFIG_MAP}"}
    decode, kept, faults = decoder(kind.manifest), [], {}
    async for page in client.pages(path, params):
        for item in page.items or ():
            try:
                kept.append(msgspec.Raw(msgspec.json.encode(decode(item))))
            except msgspec.DecodeError as error:
                meta = client.decode(bytes(item), _Identity).metadata
                faults[key_of(meta.namespace, meta.name)] = str(error), scope_of(kind.name, item)
    return kept, faults


async def list_events(
    client: ApiClient, reason: str = "", *, namespace: str = ""
) -> list[CoreEvent]:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    params = {"fieldSelector": f"reason={reason}"} if reason else {}
    pages = client.pages(f"/api/v1{scope}/events", params)
    return [client.decode(bytes(i), CoreEvent) async for page in pages for i in page.items or ()]


async def _read_events(client: ApiClient, *reasons: str) -> list[CoreEvent]:
    """Those of every namespace. None, with a warning, if they may not be read."""
    try:
        found = await together(
            retry_while_overloaded(partial(list_events, client, each)) for each in reasons
        )
    except StatusError as error:
        warn(f"evictions and refusals that only an Event records are left out: {error}")
        return []
    return [event for events in found for event in events]
