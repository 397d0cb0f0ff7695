"""Typed reads and writes. Each answer goes into the cache, so a writer reads its own writes."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, TypeVar, cast

import msgspec

from makeway.kube import metrics
from makeway.kube.client.http import ApiClient, StatusError, Unreachable
from makeway.kube.concurrency import retry_on_conflict
from makeway.kube.informer.cache import Cache
from makeway.model.decoding import decoder
from makeway.model.errors import MakewayError
from makeway.model.kinds import KIND_OF
from makeway.model.meta import Shape, Stored

S = TypeVar("S", bound=Stored)
Style = Literal["merge", "strategic", "json"]

_CONTENT_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}
_CUSTOM_GROUPS = ("makeway.dev", "kueue.x-k8s.io")
_UNANSWERED_KEPT = 10_000
NO_ANSWER = "NoAnswer"
"""The reason of the StatusError that stands for a write with no answer, twice in a row."""


class _Lifetime(Shape, frozen=True):
    deletion_timestamp: str | None = None


class _Deleted(Shape, frozen=True):
    metadata: _Lifetime = _Lifetime()


class Api:
    def __init__(
        self,
        client: ApiClient,
        cache: Cache | None = None,
        *,
        on_refusal: Callable[[Stored, StatusError], None] = lambda *_: None,
    ) -> None:
        """`on_refusal` hears of each write to an existing object that the server refuses."""
        self.client = client
        self._on_refusal = on_refusal
        self._cache = cache
        self._unanswered: set[Hashable] = set()

    def path(self, kind: type[Stored], key: str = "", subresource: str = "") -> str:
        namespace, _, name = key.rpartition("/")
        return self.client.path(KIND_OF[kind], namespace, name, subresource)

    def api_version(self, kind: type[Stored]) -> str:
        """Such as `kueue.x-k8s.io/v1beta2`: the version that this cluster is read in."""
        return self.client.api_version(KIND_OF[kind])

    async def get(self, kind: type[S], key: str) -> S | None:
        """A live read."""
        known = self._cache.cluster.get(kind, key) if self._cache else None
        try:
            return self.take(kind, await self.client.request("GET", self.path(kind, key)))
        except StatusError as error:
            if error.status != 404:
                raise
        self._forget(known)
        return None

    async def create(self, kind: type[S], body: dict[str, Any]) -> S:
        body = {"apiVersion": self.api_version(kind), "kind": KIND_OF[kind].name, **body}
        path = self.client.path(KIND_OF[kind], body["metadata"].get("namespace", ""))
        write = path, body["metadata"].get("name")
        with self._noting_refusals(kind), self._noting_silence(write):
            return self.take(kind, await self.client.request("POST", path, body=body))

    async def send(
        self,
        method: str,
        obj: Stored,
        body: object,
        *,
        subresource: str = "",
        content_type: str = "application/json",
        dry_run: bool = False,
    ) -> bytes:
        """One write to an existing object, with its answer left undecoded."""
        path = self.path(type(obj), obj.key, subresource)
        params = {"dryRun": "All"} if dry_run else None
        with self._noting_refusals(type(obj), subresource, obj):
            try:
                with self._noting_silence((path, dry_run)):
                    return await self.client.request(
                        method, path, body=body, params=params, content_type=content_type
                    )
            except StatusError as error:
                # A wrong UID comes back as "invalid". After a conflict, the read saves the next
                # try from running into the same one before the watch has caught up.
                if method == "PATCH" and error.status in (409, 422):
                    await self._reread(obj)
                raise

    async def patch(
        self,
        obj: S,
        body: dict[str, Any] | list[Any],
        *,
        subresource: str = "",
        style: Style = "merge",
        locked: bool = False,
        dry_run: bool = False,
    ) -> S:
        """Patch this very object: StatusError 404 if it is gone, though a namesake may exist.

        With `locked`, StatusError 409 if it has changed since `obj` was read.
        """
        if subresource and KIND_OF[type(obj)].group in _CUSTOM_GROUPS and not locked:
            # A custom resource's status ignores the UID in a patch, but not the resource version.
            write = partial(
                self.patch, body=body, subresource=subresource, style=style, locked=True
            )
            await retry_on_conflict(obj, write, partial(self._reread, obj))
            return await self._reread(obj)
        body_sent = _conditional(body, obj.uid, obj.resource_version if locked else "")
        answer = await self.send(
            "PATCH",
            obj,
            body_sent,
            subresource=subresource,
            content_type=_CONTENT_TYPES[style],
            dry_run=dry_run,
        )
        return obj if dry_run else self.take(type(obj), answer)

    async def replace_status(self, obj: S, status: object, subresource: str = "status") -> S:
        """Raises StatusError 409 if the object has changed since it was read."""
        patch = [{"op": "add", "path": "/status", "value": status}]
        return await self.patch(obj, patch, subresource=subresource, style="json", locked=True)

    async def delete(self, obj: Stored) -> None:
        """Delete this very object, with its own grace period. It is no error if it is gone."""
        options = {"preconditions": {"uid": obj.uid}}
        try:
            answer = await self.send("DELETE", obj, options)
        except StatusError as error:
            if error.status != 404 and not (error.status == 409 and "UID" in error.message):
                raise
        else:
            if self.client.decode(answer, _Deleted).metadata.deletion_timestamp:
                self.take(KIND_OF[type(obj)].stored, answer)
                return
        self._forget(obj)

    def take(self, kind: type[S], answer: bytes) -> S:
        """Decode the answer to a request, and write it through to the cache."""
        described = KIND_OF[kind]
        try:
            obj = described.slim(decoder(described.manifest)(answer))
        except (msgspec.DecodeError, ValueError) as error:
            raise MakewayError(f"cannot read a {described.name}: {error}") from error
        if self._cache:
            self._cache.write_through(obj)
        return cast(S, obj)

    @contextmanager
    def _noting_refusals(
        self, kind: type[Stored], subresource: str = "", obj: Stored | None = None
    ) -> Iterator[None]:
        try:
            yield
        except StatusError as error:
            if error.refused or "failed calling webhook" in error.message:
                metrics.REFUSED_WRITES.labels(
                    f"{KIND_OF[kind].plural}/{subresource}".rstrip("/")
                ).inc()
                if obj:
                    self._on_refusal(obj, error)
            elif obj and error.reason == NO_ANSWER:
                self._on_refusal(obj, error)
            raise

    @contextmanager
    def _noting_silence(self, write: Hashable) -> Iterator[None]:
        """One lost answer says nothing. The next is the 504 that a gateway would have sent.

        So callers show it, back off and go around it, and still know that it may have landed.
        """
        again = write in self._unanswered
        self._unanswered.discard(write)
        try:
            yield
        except Unreachable as error:
            if len(self._unanswered) >= _UNANSWERED_KEPT:
                self._unanswered.clear()
            self._unanswered.add(write)
            if again:
                raise StatusError(504, f"no answer came: {error}", reason=NO_ANSWER) from error
            raise

    async def _reread(self, obj: S) -> S:
        live = await self.get(type(obj), obj.key)
        if live is None or live.uid != obj.uid:
            raise StatusError(
                404, f"{KIND_OF[type(obj)].name} {obj.key} is gone", reason="NotFound"
            )
        return live

    def _forget(self, obj: Stored | None) -> None:
        if obj and self._cache:
            self._cache.forget(obj)


def _conditional(body: dict[str, Any] | list[Any], uid: str, version: str) -> object:
    if isinstance(body, list):
        lock = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}]
        return [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            *body,
            *lock[: bool(version)],
        ]
    metadata = {**body.get("metadata", {}), "uid": uid}
    if version:
        metadata["resourceVersion"] = version
    return {**body, "metadata": metadata}
