"""Finds the cluster and the credentials as kubectl does, and keeps the credentials current."""

import asyncio
import importlib
import logging
import math
import os
import ssl
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import structlog

from makeway.model.errors import MakewayError

log = structlog.get_logger()

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60  # a rotated token file stays valid for minutes at least
_RETRY_SECONDS = 1


@dataclass(frozen=True)
class Credentials:
    server: str
    namespace: str
    tls: ssl.SSLContext
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    tls_server_name: str | None = None
    proxy: str | None = None
    good_until: float = field(default=math.inf, compare=False)


class Connection:
    """One cluster, and whatever currently opens it."""

    def __init__(self, load: Callable[[], Credentials], *, in_cluster: bool = False) -> None:
        self._load = load
        self._current = load()
        self._due = self._current.good_until
        self._lock = asyncio.Lock()
        self.server = self._current.server
        self.namespace = self._current.namespace
        self.in_cluster = in_cluster
        """It logs in as a pod's service account, and `namespace` is that pod's."""
        self.versions: dict[type, str] = {}
        """The API version found for each kind, shared by all clients of this cluster."""

    async def credentials(self) -> Credentials:
        if time.time() >= self._due:
            return await self.refresh(self._current)
        return self._current

    async def refresh(self, stale: Credentials) -> Credentials:
        """Load the credentials again, unless another caller has replaced these meanwhile."""
        async with self._lock:
            if self._current is stale:
                try:
                    loaded = await asyncio.to_thread(self._load)
                    if loaded.server != self.server:
                        raise MakewayError(f"the kubeconfig now names {loaded.server}")
                except MakewayError as error:
                    log.warning("keeping the old credentials", cause=str(error))
                else:
                    self._current = loaded
                self._due = max(self._current.good_until, time.time() + _RETRY_SECONDS)
            return self._current


def connect(kubeconfig: str | os.PathLike[str] | None, context: str | None) -> Connection:
    """Use that file, else $KUBECONFIG, else ~/.kube/config, else the pod's service account."""
    if kubeconfig:
        wanted = [os.fspath(kubeconfig)]
    else:
        wanted = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    paths = [os.path.expanduser(path) for path in wanted if path]
    if found := [path for path in paths if _has_content(path)]:
        return Connection(_Kubeconfig(found, context).load)
    if not (kubeconfig or context) and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return Connection(_in_cluster, in_cluster=True)
    raise MakewayError(
        f"no kubeconfig: {', '.join(paths)} is missing or empty; "
        "name one with --kubeconfig or $KUBECONFIG"
    )


def _has_content(path: str) -> bool:
    try:
        return os.path.getsize(path) > 0
    except OSError:
        return False


class _Kubeconfig:
    def __init__(self, paths: list[str], context: str | None) -> None:
        self._paths = paths
        self._context = context

    def load(self) -> Credentials:
        with _explained(f"cannot use the kubeconfig {os.pathsep.join(self._paths)}"):
            return self._load()

    def _load(self) -> Credentials:
        kube_config = _loaders("kube_config")
        merger = kube_config.KubeConfigMerger(os.pathsep.join(self._paths))
        files = list(merger.config_files.values())
        # Remembered, so that `kubectl config use-context` never moves a running operator.
        # The first file that names a context decides, as in kubectl; the loader takes the last.
        named = (file.get("current-context") for file in files)
        self._context = self._context or next(filter(None, named), None)
        if not self._context:
            raise ValueError("it has no current context; name one with --context")
        context = _entry(files, "context", self._context)
        if context is None:
            raise ValueError(f"it has no context named {self._context!r}")
        user = _entry(files, "user", context.get("user")) or {}
        cluster = _entry(files, "cluster", context.get("cluster")) or {}

        found = SimpleNamespace(api_key={})
        with tempfile.TemporaryDirectory() as folder, _raising_logged_errors():
            loader = kube_config.KubeConfigLoader(
                merger.config,
                self._context,
                config_base_path=None,
                config_persister=merger.save_changes,
                temp_file_path=folder,
            )
            loader.load_and_set(found)
            tls = _tls_of(found)
        if not getattr(found, "host", "").startswith(("https://", "http://")):
            raise ValueError(f"the cluster of context {self._context!r} has no http(s) server")

        if expiry := getattr(loader, "expiry", None):
            good_until = (time.time() + 3 * expiry.timestamp()) / 4
        else:  # a plugin may be slow or interactive, so only a 401 runs it again
            good_until = math.inf if "exec" in user else time.time() + _REREAD_SECONDS
        return Credentials(
            server=found.host,
            namespace=context.get("namespace") or "default",
            tls=tls,
            headers=(*_authorization(found), *_impersonation(user)),
            tls_server_name=getattr(found, "tls_server_name", None),
            proxy=_proxy(cluster),
            good_until=good_until,
        )


