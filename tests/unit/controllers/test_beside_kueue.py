"""The controllers beside a Kueue whose part the test plays."""

from copy import copy
from datetime import datetime

import pytest

from makeway.model.units import format_time
from tests.harness.api import Obj
from tests.unit.gang_builders import on_hosts
from tests.unit.virtual.api_server import merged

WORKLOADS = "kueue.x-k8s.io", "workloads"
HOSTNAME = "kubernetes.io/hostname"
KEPT_OUT = "makeway.dev/KeptOut"
OWNER = {"apiVersion": "example.com/v1", "kind": "Run", "name": "run", "uid": "uid-run"}
OWNED = {"ownerReferences": [{**OWNER, "controller": True}]}
REPLACED = {"type": "Finished", "status": "True", "reason": "WorkloadSliceReplaced"}


class Job:
    """An admitted Workload, with a pod of one CPU for each of those nodes."""

    def __init__(self, virtual, name, *nodes, topology=True, bound=True, spec=None, **options):
        self.virtual, self.name, self.options = virtual, name, options
        container = {"name": "main", "resources": {"requests": {"cpu": "1"}}}
        template = {"spec": {"containers": [container], **(spec or {})}}
        assignment = {"name": "main", "flavors": {"cpu": "flavor"}}
        assignment |= {"topologyAssignment": on_hosts(*nodes)} if topology else {}
        admitted = {"type": "Admitted", "status": "True"}
        workload = {
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"podSets": [{"name": "main", "count": len(nodes), "template": template}]},
            "status": {
                "admission": {"podSetAssignments": [assignment]},
                "conditions": [{**admitted, "lastTransitionTime": format_time(virtual.now)}],
            },
        }
        virtual.server.put(WORKLOADS, workload, "ADDED")
        self.pods = []
        for node in nodes:
            self.add_pod(**{"on": node} if bound else {"nodeSelector": {HOSTNAME: node}})

    def add_pod(self, **options):
        metadata = {"annotations": {"kueue.x-k8s.io/workload": self.name}}
        name = f"{self.name}-{len(self.pods)}"
        self.pods.append(self.virtual.pod(name, metadata=metadata, **self.options, **options))

    @property
    def workload(self):
        return Obj(self.virtual.server.objects[WORKLOADS]["default", self.name])

    @property
    def kept_out(self):
        at = self.workload.at("status.requeueState.requeueAt")
        delayed = bool(at) and datetime.fromisoformat(at).timestamp() > self.virtual.now
        assert delayed == self.workload.is_true(KEPT_OUT)
        return delayed

    def patch(self, **status):
        self.virtual.server.put(WORKLOADS, merged(self.workload, {"status": status}))

    def stop_when_asked(self):
        self.virtual.until(lambda: self.workload.is_true("Evicted"))
        for pod in filter(None, map(self.virtual.get, self.pods)):
            self.virtual.server.terminate(pod)
        self.patch(admission=None)


def taints_written(virtual):
    return [t for write in virtual.writes("nodes") for t in write.body["spec"]["taints"] or ()]


def test_a_bystanders_node_is_nominated_before_the_eviction_and_never_tainted(virtual):
    virtual.node("a", cpu=2)
    Job(virtual, "bystander", "a", priority=5000)
    virtual.pod("victim", on="a", stop=20)
    virtual.policy()
    allow = virtual.refuse(lambda write: write.resource == "pods/status")
    virtual.start()
    virtual.urgent()
    virtual.run(5)
    assert virtual.evicted() == []

    allow()

    record = virtual.record("Succeeded")
    assert virtual.evicted() == ["victim"]
    assert taints_written(virtual) == []
    assert set(record.refusals) == {("Nomination", "urgent")}
    assert "makeway.dev/before-hold" not in virtual.get("Node", "a").annotations


def test_the_taint_goes_at_once_for_a_workload_that_is_assigned_as_it_comes(virtual):
    virtual.node("a", cpu=2)
    virtual.pod("victim", on="a", cpu=2, stop=20)
    virtual.policy()
    virtual.start()
    virtual.urgent()
    virtual.record("Waiting")
    assert virtual.holds() == ["a"]

    Job(virtual, "late", "a", bound=False, priority=5000)

    virtual.until(lambda: not virtual.holds(), within=0.05)
    assert virtual.record("Succeeded").refusals == []


def test_a_victim_is_tainted_only_once_stopped_and_stays_out_until_the_preemptor_is_bound(virtual):
    virtual.node("a")
    job = Job(virtual, "train", "a", stop=20)
    virtual.policy(notice="10s")
    virtual.start()
    virtual.urgent()
    virtual.run(8)
    assert virtual.records("Notifying")
    assert taints_written(virtual) == []

    job.stop_when_asked()

    virtual.until(virtual.holds, within=0.05)
    message = job.workload.condition("Evicted")["message"]
    virtual.start()
    virtual.run(15)
    assert job.kept_out
    virtual.record("Succeeded")
    virtual.until(lambda: not job.kept_out, within=1)
    assert job.workload.condition("Evicted")["message"] != message, "or Kueue does not look again"


