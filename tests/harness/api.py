"""The tests' own API client. It is built on pykube-ng and shares no code with the operator."""

import json

import pykube
import requests

DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}


class ApiError(Exception):
    def __init__(self, response):
        self.status = response.status_code
        try:
            self.message = response.json()["message"]
        except (ValueError, KeyError):
            self.message = response.text
        request = response.request
        super().__init__(f"{request.method} {request.path_url}: {self.status} {self.message}")


class Obj(dict):
    """An API object as it was when read: a plain dict, with shorthands."""

    def at(self, path, default=None):
        """`pod.at("status.phase")`, `pod.at("spec.containers.0.name")`."""
        value = self
        for key in path.split("."):
            try:
                value = value[int(key) if isinstance(value, list) else key]
            except (KeyError, IndexError, TypeError):
                return default
        return value

    name = property(lambda self: self.at("metadata.name"))
    namespace = property(lambda self: self.at("metadata.namespace"))
    uid = property(lambda self: self.at("metadata.uid"))
    labels = property(lambda self: self.at("metadata.labels", {}))
    annotations = property(lambda self: self.at("metadata.annotations", {}))
    terminating = property(lambda self: "deletionTimestamp" in self["metadata"])
    spec = property(lambda self: self.get("spec", {}))
    status = property(lambda self: self.get("status", {}))
    phase = property(lambda self: self.at("status.phase"))
    node = property(lambda self: self.at("spec.nodeName"))
    running = property(lambda self: self.phase == "Running" and not self.terminating)
    gates = property(lambda self: [gate["name"] for gate in self.at("spec.schedulingGates", [])])
    taints = property(lambda self: self.at("spec.taints", []))

    def condition(self, kind):
        return next((c for c in self.at("status.conditions") or [] if c["type"] == kind), {})

    def is_true(self, kind):
        return self.condition(kind).get("status") == "True"

    def __repr__(self):
        return f"<{self.get('kind')} {self.name}>"


def name_of(target):
    return target if isinstance(target, str) else target["metadata"]["name"]


def kind_of(obj):
    group, _, _ = obj["apiVersion"].rpartition("/")
    return f"{obj['kind']}.{obj['apiVersion']}" if group else obj["kind"]


class Api:
    """A kind is "Pod", or in full "Workload.kueue.x-k8s.io", with "/v1beta1" if it matters.

    Where a method takes `kind, name`, an object may stand for both.
    """

    def __init__(self, kubeconfig):
        client = pykube.HTTPClient(pykube.KubeConfig.from_file(str(kubeconfig)))
        self._session = client.session
        self._session.trust_env = False
        self._url = client.url.rstrip("/")
        self._kinds = {}

    def request(self, method, path, body=None, *, headers=None, **params):
        """The raw response, whatever its status."""
        return self._session.request(
            method,
            self._url + path,
            params=params,
            data=None if body is None else json.dumps(body),
            headers={"Content-Type": "application/json", **(headers or {})},
            stream="watch" in params,
            timeout=None if "watch" in params else 120,
        )

    def call(self, method, path, body=None, **options):
        response = self.request(method, path, body, **options)
        if not response.ok:
            raise ApiError(response)
        return Obj(response.json())

    def answers(self):
        try:
            return self.request("GET", "/readyz").ok
        except requests.ConnectionError:
            return False

    def create(self, obj, **params):
        path = self.path(kind_of(obj), namespace=obj["metadata"].get("namespace"))
        return self.call("POST", path, obj, **{"fieldValidation": "Strict", **params})

    def apply(self, obj, **params):
        return self.patch(obj, obj, how="apply", fieldManager="tests", force="true", **params)

    def get(self, kind, name=None, namespace=None):
        """The object, or None if there is none."""
        try:
            return self.call("GET", self.path(kind, name, namespace))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, kind, namespace=None, labels=None, **params):
        if isinstance(labels, dict):
            labels = ",".join(f"{key}={value}" for key, value in labels.items())
        page = self.call("GET", self.path(kind, None, namespace), labelSelector=labels, **params)
        head = {"apiVersion": page["apiVersion"], "kind": page["kind"].removesuffix("List")}
        return [Obj(head, **item) for item in page["items"] or []]

    def patch(self, obj, body, *, subresource=None, how="merge", **params):
        path = self.path(obj) + (f"/{subresource}" if subresource else "")
        return self.call("PATCH", path, body, headers={"Content-Type": PATCH_TYPES[how]}, **params)

    def delete(self, kind, name=None, namespace=None, *, grace=None, **params):
        """Delete an object, or with no name a collection. One that is gone already is fine."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        response = self.request("DELETE", self.path(kind, name, namespace), options, **params)
        if not response.ok and response.status_code != 404:
            raise ApiError(response)

    def evict(self, pod):
        """Ask the Eviction API, and return its status: 201, or 429 when a budget refuses."""
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
        return self.request("POST", f"{self.path(pod)}/eviction", body).status_code

    def path(self, kind, name=None, namespace=None):
        if isinstance(kind, dict):
            meta = kind["metadata"]
            kind, name, namespace = kind_of(kind), meta["name"], meta.get("namespace", namespace)
        root, plural, namespaced = self._resource(kind)
        scope = f"/namespaces/{namespace}" if namespaced and namespace else ""
        return f"{root}{scope}/{plural}" + (f"/{name}" if name else "")

    def collection(self, group, plural):
        """The path of a resource in all namespaces, or None if it is not served."""
        prefix = f"/apis/{group}/" if group else "/api/"

        def known():
            roots = (root for root, name, _ in self._kinds.values() if name == plural)
            return next((f"{root}/{plural}" for root in roots if root.startswith(prefix)), None)

        if not known():
            self._discover()
        return known()

    def is_namespaced(self, kind):
        return self._resource(kind)[2]

    def serves(self, kind):
        self._discover()
        return kind in self._kinds

    def _resource(self, kind):
        if kind not in self._kinds and not self.serves(kind):
            raise LookupError(f"the API server does not serve {kind}")
        return self._kinds[kind]

    def _discover(self):
        kinds = {}
        for root in ("/api", "/apis"):
            for group in self.call("GET", root, headers={"Accept": DISCOVERY})["items"]:
                name = group["metadata"].get("name", "")
                for version in group["versions"]:  # the preferred one comes first
                    api_version = f"{name}/{version['version']}".lstrip("/")
                    for resource in version.get("resources", []):
                        kind = resource.get("responseKind", {}).get("kind")
                        namespaced = resource["scope"] == "Namespaced"
                        entry = (f"{root}/{api_version}", resource["resource"], namespaced)
                        if name != "makeway.dev":
                            kinds.setdefault(kind, entry)
                        else:
                            kinds[kind] = entry  # a bare "Workload" is makeway's
                        kinds.setdefault(f"{kind}.{name}", entry)
                        kinds[f"{kind}.{api_version}"] = entry
        self._kinds = kinds