def _in_cluster() -> Credentials:
    loader = _loaders("incluster_config").InClusterConfigLoader
    found = SimpleNamespace(api_key={})
    with _explained("cannot use the pod's service account"):
        token, authority = str(_SERVICE_ACCOUNT / "token"), str(_SERVICE_ACCOUNT / "ca.crt")
        loader(token, authority, try_refresh_token=False).load_and_set(found)
        return Credentials(
            server=found.host,
            namespace=(_SERVICE_ACCOUNT / "namespace").read_text().strip(),
            tls=_tls_of(found),
            headers=tuple(_authorization(found)),
            good_until=time.time() + _REREAD_SECONDS,
        )


def _loaders(module: str) -> Any:
    """Imported late: it takes half a second, which offline commands save."""
    return importlib.import_module(f"kubernetes.config.{module}")


def _entry(files: list[dict[str, Any]], section: str, name: str | None) -> dict[str, Any] | None:
    entries = (entry for file in files for entry in file.get(f"{section}s") or ())
    return next((entry.get(section) for entry in entries if entry.get("name") == name), None)


def _authorization(found: SimpleNamespace) -> list[tuple[str, str]]:
    # The loaders have filed the token under different names over time.
    return [("Authorization", value.strip()) for value in list(found.api_key.values())[:1]]


def _impersonation(user: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if user.get("as"):
        yield "Impersonate-User", user["as"]
    if user.get("as-uid"):
        yield "Impersonate-Uid", user["as-uid"]
    for group in user.get("as-groups") or ():
        yield "Impersonate-Group", group


def _proxy(cluster: dict[str, Any]) -> str | None:
    """No message quotes the URL, which may hold a password."""
    if not (text := str(cluster.get("proxy-url") or "")):
        return None
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        socks = "; SOCKS is not supported" if text.lower().startswith("socks") else ""
        raise ValueError(f"its proxy-url is not an http(s) URL such as http://HOST:3128{socks}")
    return text


def _tls_of(found: SimpleNamespace) -> ssl.SSLContext:
    paths = (getattr(found, name, None) for name in ("ssl_ca_cert", "cert_file", "key_file"))
    # PEM is ASCII, which the ssl module insists on even for the comments of a bundle.
    texts = (Path(path).read_text("ascii", "ignore") if path else None for path in paths)
    authority, certificate, key = texts
    return _tls(authority, certificate, key, getattr(found, "verify_ssl", True))


@lru_cache(maxsize=4)
def _tls(
    authority: str | None, certificate: str | None, key: str | None, verify: bool
) -> ssl.SSLContext:
    """Cached, since open connections are only reused under the very same context."""
    try:
        context = ssl.create_default_context(cadata=authority)
    except ssl.SSLError as error:
        raise ValueError("its certificate authority is not a PEM certificate") from error
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # older cluster CAs lack key identifiers
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if certificate:
        _present(context, certificate, key or "")
    return context


def _present(context: ssl.SSLContext, certificate: str, key: str) -> None:
    pem = certificate + key
    if "PRIVATE KEY-----" not in pem:
        raise ValueError("its client certificate needs a client-key in PEM format")
    if "BEGIN ENCRYPTED" in pem or "Proc-Type: 4,ENCRYPTED" in pem:  # OpenSSL would prompt
        raise ValueError("its client key has a passphrase, which is not supported")
    try:
        load_key_pair(context, certificate, key)
    except ssl.SSLError as error:
        cause = error.reason.lower().replace("_", " ") if error.reason else "not valid PEM"
        raise ValueError(f"its client certificate and key cannot be used: {cause}") from error


def load_key_pair(context: ssl.SSLContext, certificate: str, key: str) -> None:
    """The ssl module reads keys from files only."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(f"{certificate}\n{key}")
        file.flush()
        context.load_cert_chain(file.name)


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, AttributeError, KeyError) as error:  # the loaders do not check shapes
        raise MakewayError(f"{failure}: it is malformed ({error})") from error
    except Exception as error:
        raise MakewayError(f"{failure}: {' '.join(str(error).split())}") from error


@contextmanager
def _raising_logged_errors() -> Iterator[None]:
    """The loader only logs a failed exec plugin, and would go on as an anonymous user."""
    failures: list[str] = []

    def catch(record: logging.LogRecord) -> bool:
        failures.append(record.getMessage())
        return False

    root = logging.getLogger()
    root.addFilter(catch)
    try:
        yield
    finally:
        root.removeFilter(catch)
    if failures:
        raise ValueError(f"its credential plugin failed: {failures[0]}")
