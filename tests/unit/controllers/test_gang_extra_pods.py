"""A Workload that waits has pods beyond its count too, and they may be why it waits for good."""

from makeway.model import keys


def deployment_pod(virtual, name, revision, cpu):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"web-{revision}"}
    return virtual.pod(
        name,
        cpu=cpu,
        labels={keys.WORKLOAD_LABEL: "web"},
        schedulingGates=[{"name": keys.WORKLOAD_GATE}],
        metadata={"ownerReferences": [{**owner, "uid": revision, "controller": True}]},
    )


def test_a_rollout_that_would_make_a_waiting_gang_fit_is_named(virtual):
    virtual.node("a", cpu=2)
    virtual.start()
    too_large = [deployment_pod(virtual, f"old-{i}", "old", cpu=8) for i in range(2)]
    workload = virtual.create("Workload", "web", spec={"podSets": [{"count": 2}]})
    virtual.run(5)

    deployment_pod(virtual, "new-0", "new", cpu=1)

    advice = virtual.until(lambda: virtual.events("web", "ExtraPods"))
    assert "strategy: Recreate" in advice and "maxUnavailable" not in advice
    assert virtual.get(workload).condition("ExtraPods")["reason"] == "Rollout"
    assert "strategy: Recreate" in virtual.explain("new-0")["summary"]
    writes = len(virtual.writes("workloads/status"))
    virtual.run(100)
    assert len(virtual.writes("workloads/status")) == writes

    for pod in too_large:
        virtual.delete(pod)
    deployment_pod(virtual, "new-1", "new", cpu=1)
    virtual.until(lambda: virtual.get(workload).is_true("PodsReady"))
    assert not virtual.get(workload).is_true("ExtraPods")
