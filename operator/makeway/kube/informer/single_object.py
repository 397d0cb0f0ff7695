"""One named object that the planner has no use for, followed and written on its own."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from makeway.kube.client.http import ApiClient, StatusError
from makeway.kube.informer.reflector import Reflector
from makeway.kube.informer.store import Store
from makeway.kube.waiting import Signal
from makeway.model.cluster import Cluster
from makeway.model.kinds import Kind
from makeway.model.meta import Object, Stored, key_of

M = TypeVar("M", bound=Object)


class WatchedObject(Generic[M]):
    """`resource` is spelled `plural.group`, of version v1. The shape's name is the kind's."""

    def __init__(
        self, client: ApiClient, shape: type[M], resource: str, name: str, namespace: str = ""
    ) -> None:
        plural, _, group = resource.partition(".")
        self._kind = Kind(
            stored=shape,
            manifest=shape,
            slim=lambda manifest: manifest,
            name=shape.__name__,
            group=group,
            versions=("v1",),
            plural=plural,
            namespaced=bool(namespace),
            optional=False,
        )
        self._client = client
        self._shape = shape
        self._name = name
        self._namespace = namespace
        self._cluster = Cluster()
        self._store = Store(self._kind, self._cluster, self._announce)
        self.reflector = Reflector(client, self._store, namespace=namespace, name=name)
        self.changed = Signal()
        self.on_change: Callable[[], None] = lambda: None

    @property
    def current(self) -> M | None:
        return self._cluster.get(self._shape, key_of(self._namespace, self._name))

    async def synced(self) -> None:
        await self.reflector.progress.until(lambda: self.reflector.synced)

    async def reload(self) -> None:
        known = self.current
        try:
            self._take(await self._client.request("GET", self._path()))
        except StatusError as error:
            if error.status != 404:
                raise
            if known:
                self._store.gone(known)

    async def write(self, body: dict[str, Any], *, through: ApiClient | None = None) -> M:
        """Create it, or merge into the current one.

        Raises StatusError 409 or 404 if `current` was out of date, having brought it up to date.
        """
        client, known = through or self._client, self.current
        metadata = {**body.get("metadata", {}), "name": self._name}
        try:
            if known:
                metadata["resourceVersion"] = known.resource_version
                answer = await client.request(
                    "PATCH",
                    self._path(),
                    body={**body, "metadata": metadata},
                    content_type="application/merge-patch+json",
                )
            else:
                kind = {"apiVersion": client.api_version(self._kind), "kind": self._kind.name}
                path = client.path(self._kind, self._namespace)
                answer = await client.request(
                    "POST", path, body={**kind, **body, "metadata": metadata}
                )
        except StatusError as error:
            if error.status in (404, 409):
                await self.reload()
            raise
        return self._take(answer)

    async def delete(self, *, through: ApiClient | None = None) -> None:
        if known := self.current:
            options = {"preconditions": {"uid": known.uid}}
            try:
                await (through or self._client).request("DELETE", self._path(), body=options)
            except StatusError as error:
                if error.status not in (404, 409):
                    raise
            self._store.gone(known)

    def _take(self, answer: bytes) -> M:
        obj = self._client.decode(answer, self._shape)
        self._store.answered(obj)
        return obj

    def _announce(self, _old: Stored | None, _new: Stored | None) -> None:
        self.on_change()
        self.changed.notify()

    def _path(self) -> str:
        return self._client.path(self._kind, self._namespace, self._name)
