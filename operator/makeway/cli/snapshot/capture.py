"""The planner's input at one moment, and the snapshot file that holds it.

A live answer is made from a capture too, so it cannot differ from the answer to its snapshot.
"""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import msgspec

from makeway.cli.explain.documents import decode_text, read_yaml
from makeway.cli.snapshot.events import CoreEvent, RefusalEvent, RemovalEvent
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.decoding import decoder
from makeway.model.errors import MakewayError
from makeway.model.gangs.kueue import ranking_for
from makeway.model.kinds import KINDS, Kind
from makeway.model.meta import Object
from makeway.model.settings import Settings
from makeway.model.unreadable import Scope, scope_of
from makeway.model.versions import ServerVersion, version_warning

FORMAT = "makeway-snapshot"
VERSION = 1
MAX_SNAPSHOT_BYTES = 2**30
_CHUNK = 2**20
_GZIP_MARK = b"\x1f\x8b"
_ASSUMED_MINOR = 36
"""For a snapshot written by hand, which names none. Every real node gives its kubelet's."""


class Capture(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    format: str = FORMAT
    version: int = VERSION
    taken_at: datetime
    settings: Settings
    leader: str = ""
    """Who holds the Lease. Empty if no operator does."""
    default_namespace: str = "default"
    """That of the kubeconfig context that it was taken with."""
    objects: dict[str, list[msgspec.Raw]]
    """By `resource_name`: each as JSON, cut down to the fields that the planner reads."""
    unreadable: dict[str, dict[str, str]] = {}
    """By `resource_name` and key: why an object could not be decoded."""
    unreadable_scopes: dict[str, dict[str, Scope]] = {}
    """Likewise: what it concerns, where that is known."""
    server_version: ServerVersion = ServerVersion()
    removals: tuple[RemovalEvent, ...] = ()
    refusals: tuple[RefusalEvent, ...] = ()


class View(msgspec.Struct, frozen=True):
    """A capture, decoded."""

    cluster: Cluster
    now: float
    settings: Settings = Settings()
    leader: str = ""
    removals: tuple[RemovalEvent, ...] = ()
    default_namespace: str = "default"
    absent: frozenset[Kind] = frozenset()
    """The kinds that the cluster does not serve."""
    refusals: tuple[RefusalEvent, ...] = ()
    only_namespace: str = ""
    """Set if the user may read no more than this namespace, so that nothing can be planned."""
    events: tuple[CoreEvent, ...] = ()
    """Only then: all of that namespace's."""

    @property
    def missing_crds(self) -> list[str]:
        return sorted(resource_name(kind) for kind in self.absent if kind.group == keys.GROUP)

    @property
    def caveats(self) -> list[str]:
        if self.only_namespace:
            return [f"This is from what you may read in namespace {self.only_namespace}."]
        missing = ", ".join(self.missing_crds)
        found = [f"The cluster lacks these CRDs of makeway: {missing}."] if missing else []
        if warning := version_warning(ServerVersion(f"v1.{self.cluster.minor}")):
            found.append(f"{warning}.")
        return found


class _Heading(msgspec.Struct):
    format: Any = None
    version: Any = None


def resource_name(kind: Kind) -> str:
    """As kubectl spells it: `pods`, `workloads.makeway.dev`."""
    return f"{kind.plural}.{kind.group}".rstrip(".")


def view_of(capture: Capture) -> View:
    """Raises msgspec.ValidationError for an object that a capture cannot have held."""
    cluster = Cluster()
    cluster.set_server_version(capture.server_version)
    for kind in KINDS:
        name = resource_name(kind)
        for manifest in _manifests(kind, capture):
            try:
                cluster.put(kind.slim(manifest))
            except ValueError as error:
                scope = scope_of(kind.name, msgspec.json.encode(manifest))
                cluster.mark_unreadable(kind.stored, manifest.key, str(error), scope)
        scopes = capture.unreadable_scopes.get(name, {})
        for key, cause in capture.unreadable.get(name, {}).items():
            cluster.mark_unreadable(kind.stored, key, cause, scopes.get(key))
    cluster.set_minor(cluster.minor or _ASSUMED_MINOR)
    cluster.rank_by(ranking_for(capture.settings))
    return View(
        cluster=cluster,
        now=capture.taken_at.timestamp(),
        settings=capture.settings,
        leader=capture.leader,
        removals=capture.removals,
        refusals=capture.refusals,
        default_namespace=capture.default_namespace,
        absent=frozenset(kind for kind in KINDS if resource_name(kind) not in capture.objects),
    )


def _manifests(kind: Kind, capture: Capture) -> Iterator[Object]:
    decode = decoder(kind.manifest)
    for number, raw in enumerate(capture.objects.get(resource_name(kind), ()), 1):
        try:
            yield decode(raw)
        except msgspec.ValidationError as error:
            raise msgspec.ValidationError(
                f"{resource_name(kind)}, item {number}: {error}"
            ) from None


def encode_snapshot(capture: Capture) -> bytes:
    return msgspec.json.encode(capture) + b"\n"


def read_snapshot(path: Path) -> View:
    """From a file, gzipped or not, or from standard input (`-`)."""
    try:
        return decode_snapshot(_read(path), str(path))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise MakewayError(f"snapshot {path} is damaged: {error}") from error
    except OSError as error:
        raise MakewayError(f"cannot read snapshot {path}: {error.strerror}") from error
    except MemoryError:
        pass  # leave the handler first: its traceback keeps all that was read alive
    raise MakewayError(f"snapshot {path} needs more memory than this process may use")


def _read(path: Path) -> bytes:
    if str(path) == "-":
        data = _read_bounded(sys.stdin.buffer)
    else:
        with path.open("rb") as file:
            data = _read_bounded(file)
    if data.startswith(_GZIP_MARK):
        with gzip.open(io.BytesIO(data)) as unpacked:
            data = _read_bounded(unpacked)
    if len(data) > MAX_SNAPSHOT_BYTES:
        raise MakewayError(f"snapshot {path} is larger than {MAX_SNAPSHOT_BYTES // 2**30} GiB")
    return data


def _read_bounded(stream: IO[bytes] | gzip.GzipFile) -> bytes:
    """In chunks: `read(n)` reserves n bytes at once, however few there are."""
    data = io.BytesIO()
    while data.tell() <= MAX_SNAPSHOT_BYTES and (chunk := stream.read(_CHUNK)):
        data.write(chunk)
    return data.getvalue()


def decode_snapshot(data: bytes, source: str) -> View:
    foreign = MakewayError(f"{source} is not a snapshot; `makeway snapshot` writes one")
    if not data.startswith(b'{"'):
        text = decode_text(data, source)
        if FORMAT not in text:
            raise foreign
        is_json = text.lstrip().startswith("{")
        data = text.encode() if is_json else msgspec.json.encode(read_yaml(text, source))
    try:
        heading = msgspec.json.decode(data, type=_Heading)
        if heading.format != FORMAT or not isinstance(heading.version, int):
            raise foreign
        if heading.version > VERSION:
            raise MakewayError(
                f"snapshot {source} has format version {heading.version}, and this makeway "
                f"reads up to {VERSION}; upgrade makeway"
            )
        return view_of(msgspec.json.decode(data, type=Capture))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MakewayError(f"snapshot {source} is damaged: {error}") from error