def test_a_workload_that_cannot_start_gives_way_before_and_after_the_eviction(virtual):
    virtual.node("a")
    virtual.pod("victim", on="a", stop=20)
    stuck = Job(virtual, "stuck", "a", bound=False)
    virtual.policy()
    virtual.start()
    virtual.urgent()
    stuck.stop_when_asked()
    virtual.record("Waiting")

    late = Job(virtual, "late", "a", bound=False)
    late.stop_when_asked()

    assert stuck.kept_out and late.kept_out
    record = virtual.record("Succeeded")
    assert record.states == dict.fromkeys(["victim", "stuck-0", "late-0"], "Evicted")


def test_what_held_for_one_admission_is_reset_with_the_stop(virtual):
    virtual.node("a")
    job = Job(virtual, "train", "a")
    job.patch(admissionChecks=[{"name": "nodes", "state": "Ready"}], unhealthyNodes=[{"name": "b"}])
    virtual.policy()
    virtual.start()
    virtual.urgent()

    job.stop_when_asked()

    (check,) = job.workload.at("status.admissionChecks")
    assert (check["name"], check["state"]) == ("nodes", "Pending")
    assert job.kept_out and not job.workload.at("status.unhealthyNodes")


def test_a_workload_that_may_not_be_stopped_is_asked_once(virtual):
    virtual.node("a")
    virtual.pod("victim", on="a", stop=20)
    virtual.policy()
    virtual.refuse(lambda write: write.resource == "workloads/status")
    virtual.start()
    virtual.urgent()
    virtual.record("Waiting")

    Job(virtual, "late", "a", bound=False)

    virtual.record("Succeeded")
    assert len(virtual.writes("workloads/status")) == 1


def resized(virtual, job):
    """The Job has grown, and its next Workload waits for quota."""
    virtual.server.put(WORKLOADS, merged(job.workload, {"metadata": OWNED}))
    larger = copy(job)
    larger.name = f"{job.name}-larger"
    replaces = {"kueue.x-k8s.io/workload-slice-replacement-for": f"default/{job.name}"}
    metadata = {"name": larger.name, "namespace": "default", "annotations": replaces, **OWNED}
    (pod_set,) = job.workload.at("spec.podSets")
    spec = {"podSets": [{**pod_set, "count": pod_set["count"] + 1}]}
    virtual.server.put(WORKLOADS, {"metadata": metadata, "spec": spec}, "ADDED")
    return larger


@pytest.mark.parametrize("operator", ["runs", "restarts", "is back too late"])
def test_a_stop_passes_to_the_workload_that_a_resize_has_queued(virtual, operator):
    virtual.node("a")
    job = Job(virtual, "train", "a", topology=False, stop=20)
    larger = resized(virtual, job)
    virtual.policy()
    virtual.start()
    virtual.urgent()
    virtual.until(lambda: job.workload.is_true("Evicted"))
    if operator == "is back too late":
        job.patch(requeueState={"requeueAt": format_time(virtual.now - 1)})

    job.patch(conditions=[*job.workload.at("status.conditions"), REPLACED])
    if operator != "runs":
        virtual.start()

    virtual.run(5)
    assert not job.kept_out
    assert larger.workload.is_true("Evicted") == larger.kept_out == (operator != "is back too late")
    if larger.kept_out:
        larger.stop_when_asked()
        virtual.record("Succeeded")
        virtual.until(lambda: not larger.kept_out, within=1)


def test_a_job_that_has_grown_preempts_though_its_last_workload_ends_just_then(virtual):
    virtual.node("a", cpu=2)
    urgent = {"priority": 1000, "priorityClassName": "urgent", "preemptionPolicy": "Never"}
    job = Job(virtual, "train", "a", topology=False, **urgent)
    virtual.patch(job.pods[0], metadata=OWNED)
    virtual.pod("victim", on="a")
    larger = resized(virtual, job)
    virtual.policy()
    virtual.start()
    larger.patch(**job.workload.status)
    virtual.run(2)

    job.add_pod()
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    refused["lastTransitionTime"] = format_time(virtual.now)
    virtual.patch(job.pods[1], metadata=OWNED, status={"conditions": [refused]})
    virtual.run(0.02)
    job.patch(conditions=[*job.workload.at("status.conditions"), REPLACED])

    virtual.until(virtual.evicted, within=5)


