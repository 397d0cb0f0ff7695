"""The `world` of a test: its builders, what it can do to the cluster, and what it can observe."""

import os
import subprocess

import pytest

from makeway.sandbox import marks
from tests.harness.api import ApiError, name_of
from tests.harness.audit import OPERATOR, READS, AuditLog
from tests.harness.builders import Builders, present
from tests.harness.operators import MAKEWAY
from tests.harness.pod_history import PodHistory

HOLD = "makeway.dev/hold"


class World(Builders):
    def __init__(self, cluster):
        audited = cluster.sandbox and cluster.sandbox.options.audit
        self._audit = AuditLog(cluster.sandbox) if audited else None
        self._history = None if cluster.sandbox else PodHistory(cluster.api)
        self._evicted_by_test = set()
        super().__init__(cluster)

    @property
    def operator(self):
        """The shared operator, for its log and metrics. Never signal it."""
        return self.cluster.operators.shared()

    def needs_alpha_dra(self):
        if not (self.cluster.sandbox and self.cluster.sandbox.options.alpha_dra):
            pytest.skip("needs the alpha DRA feature gates")

    # Actions

    def makeway(self, *arguments, stdin=None):
        """Run the command line as the administrator; returns the CompletedProcess."""
        if not self.cluster.sandbox and {"pause", "resume", "cleanup"} & set(arguments):
            pytest.skip("would act on the whole cluster")
        return subprocess.run(
            [*MAKEWAY, *map(str, arguments)],
            env={**os.environ, "KUBECONFIG": str(self.cluster.kubeconfig), "COLUMNS": "200"},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def taint(self, node, key="example.com/broken", effect="NoSchedule", value=None):
        taint = present(key=key, effect=effect, value=value)
        return self._edit_taints(node, lambda taints: [*taints, taint])

    def untaint(self, node, key="example.com/broken"):
        return self._edit_taints(node, lambda taints: [t for t in taints if t["key"] != key])

    def cordon(self, node, cordoned=True):
        return self.patch(self._node(node), {"spec": {"unschedulable": cordoned}})

    def silence(self, node, dead=True):
        """Its kubelet stops answering: nothing there starts, or is confirmed as stopped."""
        return self.annotate(self._node(node), {marks.DEAD: "true" if dead else None})

    def set_node_ready(self, node, ready):
        """Within 5 s the node lifecycle controller adds or removes the not-ready taints."""
        status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
        return self.patch(self._node(node), {"status": status}, subresource="status")

    def annotate(self, obj, annotations):
        return self.patch(obj, {"metadata": {"annotations": annotations}})

    def let_start(self, *pods):
        self._steer(pods, marks.START_SECONDS, "0")

    def let_stop(self, *pods):
        self._steer(pods, marks.STOP_SECONDS, "0")

    def set_ready(self, pod, ready):
        self._steer([pod], marks.READY, str(ready).lower())
        self.wait_for(lambda: self._pod(pod).is_true("Ready") == ready)

    def finish(self, *pods, phase="Succeeded"):
        self._steer(pods, marks.FINISH, phase)

    def evict(self, pod):
        """Evict as a rival would; returns 201, or 429 when a budget refuses."""
        pod = self._pod(pod)
        status = self.api.evict(pod)
        if status == 201:
            self._evicted_by_test.add(pod.uid)
        return status

    # State

    def pods(self, app=None, labels=None):
        return self.list("Pod", {"app": name_of(app)} if app else labels)

    def own_nodes(self):
        return self.list("Node", self.labels)

    def holds(self, key=HOLD):
        """The value of each hold taint, by node name."""
        taints = ((node.name, taint) for node in self.own_nodes() for taint in node.taints)
        return {name: taint.get("value") for name, taint in taints if taint["key"] == key}

    def events(self, about=None, reason=None):
        """Events about the test's objects, or about one of them; oldest first."""
        events = self.list("Event")
        if about is None or name_of(about).startswith(self.id):
            # Events about cluster-scoped objects live in other namespaces.
            events += [
                event
                for namespace in ("default", "makeway")
                for event in self.api.list("Event", namespace)
                if event.at("involvedObject.name", "").startswith(self.id)
            ]
        return [
            event
            for event in sorted(events, key=lambda e: int(e.at("metadata.resourceVersion")))
            if about is None or event.at("involvedObject.name") == name_of(about)
            if reason in (None, event.get("reason"))
        ]

    def preemptions(self, preemptor=None):
        """The Preemption records of the test's pods and Workloads, oldest first."""
        records = [
            record
            for record in self.list("Preemption")
            if record.at("spec.preemptor.namespace") in self.namespaces
            if preemptor is None or record.at("spec.preemptor.name") == name_of(preemptor)
        ]
        return sorted(records, key=lambda r: (r.at("metadata.creationTimestamp"), r.name))

    # Waits

    def wait_running(self, *pods):
        """Wait until each pod runs. Returns the pod, or a list for several."""
        found = [self._wait_pod(pod, lambda now: now and now.running, "run") for pod in pods]
        return found[0] if len(found) == 1 else found

    def wait_replicas(self, app, count=None):
        """Wait until exactly `count` pods of an owner run (by default, all); return them."""
        if count is None:
            count = app.spec.get("replicas", app.spec.get("parallelism"))

        def running():
            pods = [pod for pod in self.pods(app) if pod.running]
            return [pods] if len(pods) == count else None

        return self.wait_for(running, f"{count} running pods of {name_of(app)}")[0]

    def wait_unschedulable(self, pod):
        def is_unschedulable(now):
            return now and now.condition("PodScheduled").get("reason") == "Unschedulable"

        return self._wait_pod(pod, is_unschedulable, "be unschedulable")

    def wait_terminating(self, pod):
        return self._wait_pod(pod, lambda now: now and now.terminating, "be terminating")

    def wait_gone(self, *objects):
        """Wait until each object is gone, or replaced by a namesake."""

        def is_there(obj):
            now = self.get(obj)
            return now and now.uid == obj.uid

        self.wait_for(lambda: not any(map(is_there, objects)), f"{objects} to go")

    def wait_budget(self, pdb, allowed):
        """Wait until the budget's status is current and allows this many disruptions."""

        def current():
            now = self.get(pdb)
            is_fresh = now.status.get("observedGeneration") == now.at("metadata.generation")
            return is_fresh and now.status["disruptionsAllowed"] == allowed and now

        return self.wait_for(current, f"{pdb} to allow {allowed}")

    def wait_event(self, about, reason=None, containing=""):
        return self.wait_for(
            lambda: [e for e in self.events(about, reason) if containing in e.get("message", "")],
            f"an Event about {name_of(about)} with reason {reason} and text {containing!r}",
        )[-1]

    def wait_preemption(self, preemptor=None, phase="Succeeded"):
        return self.wait_for(
            lambda: [record for record in self.preemptions(preemptor) if record.phase == phase],
            f"a Preemption in phase {phase}",
        )[-1]

    def wait_seen(self):
        """Wait until the operator's cache has every change so far: kinds arrive in any order."""
        if catching_up := self.cluster.catching_up():
            self.wait_for(catching_up.has_seen_all, "the operator to have seen every change")

    def wait_webhook_sees_all_pods(self):
        """The API server takes up a registration a little after it has stored it."""
        operators = [each for each in self.cluster.started_operators() if each.alive]
        path, probe = self.api.path("Pod", None, self.namespace), self.pod_manifest("probe")

        def is_registered():
            found = self.get("MutatingWebhookConfiguration", "makeway")
            return found and not found.at("webhooks.0.objectSelector")

        def reviews():
            return sum(
                o.metric("makeway_webhook_seconds_count", webhook="mutate") for o in operators
            )

        def is_consulted():
            before = reviews()
            self.api.request("POST", path, probe, dryRun="All")
            return reviews() > before

        self.wait_for(is_registered)
        if operators:
            self.wait_for(is_consulted)

    def wait_no_holds(self, key=HOLD):
        self.wait_for(lambda: not self.holds(key), "every hold to be released")

    # The audit log

    def writes(self, resource=None, verb=None, *, user=OPERATOR, dry_run=False):
        """The writes since the test began, refused ones too, but for other tests' leftovers.

        None stands for any resource, verb, user, or for both real and dry runs.
        """
        if not self._audit:
            pytest.skip("needs the sandbox's audit log")
        return [
            call
            for call in self._audit.calls()
            if call.verb not in READS and self._concerns(call)
            if resource in (None, call.resource) and verb in (None, call.verb)
            if user in (None, call.user) and dry_run in (None, call.dry_run)
        ]

    def evictions(self, **filters):
        """Calls to the Eviction API, whatever their answer."""
        return self.writes("pods/eviction", **filters)

    def deletes(self, **filters):
        return self.writes("pods", "delete", **filters)

    def evicted(self):
        """The sorted names of the pods that the operator evicted or deleted, with any repeats."""
        if self._history:
            return sorted(self._evicted_without_audit())
        return sorted(call.name for call in self.evictions() + self.deletes() if call.ok)

    def forbidden(self):
        """The operator's calls that were answered 403, reads included."""
        calls = self._audit.calls(settle=False) if self._audit else []
        return [
            call
            for call in calls
            if (call.user, call.code) == (OPERATOR, 403) and self._concerns(call)
        ]

    def close(self):
        super().close()
        if self.api.serves("Preemption"):
            for record in self.preemptions():
                self.api.delete(record)

    def _evicted_without_audit(self):
        for pod in self._history.evicted():
            if pod.namespace in self.namespaces and pod.uid not in self._evicted_by_test:
                yield pod.name
        for record in self.preemptions():  # a DELETE leaves no trace of its author on the pod
            yield from (
                victim["name"]
                for victim in record.at("status.victims", [])
                if victim.get("state") == "Deleted"
            )

    def _concerns(self, call):
        if call.resource.startswith("nodes"):
            return (call.name or "").startswith(self.id)
        return call.namespace in (None, "makeway", *self.namespaces)

    def _node(self, node):
        return self.get("Node", self.unique(name_of(node)))

    def _pod(self, pod):
        return self.get("Pod", pod) if isinstance(pod, str) else self.get(pod)

    def _wait_pod(self, pod, test, what):
        return self.wait_for(
            lambda: test(now := self._pod(pod)) and now, f"pod {name_of(pod)} to {what}"
        )

    def _steer(self, pods, key, value):
        for pod in pods:
            self.annotate(self._pod(pod), {key: value})

    def _edit_taints(self, node, edit):
        while True:  # the list is replaced whole, so a hold placed meanwhile must not be lost
            now = self._node(node)
            lock = {"resourceVersion": now.at("metadata.resourceVersion")}
            try:
                return self.patch(now, {"metadata": lock, "spec": {"taints": edit(now.taints)}})
            except ApiError as error:
                if error.status != 409:
                    raise
