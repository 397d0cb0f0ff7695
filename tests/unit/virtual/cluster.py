"""A test's cluster: its objects, a scheduler and kubelets, and the operator's controllers.

A test is a plain function. Time passes only in `run` and `until`.
"""

import asyncio
import contextlib
import json
from types import SimpleNamespace

import msgspec

from makeway.cli.explain.explanation import explain_named
from makeway.cli.snapshot.capture import view_of
from makeway.cli.snapshot.live import Operator, take_capture
from makeway.controllers.eviction.rate_limit import RateLimit
from makeway.controllers.reservations import Reservations
from makeway.controllers.runtime import Runtime
from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import StepLimit
from makeway.handlers.term import LeaderTerm
from makeway.handlers.wiring import CONTROLLERS
from makeway.kube.actions.events import Events
from makeway.kube.client.api import Api
from makeway.kube.informer.cache import Cache
from makeway.kube.workqueue import WorkQueue
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.kinds import KIND_OF, KINDS
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.settings import Settings
from makeway.model.units import format_time, to_datetime
from makeway.planning.gangs.admission import missing_claim
from makeway.sandbox import objects
from tests.harness.api import Obj
from tests.unit.virtual.api_server import FakeApiClient, FakeApiServer, denial, merged
from tests.unit.virtual.loop import VirtualClock

LOW, HIGH = 10, 1000
STOP_SECONDS = "example.com/stop-seconds"
_BY_NAME = {kind.name: kind for kind in reversed(KINDS)}  # a bare "Workload" is makeway's
_SCHEDULER_DELAY = 0.05


