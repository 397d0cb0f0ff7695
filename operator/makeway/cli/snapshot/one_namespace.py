"""The view of a user who may read one namespace, and not the cluster."""

import time
from contextlib import suppress

from msgspec.structs import replace

from makeway.cli.snapshot.capture import Capture, View, resource_name, view_of
from makeway.cli.snapshot.events import refusals_in, removals_in
from makeway.cli.snapshot.live import list_events, list_kind, require_list, together
from makeway.kube.client.http import ApiClient, StatusError
from makeway.kube.client.retry import retry_while_overloaded
from makeway.model.core import PauseSwitch
from makeway.model.errors import MakewayError
from makeway.model.kinds import KIND_OF, KINDS, Kind
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption
from makeway.model.settings import Settings
from makeway.model.units import to_datetime


async def may_read_cluster(client: ApiClient) -> bool:
    try:
        await together(require_list(client, KIND_OF[each]) for each in (Pod, Node, Preemption))
    except StatusError:
        return False
    return True


async def view_of_namespace(client: ApiClient, namespace: str) -> View:
    """Nothing outside the namespace is asked for, so no answer can name it."""
    capture = Capture(taken_at=to_datetime(time.time()), settings=Settings(), objects={})

    async def read(kind: Kind) -> None:
        if listed := await retry_while_overloaded(lambda: list_kind(client, kind, namespace)):
            name, (objects, faults) = resource_name(kind), listed
            capture.objects[name] = objects
            capture.unreadable[name] = {key: cause for key, (cause, _) in faults.items()}

    async def read_if_allowed(kind: Kind) -> None:
        with suppress(StatusError):
            await read(kind)

    try:
        await read(KIND_OF[Pod])
        events = await retry_while_overloaded(lambda: list_events(client, namespace=namespace))
    except StatusError as error:
        if error.status != 403:
            raise
        raise MakewayError(f"{error}; name with -n a namespace that you may view") from error
    others = (k for k in KINDS if k.namespaced and k.stored not in (Pod, PauseSwitch))
    await together(map(read_if_allowed, others))
    return replace(
        view_of(capture),
        default_namespace=namespace,
        absent=frozenset(),
        removals=tuple(removals_in(events)),
        refusals=tuple(refusals_in(events)),
        only_namespace=namespace,
        events=tuple(events),
    )
