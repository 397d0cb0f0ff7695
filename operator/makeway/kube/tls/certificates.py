"""Keeps the webhook certificate in a Secret that all replicas share, and serves the current one."""

import ssl
from collections.abc import Callable, Set
from datetime import UTC, datetime

import structlog

from makeway.kube import metrics
from makeway.kube.client.http import ApiClient, StatusError
from makeway.kube.client.login import load_key_pair
from makeway.kube.informer.single_object import WatchedObject
from makeway.kube.tls import pki
from makeway.kube.waiting import uptime
from makeway.model import keys
from makeway.model.errors import MakewayError
from makeway.model.meta import Object

log = structlog.get_logger()

# When the Secret is deleted, the next has a new authority. The API server must trust it before
# any replica switches, and must trust the old one until the last replica has.
_SWITCH_SECONDS = 5
_OVERLAP_SECONDS = 120
_CHECK_SECONDS = 3600
_RETRY_SECONDS = 2


class Secret(Object, frozen=True):
    data: dict[str, bytes] = {}


class Certificates:
    """Any replica renews the Secret, under its resource version: it needs no Lease for that."""

    def __init__(self, client: ApiClient, namespace: str, hosts: Set[str]) -> None:
        self.secret = WatchedObject(client, Secret, "secrets", keys.CERTIFICATE_SECRET, namespace)
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.on_bundle: Callable[[], None] = lambda: None
        self._hosts = hosts
        self._newest: dict[str, bytes] = {}
        self._served: dict[str, bytes] = {}
        self._switch_at = 0.0
        self._retired: dict[bytes, float] = {}

    @property
    def ready(self) -> bool:
        return bool(self._served)

    @property
    def bundle(self) -> bytes:
        """The authorities that the API server should trust. Empty until `ready`."""
        retired = (pem for pem, until in self._retired.items() if until > uptime())
        return b"".join((self._newest.get(pki.AUTHORITY, b""), *retired))

    async def run(self) -> None:
        await self.secret.synced()
        while True:
            try:
                wait = await self._step()
            except MakewayError as error:
                if isinstance(error, StatusError) and error.status == 409:
                    wait = 0.05  # another replica was first
                else:
                    log.warning("cannot write the webhook certificate", cause=str(error))
                    wait = _RETRY_SECONDS
            await self.secret.changed.wait(wait)

    async def _step(self) -> float:
        secret = self.secret.current
        stored = secret.data if secret else {}
        files = pki.renewed(stored, self._hosts, datetime.now(UTC))
        if not files.items() <= stored.items():
            labels = {"app.kubernetes.io/name": "makeway"}
            await self.secret.write({"metadata": {"labels": labels}, "data": files})
            log.info("issued a webhook certificate")
            return 0
        if files != self._newest:
            self._adopt(files)
        if uptime() < self._switch_at:
            return self._switch_at - uptime()
        if files != self._served:
            load_key_pair(self.tls, files[pki.CERTIFICATE].decode(), files[pki.KEY].decode())
            metrics.CERTIFICATE_EXPIRY.set(pki.expiry(files[pki.CERTIFICATE]))
            self._served = files
        return _CHECK_SECONDS

    def _adopt(self, files: dict[str, bytes]) -> None:
        old, self._newest = self._newest, files
        if old and old[pki.AUTHORITY_KEY] != files[pki.AUTHORITY_KEY]:
            now = uptime()
            self._retired = {pem: until for pem, until in self._retired.items() if until > now}
            self._retired[old[pki.AUTHORITY]] = now + _OVERLAP_SECONDS
            self._switch_at = now + _SWITCH_SECONDS
        self.on_bundle()