class VirtualCluster:
    def __init__(self, loop):
        self.loop = loop
        self.clock = VirtualClock(loop)
        self.server = FakeApiServer(self.clock)
        self.server.listeners.append(self._changed)
        self.settings = Settings()
        self.scheduling = True
        self._client = FakeApiClient(self.server)
        self._view = Cluster()
        self._cycle = None
        self._operator = None
        self.runtime = None
        self.unmatched = set()
        """The faults that no write has met yet."""

    # The operator, and time

    def start(self, **flags):
        """Start the operator, in place of any that runs. Flags are fields of Settings."""
        self.kill()
        self.settings = Settings(**flags)
        self._operator = self.loop.create_task(self._operate())
        self.run(0.1)

    def kill(self):
        if self._operator:
            self._operator.cancel()
            self.loop.run_until_complete(asyncio.wait([self._operator]))
        self._operator = None

    def run(self, seconds):
        self.loop.run_until_complete(asyncio.sleep(seconds))
        if self._operator and self._operator.done():
            self._operator.result()

    def until(self, condition, within=120):
        __tracebackhide__ = True
        began = self.now
        while not (value := condition()):
            assert self.now < began + within, f"not so in {within} s: {self.records()[-1:]!r}"
            self.run(max(0.02, (self.now - began) / 50))
        return value

    @property
    def now(self):
        return self.clock.now()

    # Objects, spelled as in their manifests

    def create(self, kind, name, *, metadata=None, **fields):
        found = _BY_NAME[kind]
        home = {"namespace": "default"} if found.namespaced else {}
        obj = {**fields, "kind": kind, "metadata": {"name": name, **home, **(metadata or {})}}
        return Obj(self.server.put((found.group, found.plural), obj, "ADDED"))

    def all(self, kind):
        found = _BY_NAME[kind]
        stored = self.server.objects[found.group, found.plural].values()
        return [Obj(obj, kind=kind) for obj in stored]

    def get(self, kind, name=None):
        """`get("Pod", "a")`, or `get(obj)` for its current state."""
        kind, name = (kind, name) if name else (kind["kind"], kind.name)
        stored = self.server.objects[_BY_NAME[kind].group, _BY_NAME[kind].plural]
        return next((Obj(obj, kind=kind) for key, obj in stored.items() if key[1] == name), None)

    def patch(self, obj, **change):
        found = _BY_NAME[obj["kind"]]
        return Obj(self.server.put((found.group, found.plural), merged(self.get(obj), change)))

    def delete(self, obj):
        found = _BY_NAME[obj["kind"]]
        if current := self.get(obj):
            self.server.put((found.group, found.plural), current, "DELETED")

    def node(self, name, *, cpu=1, **options):
        manifest = objects.node(name, cpu=cpu, **options)
        parts = {part: manifest[part] for part in ("metadata", "spec", "status")}
        return self.create("Node", name, **parts)

    def pod(self, name, *, on="", cpu=1, priority=LOW, age=3600, stop=1, labels=None, **more):
        """Running `on` a node, or else new. `more` has `metadata`, and fields of the spec."""
        metadata = {"labels": labels or {}, "annotations": {STOP_SECONDS: str(stop)}}
        container = {"name": "main", "resources": {"requests": {"cpu": str(cpu)}}}
        metadata = merged(metadata, more.pop("metadata", {}))
        spec = {"containers": [container], "priority": priority, "nodeName": on, **more}
        status = _running(self.now - age) if on else {"phase": "Pending"}
        return self.create("Pod", name, metadata=metadata, spec=spec, status=status)

    def urgent(self, name="urgent", *, priority=HIGH, **options):
        """A pod that only makeway preempts for."""
        never = {"priorityClassName": "urgent", "preemptionPolicy": "Never"}
        return self.pod(name, priority=priority, **never, **options)

    def policy(self, name="policy", **protection):
        """Anyone may preempt anyone. Keywords are the fields of one `protect` rule."""
        rule = {"for": {}, "from": {}, "takeOver": ["urgent"]}
        protect = [{"match": {}, **protection}] if protection else []
        spec = {"mode": "Enforce", "preempt": rule, "protect": protect}
        return self.create("PreemptionPolicy", name, spec=spec)

    def budget(self, app, *, allowed, desired=0):
        """Over the label app=APP. Only evictions change its status."""
        status = {
            "observedGeneration": 1,
            "disruptionsAllowed": allowed,
            "desiredHealthy": desired,
            "currentHealthy": desired + allowed,
        }
        spec = {"selector": {"matchLabels": {"app": app}}}
        return self.create("PodDisruptionBudget", app, spec=spec, status=status)

    def gang(self, name, count, *, make=None, **options):
        """A Workload, and its members at the gate: NAME-0 and so on."""
        labels = {keys.WORKLOAD_LABEL: name, "app": name}
        gates = [{"name": keys.WORKLOAD_GATE}]
        owner = {"kind": "ReplicaSet", "name": name, "uid": f"uid-{name}", "controller": True}
        metadata = {"ownerReferences": [{"apiVersion": "apps/v1", **owner}]}
        for index in range(count):
            (make or self.pod)(
                f"{name}-{index}",
                labels=labels,
                schedulingGates=gates,
                metadata=metadata,
                **options,
            )
        return self.create("Workload", name, spec={"podSets": [{"name": "main", "count": count}]})

    def running_gang(self, name, count, **options):
        workload = self.gang(name, count, **options)
        self.until(lambda: self.get(workload).is_true("PodsReady"))
        return workload

    # Admission

    def refuse(self, matches, error=None):
        """Refuse the writes that match. Returns a function that ends the refusal."""
        self.unmatched.add(matches)

        async def admit(write):
            if matches(write):
                self.unmatched.discard(matches)
                raise error or denial()

        self.server.admission.append(admit)
        return lambda: self.server.admission.remove(admit)

    def slow_down(self, matches, seconds):
        self.unmatched.add(matches)

        async def admit(write):
            if matches(write):
                self.unmatched.discard(matches)
                await asyncio.sleep(seconds)

        self.server.admission.append(admit)

    # What has happened

    def writes(self, resource, *, dry_run=False):
        return [w for w in self.server.writes if (w.resource, w.dry_run) == (resource, dry_run)]

    def evicted(self):
        deletes = [write for write in self.writes("pods") if write.method == "DELETE"]
        return sorted(write.name for write in self.writes("pods/eviction") + deletes if write.ok)

    def holds(self):
        nodes = self.all("Node")
        return sorted(n.name for n in nodes if any(t["key"] == keys.HOLD_TAINT for t in n.taints))

    def records(self, phase=None):
        """The status of each Preemption, oldest first."""
        found = (Obj(each.status) for each in self.all("Preemption"))
        return [_Status(status) for status in found if phase in (None, status["phase"])]

    def record(self, phase, within=120):
        """Run until there is a Preemption in that phase, and return its status."""
        __tracebackhide__ = True
        return self.until(lambda: self.records(phase), within)[-1]

    def events(self, name, reason=None):
        """The messages of the Events about the object of that name, as one text."""
        return "\n".join(
            event["message"]
            for event in self.server.objects["", "events"].values()
            if event["involvedObject"]["name"] == name and reason in (None, event["reason"])
        )

    def view(self):
        """What the command line would read."""
        operator = Operator(self.settings, True, "leader" if self._operator else "")
        capture = self.loop.run_until_complete(take_capture(self._client, operator))
        return view_of(msgspec.structs.replace(capture, taken_at=to_datetime(self.now)))

    def explain(self, target):
        return Obj(json.loads(msgspec.json.encode(explain_named(self.view(), target, "default"))))

    async def _operate(self):
        client, clock, settings = self._client, self.clock, self.settings
        cache, events = Cache(client, settings.namespace), Events(client, clock=clock)
        api = Api(client, cache, on_refusal=events.write_refused)
        standby = Runtime(
            settings=settings,
            api=api,
            cache=cache,
            queue=WorkQueue(lambda: False),
            reservations=Reservations(),
            events=events,
            rate_limit=RateLimit(settings.max_evictions_per_minute, clock),
            leadership=SimpleNamespace(leading=True),
            webhook_api=api,
            clock=clock,
        )
        term = LeaderTerm(standby, CONTROLLERS)
        self.runtime = term.runtime
        async with asyncio.TaskGroup() as tasks:
            for job in (*cache.jobs(), events.run(), term.run(since=0)):
                tasks.create_task(job)

    # The scheduler and the kubelets. The scheduler never preempts, and allocates no device.

    def _changed(self, plural, obj, event):
        if plural not in ("pods", "nodes"):
            return
        kind = KIND_OF[Pod if plural == "pods" else Node]
        slim = kind.slim(msgspec.convert(obj, kind.manifest))
        old = self._view.get(kind.stored, slim.key)
        if event == "DELETED":
            self._view.remove(kind.stored, slim.key)
        else:
            self._view.put(slim)
            if plural == "pods" and slim.terminating and not (old and old.terminating):
                seconds = float(obj["metadata"]["annotations"][STOP_SECONDS])
                self.loop.call_later(seconds, self.delete, Obj(obj))
        self._cycle = self._cycle or self.loop.call_later(_SCHEDULER_DELAY, self._schedule)

    def _schedule(self):
        self._cycle = None
        waiting = [pod for pod in self._view.indexed(Pod, "waiting").values() if not pod.gates]
        waiting = [pod for pod in waiting if not missing_claim(self._view, [pod])]
        for pod in sorted(waiting, key=lambda pod: (-pod.priority, pod.key)):
            obj = self.get("Pod", pod.name)
            if node := self.scheduling and not pod.needs.claims and self._node_for(pod):
                status = {**_running(self.now), "nominatedNodeName": None}
                self.patch(obj, spec={"nodeName": node}, status=status)
            elif pod.unschedulable_since is None:
                condition = _condition("PodScheduled", "False", self.now, reason="Unschedulable")
                self.patch(obj, status={"conditions": [condition]})

    def _node_for(self, pod):
        fitter, states = Fitter(self._view, pod, StepLimit(100_000)), self._view.states
        return next((name for name in sorted(states) if fitter.fits(states[name])), None)


class _Status(Obj):
    __repr__ = dict.__repr__

    @property
    def states(self):
        return {victim["name"]: victim["state"] for victim in self.get("victims", ())}

    @property
    def refusals(self):
        return [(each["write"], each["name"]) for each in self.get("refusals", ())]


def _condition(type_, status, since, **more):
    return {"type": type_, "status": status, "lastTransitionTime": format_time(since), **more}


def _running(since):
    conditions = [_condition(type_, "True", since) for type_ in ("PodScheduled", "Ready")]
    return {"phase": "Running", "startTime": format_time(since), "conditions": conditions}


@contextlib.contextmanager
def virtual_cluster(loop):
    cluster = VirtualCluster(loop)
    cluster.create("Namespace", "default")
    cluster.create("PriorityClass", "urgent", value=HIGH, preemptionPolicy="Never")
    try:
        yield cluster
    finally:
        cluster.kill()
