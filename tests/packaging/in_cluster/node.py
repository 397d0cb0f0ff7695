"""A node that really runs makeway's pods: as much of a kubelet and of kube-proxy as they need."""

import contextlib
import errno
import http.client
import itertools
import math
import os
import signal
import socket
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from makeway.sandbox import marks, objects
from makeway.sandbox.client import ApiError
from makeway.sandbox.pod_lifecycle import TERMINAL, Resource, Step, status_patch
from makeway.sandbox.processes import LOOPBACK
from tests.harness.api import Obj
from tests.packaging.in_cluster.image import Image
from tests.packaging.in_cluster.namespaces import PodNetwork, add_loopback_address, relay

NAME = "real"
_TOKEN_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"


class Container:
    def __init__(self, plane, image, pod):
        self.pod = pod
        (self.spec,) = pod.spec["containers"]
        self.ready = False
        self.network = PodNetwork()
        self._started = "startupProbe" not in self.spec
        self._terminate_at = None
        assert not {"command", "env"} & self.spec.keys(), "this kubelet knows neither"

        security = {**pod.spec["securityContext"], **self.spec["securityContext"]}
        command = image.command(
            self.spec["args"],
            hostname=pod.name,
            uid=security.get("runAsUser", image.uid),
            env={"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": "443"},
            volumes=list(self._volumes(plane)),
            read_only=security.get("readOnlyRootFilesystem", False),
        )
        with self.network.entered():
            listener = socket.create_server((LOOPBACK, 443))
            self.child = plane.nursery.start(pod.name, command)
        api_server = (LOOPBACK, urlsplit(plane.access.server).port)
        relay(listener, lambda: socket.create_connection(api_server))

    @property
    def pid(self):
        """The container's first process. Bubblewrap, its parent, passes no signal on."""
        for status in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                if f"\nPPid:\t{self.child.pid}\n" in status.read_text():
                    return int(status.parent.name)
        raise ProcessLookupError(f"{self.pod.name} has ended")

    def port(self, name):
        return next(port["containerPort"] for port in self.spec["ports"] if port["name"] == name)

    def get(self, port, path):
        """Status and text; status 0 if nothing answers."""
        connection = http.client.HTTPConnection(LOOPBACK)
        try:
            connection.sock = self.network.connect(self.port(port))
            connection.sock.settimeout(5)
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException):
            return 0, ""
        finally:
            connection.close()

    def step(self):
        """Probe it or stop it, and return what to report."""
        if not self.child.alive:
            self.ready = False
            return Step("report", phase="Failed" if self.child.process.returncode else "Succeeded")
        if self.pod.terminating and self._terminate_at is None:
            pause = Obj(self.spec).at("lifecycle.preStop.sleep.seconds", 0)
            self._terminate_at = time.monotonic() + pause
        if self._terminate_at is not None and self._terminate_at <= time.monotonic():
            self._terminate_at = math.inf
            os.kill(self.pid, signal.SIGTERM)
        self._started = self._started or self._passes("startupProbe")
        self.ready = self._started and all(map(self._passes, ("livenessProbe", "readinessProbe")))
        return Step("report", phase="Running", ready=self.ready)

    def _passes(self, probe):
        request = self.spec.get(probe, {}).get("httpGet")
        return not request or self.get(request["port"], request["path"])[0] == 200

    def _volumes(self, plane):
        volumes = {volume["name"]: volume for volume in self.pod.spec["volumes"]}
        for mount in self.spec["volumeMounts"]:
            if "emptyDir" in volumes[mount["name"]]:
                yield from ("--perms", "1777", "--tmpfs", mount["mountPath"])
                continue
            assert mount["mountPath"] == _TOKEN_FOLDER
            namespace, account = self.pod.namespace, self.pod.spec["serviceAccountName"]
            folder = plane.folder / self.pod.uid
            folder.mkdir()
            (folder / "token").write_text(plane.service_account_token(namespace, account))
            (folder / "ca.crt").write_bytes(plane.access.ca)
            (folder / "namespace").write_text(namespace)
            yield from ("--dir", _TOKEN_FOLDER, "--ro-bind", folder, _TOKEN_FOLDER)


class Node:
    """`with Node(plane):` runs the pods that are bound to it, and serves their webhook Service."""

    def __init__(self, plane, namespace):
        self.containers = {}  # by their pods' UIDs, those that have ended too
        self._plane = plane
        self._client = plane.client
        self._namespace = namespace
        self._image = Image.find()
        self._reported = {}
        self._service = None
        self._connections = itertools.count()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        node = objects.node(NAME)
        del node["metadata"]["labels"][marks.SIMULATED]
        self._client.create(node)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def serving(self):
        containers = list(self.containers.values())
        return [each for each in containers if each.ready and not each.pod.terminating]

    def logs(self):
        return {each.pod.name: each.child.log.read_text() for each in self.containers.values()}

    def _run(self):
        root = f"/api/v1/namespaces/{self._namespace}"
        while not self._stopping.wait(0.2):
            self._route(self._client.find(f"{root}/services/makeway-webhook"))
            for pod in self._client.items(f"{root}/pods?fieldSelector=spec.nodeName={NAME}"):
                try:
                    self._sync(Obj(pod), f"{root}/pods/{pod['metadata']['name']}")
                except ApiError as error:
                    if error.status != 404:
                        raise

    def _sync(self, pod, path):
        if pod.phase in TERMINAL:
            if pod.terminating:
                self._client.request("DELETE", path, {"gracePeriodSeconds": 0})
            return
        if pod.uid not in self.containers:
            self.containers[pod.uid] = Container(self._plane, self._image, pod)
        container = self.containers[pod.uid]
        container.pod = pod
        if (step := container.step()) != self._reported.get(pod.uid):
            patch = status_patch(msgspec.convert(dict(pod), Resource), step)
            strategic = "application/strategic-merge-patch+json"
            self._client.request("PATCH", f"{path}/status", patch, strategic)
            self._reported[pod.uid] = step

    def _route(self, service):
        if self._service or not service:
            return
        self._service = spec = service["spec"]
        (port,) = spec["ports"]

        def connect():
            selector = spec["selector"].items()
            backends = [each for each in self.serving() if selector <= each.pod.labels.items()]
            if not backends:
                raise OSError(errno.ECONNREFUSED, "the Service has no endpoints")
            backend = backends[next(self._connections) % len(backends)]
            return backend.network.connect(backend.port(port["targetPort"]))

        add_loopback_address(spec["clusterIP"])
        relay(socket.create_server((spec["clusterIP"], port["port"])), connect)
