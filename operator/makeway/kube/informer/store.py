"""Keeps one kind's objects in a cluster view, in the order of their resource versions.

Lists, watch events and the answers to our own requests all arrive here, in any order. Whatever
the order, an object never goes back in time, and a deleted one never returns.
"""

from collections.abc import Callable

import msgspec
import structlog

from makeway.model.cluster import Cluster
from makeway.model.decoding import decoder
from makeway.model.kinds import Kind
from makeway.model.meta import Shape, Stored, key_of
from makeway.model.unreadable import scope_of

log = structlog.get_logger()

Listener = Callable[[Stored | None, Stored | None], None]
"""Called with the old object and the new; None stands for one that does not exist."""


class _ObjectIdentity(Shape, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = "0"


class _Header(Shape, frozen=True):
    metadata: _ObjectIdentity = _ObjectIdentity()


_decode_header = decoder(_Header)


def version_of(obj: Stored) -> int:
    return int(obj.resource_version or 0)


class Store:
    def __init__(self, kind: Kind, cluster: Cluster, listener: Listener) -> None:
        self.kind = kind
        self.position = 0
        """The resource version up to which the lists and the watch have told everything."""
        self.on_readable: Callable[[], None] = lambda: None
        self._cluster = cluster
        self._listener = listener
        self._decode = decoder(kind.manifest)

        self._types = (kind.stored, kind.summary[0]) if kind.summary else (kind.stored,)
        self._deleted: dict[str, Stored] = {}
        """By key, the objects known to be gone, whose deletion the watch has yet to report."""
        self._listed: set[str] = set()
        self._list_version = 0

    def __len__(self) -> int:
        return sum(len(self._cluster.all(each)) for each in self._types)

    def get(self, key: str) -> Stored | None:
        return self._cluster.get(self._types[0], key) or self._cluster.get(self._types[-1], key)

    def begin_list(self, version: int) -> None:
        if version < self.position:  # etcd was restored: nothing we hold can be compared
            self.clear()
        self._listed, self._list_version = set(), version

    def listed(self, raw: msgspec.Raw) -> None:
        self._listed.add(self._take(raw)[0])

    def end_list(self) -> None:
        """Drop what the list lacks, unless we have written it since the list was taken."""
        listed, version, self._listed = self._listed, self._list_version, set()
        for held in map(self._cluster.all, self._types):
            for key in [key for key in held if key not in listed]:
                if version_of(held[key]) <= version:
                    self._remove(key)
        for kind, key in self._cluster.unreadable:
            if kind is self.kind.stored and key not in listed:
                self._mark_readable(key)
        self._deleted = {
            key: obj
            for key, obj in self._deleted.items()
            if key in listed or version_of(obj) > version
        }
        self.position = version

    def clear(self) -> None:
        self._listed, self._list_version = set(), 2**64
        self.end_list()
        self.position = 0

    def watched(self, event_type: str, raw: msgspec.Raw) -> None:
        if event_type in ("ADDED", "MODIFIED"):
            version = self._take(raw)[1]
        else:
            identity = _decode_header(raw).metadata
            version = int(identity.resource_version)
            if event_type == "DELETED":
                key = key_of(identity.namespace, identity.name)
                if key in self._deleted and self._deleted[key].uid == identity.uid:
                    del self._deleted[key]
                self._mark_readable(key)
                held = self.get(key)
                if held and (held.uid == identity.uid or version_of(held) <= version):
                    self._remove(key)
        self.position = max(self.position, version)

    def answered(self, obj: Stored) -> None:
        """Take the answer to a request, unless the watch is past it, and so knows better."""
        if version_of(obj) > self.position:
            self._put(obj, obj.key, version_of(obj))

    def gone(self, obj: Stored) -> None:
        """Take the API server's word that this very object no longer exists."""
        held = self.get(obj.key)
        if held and held.uid == obj.uid:
            self._deleted[obj.key] = held
            self._remove(obj.key)

    def _take(self, raw: msgspec.Raw) -> tuple[str, int]:
        try:
            obj = self.kind.slim(self._decode(raw))
        except Exception as error:  # whatever is wrong with one object, the others count
            identity = _decode_header(raw).metadata
            key = key_of(identity.namespace, identity.name)
            self._mark_unreadable(key, str(error), raw)
            return key, int(identity.resource_version)
        key, version = obj.key, int(obj.resource_version)
        self._put(obj, key, version)
        return key, version

    def _put(self, obj: Stored, key: str, version: int) -> None:
        if self._cluster.unreadable:
            self._mark_readable(key)
        deleted = self._deleted.get(key)
        if deleted and (deleted.uid == obj.uid or version <= version_of(deleted)):
            return
        old = self.get(key)
        if old is None or version_of(old) < version:
            kept = (self.kind.summary and self.kind.summary[1](obj)) or obj
            if old is not None and type(old) is not type(kept):
                self._cluster.remove(type(old), key)
            self._cluster.put(kept)
            if old is not None and old.uid != obj.uid:  # a namesake: the first one was deleted
                self._listener(old, None)
                old = None
            self._listener(old, obj)

    def _remove(self, key: str) -> None:
        old = self.get(key)
        for each in self._types:
            self._cluster.remove(each, key)
        self._listener(old, None)

    def _mark_unreadable(self, key: str, cause: str, raw: msgspec.Raw) -> None:
        # Its last readable version stays: dropping it would pass for a deletion, and a node
        # that seems deleted gets its gangs evicted.
        entry = (self.kind.stored, key)
        if entry not in self._cluster.unreadable:
            log.warning("cannot read an object", kind=self.kind.name, key=key, cause=cause)
        self._cluster.mark_unreadable(*entry, cause, scope_of(self.kind.name, raw))

    def _mark_readable(self, key: str) -> None:
        if self._cluster.mark_readable(self.kind.stored, key):
            self.on_readable()
