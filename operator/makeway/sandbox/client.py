"""A small blocking API client, so that the sandbox shares no code with the operator it hosts."""

import http.client
import json
import select
import threading
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from makeway.sandbox.access import Access
from makeway.sandbox.errors import SandboxError

Json = dict[str, Any]


class ApiError(SandboxError):
    """A refusal by the API server, or with status 0, no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Safe to share between threads: each keeps its own connection."""

    def __init__(self, access: Access) -> None:
        self._address = urlsplit(access.server).netloc
        self._tls = access.ssl_context()
        self._headers = {**access.headers(), "User-Agent": "makeway-sandbox"}
        self._local = threading.local()
        self._resources: dict[tuple[str, str], Json] = {}

    def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json"
    ) -> Any:
        connection = self._connection()
        headers = {**self._headers, "Content-Type": content_type}
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise ApiError(0, f"{method} {path}: {error}") from error
        is_json = "json" in response.getheader("Content-Type", "")
        answer: Any = json.loads(text) if is_json else text
        if response.status >= 400:
            message = answer.get("message") if is_json else text.strip()
            raise ApiError(response.status, f"{method} {path}: {response.status} {message}")
        return answer

    def get(self, path: str) -> Any:
        return self.request("GET", path)

    def find(self, path: str) -> Any:
        """Like `get`, but None while the path does not answer."""
        try:
            return self.get(path)
        except ApiError:
            return None

    def items(self, path: str) -> list[Json]:
        return list(self.get(path)["items"])

    def create(self, obj: Json) -> Json:
        return dict(self.request("POST", self.collection(obj), obj))

    def apply(self, objects: Iterable[Json]) -> None:
        for obj in objects:
            path = f"{self.path(obj)}?fieldManager=makeway-sandbox&force=true"
            self.request("PATCH", path, obj, "application/apply-patch+yaml")

    def create_namespace(self, name: str) -> None:
        """A namespace that takes pods at once, without a wait for its ServiceAccount."""
        self.apply(
            [
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}},
                {
                    "apiVersion": "v1",
                    "kind": "ServiceAccount",
                    "metadata": {"name": "default", "namespace": name},
                },
            ]
        )

    def path(self, obj: Json) -> str:
        return f"{self.collection(obj)}/{obj['metadata']['name']}"

    def collection(self, obj: Json) -> str:
        version, kind = obj["apiVersion"], obj["kind"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if (version, kind) not in self._resources:
            for resource in self.get(root)["resources"]:
                if "/" not in resource["name"]:
                    self._resources[version, resource["kind"]] = resource
        if (version, kind) not in self._resources:
            raise ApiError(404, f"the API server has no kind {kind} in {version}")
        resource = self._resources[version, kind]
        if resource["namespaced"]:
            root += f"/namespaces/{obj['metadata'].get('namespace', 'default')}"
        return f"{root}/{resource['name']}"

    def _connection(self) -> http.client.HTTPSConnection:
        connection: http.client.HTTPSConnection | None = getattr(self._local, "connection", None)
        if connection is None:
            connection = http.client.HTTPSConnection(self._address, context=self._tls, timeout=120)
            self._local.connection = connection
        elif connection.sock:
            idle = select.poll()
            idle.register(connection.sock, select.POLLIN)
            if idle.poll(0):  # the server has hung up since the last request
                connection.close()
        return connection
