"""Real `makeway run` processes, under the shipped ServiceAccount and RBAC."""

import dataclasses
import http.client
import itertools
import json
import signal
import sys

from prometheus_client.parser import text_string_to_metric_families

from makeway.model.keys import NAMESPACE
from makeway.sandbox.processes import LOOPBACK, free_port
from tests.harness.waiting import wait_for

MAKEWAY = [sys.executable, "-m", "makeway"]
# One test's evictions must not use up the next one's allowance.
SHARED_FLAGS = ("--max-evictions-per-minute", "100000")
_numbers = itertools.count(1)


class Operator:
    def __init__(self, fleet, flags, *, proxy=None, webhooks=True, kubeconfig=None, env=None):
        self._fleet = fleet
        self._plane = plane = fleet.plane
        self._child = None
        self.name = f"operator-{next(_numbers)}"
        self.http_port, self.webhook_port = free_port(), free_port()
        self.flags = ["--namespace", NAMESPACE, "--http-address", f"{LOOPBACK}:{self.http_port}"]
        if webhooks:
            address = f"{LOOPBACK}:{self.webhook_port}"
            self.flags += ["--webhook-address", address, "--webhook-url", f"https://{address}"]
        self.flags += [str(flag) for flag in flags]
        self.kubeconfig = kubeconfig or dataclasses.replace(
            plane.access,
            server=proxy.url if proxy else plane.access.server,
            token=plane.service_account_token(NAMESPACE, "makeway"),
        ).write_kubeconfig(plane.folder / f"{self.name}.kubeconfig")
        self._env = {"KUBECONFIG": str(self.kubeconfig), **(env or {})}
        self._log_start = 0
        self.frozen = False

    @property
    def alive(self):
        return bool(self._child) and self._child.alive

    @property
    def pid(self):
        return self._child.pid

    @property
    def exit_status(self):
        return self._child.process.poll()

    def start(self, *, wait=True, keep_lease=False):
        if not keep_lease and not self._fleet.living():
            # A dead leader's Lease would only make the test wait for it to run out.
            self._fleet.api.delete("Lease", "makeway", NAMESPACE)
        command = [*MAKEWAY, "run", *self.flags]
        self._child = self._plane.nursery.start(self.name, command, self._env)
        self.frozen = False
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self):
        wait_for(lambda: self.http("/readyz")[0] == 200, f"{self.name}'s /readyz", check=self.check)

    def kill(self, *_):
        """SIGKILL. It ignores arguments, so that it can serve as a proxy callback."""
        self._child.kill()

    def freeze(self, *_):
        self._child.send(signal.SIGSTOP)
        self.frozen = True

    def thaw(self, *_):
        self._child.send(signal.SIGCONT)
        self.frozen = False

    def stop(self):
        """SIGTERM; returns the exit status."""
        self.thaw()
        return self._child.terminate()

    def restart(self, **options):
        """SIGKILL if it still runs, then start again with the same flags and ports."""
        self.kill()
        return self.start(**options)

    def http(self, path):
        """Status and text from its own HTTP port; status 0 if nothing answers."""
        connection = http.client.HTTPConnection(LOOPBACK, self.http_port, timeout=10)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException):
            return 0, ""
        finally:
            connection.close()

    def samples(self):
        status, text = self.http("/metrics")
        assert status == 200, f"/metrics answered {status}"
        return [each for family in text_string_to_metric_families(text) for each in family.samples]

    def metric(self, name, **labels):
        """The sum of the samples of this name that have these labels."""
        return sum(
            sample.value
            for sample in self.samples()
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def log(self):
        """Its output during this test, over all its restarts."""
        with self._child.log.open(errors="replace") as file:
            file.seek(self._log_start)
            return file.read()

    def log_records(self):
        lines = self.log().splitlines()
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]

    def tracebacks(self):
        """Those in its log records, and any that it printed raw."""
        found = [record["exception"] for record in self.log_records() if "exception" in record]
        raw = "\n".join(line for line in self.log().splitlines() if not line.startswith("{"))
        return found + [raw] * ("Traceback (most recent call last)" in raw)

    def forget_log(self):
        self._log_start = self._child.log.stat().st_size

    def check(self):
        assert self.alive, f"{self.name} ended with {self.exit_status}:\n{self.log()[-3000:]}"


class Operators:
    """The operators of one control plane: either one that tests share, or a test's own."""

    def __init__(self, plane, api):
        self.plane = plane
        self.api = api
        self.all = []
        self._shared = None

    def start(self, *flags, wait=True, keep_lease=False, **options):
        """Options: proxy=, webhooks=False, kubeconfig=, env=."""
        operator = Operator(self, flags, **options)
        self.all.append(operator)
        return operator.start(wait=wait, keep_lease=keep_lease)

    def shared(self):
        if not (self._shared and self._shared.alive):
            self.stop_all()
            self._shared = self.start(*SHARED_FLAGS)
        return self._shared

    def check_shared(self):
        if self._shared:
            self._shared.check()

    def living(self):
        return [operator for operator in self.all if operator.alive]

    def stop_all(self):
        for operator in self.living():
            operator.kill()
        if self.all:
            for kind in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"):
                self.api.delete(kind, "makeway")
        self.all, self._shared = [], None
