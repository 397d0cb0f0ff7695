"""The API server's audit log, as the witness of who did what, in which order."""

import json
from dataclasses import dataclass, field
from datetime import datetime

from makeway.sandbox.components import ADMIN, KUBELETS, SCHEDULER
from tests.harness.waiting import wait_for

__all__ = ["ADMIN", "KUBELETS", "OPERATOR", "SCHEDULER", "AuditLog", "Call"]

OPERATOR = "system:serviceaccount:makeway:makeway"
READS = ("get", "list", "watch")


@dataclass(frozen=True)
class Call:
    user: str
    verb: str
    resource: str  # with its subresource: "pods/eviction"
    name: str | None
    code: int
    dry_run: bool
    namespace: str | None = field(repr=False)
    group: str = field(repr=False)
    time: float = field(repr=False)  # when the request arrived, as time.time() counts
    body: dict | list | None = field(repr=False)

    @property
    def ok(self):
        return self.code < 300

    @classmethod
    def parse(cls, entry):
        target, body = entry.get("objectRef", {}), entry.get("requestObject")
        options = body.get("deleteOptions", body) if isinstance(body, dict) else {}
        return cls(
            user=entry["user"].get("username", ""),
            verb=entry["verb"],
            resource="/".join(target[k] for k in ("resource", "subresource") if k in target),
            name=target.get("name"),
            code=entry.get("responseStatus", {}).get("code", 500),
            dry_run="dryRun=All" in entry["requestURI"] or bool(options.get("dryRun")),
            namespace=target.get("namespace"),
            group=target.get("apiGroup", ""),
            time=datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp(),
            body=body,
        )


class AuditLog:
    """The calls made since this object was created."""

    def __init__(self, plane):
        self._plane = plane
        self._offset = plane.audit_log.stat().st_size
        self._calls = []
        self._unfinished = set()
        self._server = plane.children.get("kube-apiserver")

    def calls(self, *, settle=True):
        """Every write, and every read by a ServiceAccount, in order of arrival."""
        self._read()
        if settle:
            # A write shows in the API before its outcome is logged: wait for those under way.
            begun = set(self._unfinished)
            wait_for(lambda: not begun & self._read(), "the audit log to catch up")
        return sorted(self._calls, key=lambda call: call.time)

    def _read(self):
        with self._plane.audit_log.open("rb") as file:
            file.seek(self._offset)
            text = file.read()
        text = text[: text.rfind(b"\n") + 1]
        self._offset += len(text)
        for line in text.splitlines():
            if not line.startswith(b'{"kind":"Event"'):
                continue  # the rest of a line that was being written when we began
            entry = json.loads(line)
            if entry["stage"] == "RequestReceived":
                self._unfinished.add(entry["auditID"])
            elif entry["stage"] != "ResponseStarted":
                self._unfinished.discard(entry["auditID"])
                self._calls.append(Call.parse(entry))
        server = self._plane.children.get("kube-apiserver")
        if server is not self._server:  # a killed server finishes nothing
            self._unfinished.clear()
            self._server = server
        return self._unfinished