def half_alive(virtual, *, change=lambda job: None, **options):
    virtual.create("ResourceFlavor", "flavor", spec={"nodeLabels": {"pool": "main"}})
    lost, _ = (virtual.node(name, labels={"pool": "main"}) for name in "ab")
    job = Job(virtual, "train", "a", "b", **{"topology": False, **options})
    change(job)
    policy = virtual.create("TaintPolicy", "taints", spec={"mode": "Enforce", "match": {}})
    virtual.start()
    virtual.run(2)
    virtual.patch(lost, spec={"taints": [{"key": "broken", "effect": "NoExecute"}]})
    virtual.delete(job.pods[0])
    virtual.run(2)
    job.add_pod()
    job.stop_when_asked()
    return job, policy


def test_after_a_lost_node_it_stays_out_until_all_of_it_fits_its_flavor(virtual):
    job, _ = half_alive(virtual)
    virtual.node("foreign", cpu=8)

    virtual.run(700)
    virtual.start()
    virtual.run(700)

    assert job.kept_out
    assert len(virtual.writes("workloads/status")) <= 6, "the stop, and a renewal every 5 minutes"
    assert "until all its pods would fit" in virtual.events("train", "KeptOut")
    virtual.node("spare", labels={"pool": "main"})
    virtual.until(lambda: not job.kept_out, within=10)


def test_a_toleration_that_its_pods_get_on_creation_counts(virtual):
    job, _ = half_alive(virtual, tolerations=[{"key": "nvidia.com/gpu", "operator": "Exists"}])
    spare = virtual.node("spare")
    taints = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
    virtual.run(10)
    assert job.kept_out

    virtual.patch(spare, metadata={"labels": {"pool": "main"}}, spec={"taints": taints})

    virtual.until(lambda: not job.kept_out, within=10)


def test_one_that_was_admitted_in_part_needs_room_for_that_part(virtual):
    def ask_for_more(job):
        (pod_set,) = job.workload.at("spec.podSets")
        (assignment,) = job.workload.at("status.admission.podSetAssignments")
        spec = {"podSets": [{**pod_set, "count": 8, "minCount": 2}]}
        virtual.server.put(WORKLOADS, merged(job.workload, {"spec": spec}))
        job.patch(admission={"podSetAssignments": [{**assignment, "count": 2}]})

    job, _ = half_alive(virtual, change=ask_for_more)
    virtual.run(10)
    assert job.kept_out

    virtual.node("spare", labels={"pool": "main"})

    virtual.until(lambda: not job.kept_out, within=10)


@pytest.mark.parametrize(
    ("priority_class", "policy", "let_in"),
    [("", True, False), ("high", False, True), ("urgent", False, False), ("urgent", True, True)],
)
def test_room_that_it_could_preempt_counts(virtual, priority_class, policy, let_in):
    virtual.create("PriorityClass", "high", value=1000)
    job, _ = half_alive(virtual, spec={"priorityClassName": priority_class})
    if policy:
        virtual.policy()

    virtual.pod("batch", on="spare")
    virtual.run(1)
    virtual.node("spare", labels={"pool": "main"})

    virtual.run(30)
    assert job.kept_out != let_in


@pytest.mark.parametrize("undo", ["pause", "no policy", "by hand"])
def test_what_lets_it_back_in(virtual, undo):
    job, policy = half_alive(virtual)
    virtual.run(5)

    if undo == "pause":
        virtual.create("ConfigMap", "makeway-pause", metadata={"namespace": "makeway"})
    elif undo == "no policy":
        virtual.delete(policy)
    else:
        job.patch(requeueState=None)

    virtual.run(1)
    assert not job.kept_out
    assert "Back in its queue" in virtual.events("train", "Requeued")


def test_where_kueue_itself_sees_what_fits_it_is_requeued_at_once(virtual):
    job, _ = half_alive(virtual, topology=True)
    assert not job.kept_out


def test_two_are_not_let_in_for_the_same_room(virtual):
    lost, _ = (virtual.node(name, cpu=2) for name in "ab")
    jobs = [Job(virtual, name, "a", "b", topology=False) for name in "xy"]
    spec = {"mode": "Enforce", "match": {}, "recovery": "Evict"}
    virtual.create("TaintPolicy", "taints", spec=spec)
    virtual.start()
    virtual.run(2)
    virtual.patch(lost, spec={"taints": [{"key": "broken", "effect": "NoExecute"}]})
    for job in jobs:
        job.stop_when_asked()

    virtual.run(20)
    assert sorted(job.kept_out for job in jobs) == [False, True]
    # Kueue has not admitted the first, as for want of quota.
    virtual.until(lambda: not any(job.kept_out for job in jobs), within=60)


def test_one_that_is_deactivated_is_not_said_to_be_requeued(virtual):
    job, _ = half_alive(virtual)

    virtual.server.put(WORKLOADS, merged(job.workload, {"spec": {"active": False}}))

    virtual.run(5)
    assert not job.kept_out
    assert not virtual.events("train", "Requeued")
    assert "requeued" not in job.workload.condition("Evicted")["message"]
