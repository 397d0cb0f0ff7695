"""What the operator leaves behind for `explain` and `report`, over days of virtual time."""

import pytest
from msgspec.structs import replace

from makeway.cli.explain.explanation import explain_named
from makeway.cli.report.totals import report_of
from makeway.cli.snapshot.one_namespace import view_of_namespace
from makeway.kube.actions.owner_events import owner_to_tell
from makeway.model.errors import MakewayError
from tests.unit.controllers.conftest import virtual  # noqa: F401
from tests.unit.virtual.api_server import FakeApiClient

HOUR = 3600


@pytest.fixture
def cluster(request):
    """One full node. Events expire an hour after their last write, as in an API server."""
    cluster = request.getfixturevalue("virtual")
    cluster.node("a")
    events = cluster.server.objects["", "events"]

    def expire(key, event):
        if events.get(key) is event:
            del events[key]

    def written(plural, event, _):
        if plural == "events":
            key = event["metadata"]["namespace"], event["metadata"]["name"]
            cluster.loop.call_later(HOUR, expire, key, event)

    cluster.server.listeners.append(written)
    return cluster


def start(cluster, **flags):
    cluster.start(**flags)
    runtime = cluster.runtime
    runtime.events.owner_to_tell = lambda obj, why: owner_to_tell(runtime.cluster, obj, why)


def skip(cluster, seconds):
    """With the operator down, since a day of idle watches is slow even on virtual time."""
    settings = cluster.settings
    cluster.kill()
    cluster.run(seconds)
    start(cluster, record_ttl=settings.record_ttl)
    cluster.run(2)


def owned_by(kind, name):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": True}
    return {"ownerReferences": [owner]}


def as_tenant(cluster, target):
    reading = view_of_namespace(FakeApiClient(cluster.server), "default")
    view = cluster.loop.run_until_complete(reading)
    return explain_named(view, target, "default")


def report(cluster):
    return report_of(cluster.view(), cluster.now - 168 * HOUR)


def test_why_did_my_pod_die_is_answered_the_next_day_and_then_no_more(cluster):
    cluster.pod("train-x2k4p", on="a", metadata=owned_by("Job", "train"))
    cluster.policy()
    start(cluster)
    cluster.urgent(metadata={"namespace": "secret-team"})
    cluster.record("Succeeded")
    cluster.run(1)
    skip(cluster, HOUR / 2)
    assert len(as_tenant(cluster, "job/train").evictions) == 1  # of three Events

    skip(cluster, 24 * HOUR)
    cluster.run(HOUR + 60)  # the Event is there only if it has been renewed

    by_pod, by_job = as_tenant(cluster, "train-x2k4p"), as_tenant(cluster, "job/train")
    assert (
        (by_pod.outcome, by_pod.policy) == (by_job.outcome, by_job.policy) == ("Evicted", "policy")
    )
    assert "to make room for work in another namespace, of priority 1000" in by_pod.summary
    assert [each.pod for each in by_job.evictions] == ["train-x2k4p"]
    (as_administrator,) = cluster.explain("job/train")["evictions"]
    assert as_administrator["summary"].endswith("for Pod secret-team/urgent.")

    skip(cluster, 24 * HOUR)
    with pytest.raises(MakewayError, match="no record of an eviction"):
        as_tenant(cluster, "job/train")


def test_an_owner_is_told_of_its_own_pods_only(cluster):
    cluster.pod("db-0", on="a", metadata=owned_by("StatefulSet", "db"))
    cluster.policy(notice="1m")
    start(cluster)
    cluster.urgent("web-0", metadata=owned_by("StatefulSet", "web"))
    cluster.run(5)

    for answer in (
        as_tenant(cluster, "sts/db"),
        explain_named(cluster.view(), "sts/db", "default"),
    ):
        assert (answer.to_be_evicted, answer.summary[:9]) == (True, "Pod db-0:")
    waiting = as_tenant(cluster, "statefulset/web")
    assert (waiting.outcome, waiting.policy, waiting.victims) == ("Preempt", "policy", ())

    cluster.record("Succeeded")
    cluster.run(1)
    assert "Pod db-0: Evicted to make room for Pod web-0" in cluster.events("db", "Preempted")
    assert "Pod web-0: Evicting 1 pod" in cluster.events("web", "Preempting")
    assert as_tenant(cluster, "sts/web").evictions == ()
    cluster.pod("db-0", metadata=owned_by("StatefulSet", "db"))
    cluster.run(1)
    assert as_tenant(cluster, "sts/db").summary.startswith("It has lost 1 pod. Pod db-0: ")
    assert "removed an earlier pod of this name" in as_tenant(cluster, "db-0").notes[-1]
    with pytest.raises(MakewayError, match="there is no Job db"):
        as_tenant(cluster, "job/db")


def test_a_job_whose_pods_were_a_gang_is_found_by_their_names(cluster):
    cluster.pod("train-0-x2k4p", on="a", labels={"run": "1"}, metadata=owned_by("Job", "train"))
    cluster.policy(groupBy=["run"])
    start(cluster)
    cluster.urgent()
    cluster.record("Succeeded")
    skip(cluster, 2 * HOUR)

    assert as_tenant(cluster, "job/train").outcome == "Evicted"
    without_events = replace(cluster.view(), removals=())
    assert explain_named(without_events, "job/train", "default").outcome == "Evicted"


def test_a_blocked_preemptor_is_told_why_and_counted_once_across_a_restart(cluster):
    cluster.pod("kept", on="a")
    cluster.policy(preemptible=False)
    start(cluster)
    cluster.urgent("first")
    cluster.run(5)
    skip(cluster, 2 * HOUR)
    cluster.urgent("second")
    cluster.run(5)

    assert [reason.code for reason in as_tenant(cluster, "first").reasons] == ["NotPreemptible"]
    assert [(row.reason, row.preemptors) for row in report(cluster).blocked] == [
        ("NotPreemptible", 2)
    ]


def test_dry_runs_are_closed_and_kept_and_count_each_victim_once(cluster):
    victim = cluster.pod("batch", on="a", age=2 * HOUR, metadata=owned_by("Job", "train"))
    cluster.patch(cluster.policy(), spec={"mode": "DryRun"})
    start(cluster)
    for name in ("first", "second"):
        waiter = cluster.urgent(name)
        cluster.run(60)
        cluster.delete(waiter)
    cluster.urgent("third")
    cluster.run(60)
    cluster.delete(victim)
    cluster.run(5)
    skip(cluster, 24 * HOUR)

    records = cluster.records("DryRun")
    assert [each["reason"] for each in records] == ["PreemptorGone", "PreemptorGone", "Bound"]
    assert all({"owner", "startedAt"} <= each["victims"][0].keys() for each in records)
    totals = report(cluster).dry_run_totals
    assert (totals.preemptions, totals.evictions, cluster.evicted()) == (3, 1, [])
    assert totals.node_hours_lost == pytest.approx(2, abs=0.01)
    assert totals.seconds_waited == pytest.approx(180, abs=5)


def test_a_dry_run_outlives_the_ttl_while_its_pod_waits_and_then_expires(cluster):
    cluster.pod("batch", on="a")
    cluster.patch(cluster.policy(), spec={"mode": "DryRun"})
    start(cluster, record_ttl=60)
    waiter = cluster.urgent()
    cluster.run(200)
    cluster.delete(waiter)

    cluster.run(50)
    assert len(cluster.records()) == 1
    cluster.run(20)
    assert (cluster.records(), bool(report(cluster).expired_before)) == ([], True)


@pytest.mark.parametrize(("most", "kept"), [(None, 3), (3, 3), (2, 2)])
def test_records_beyond_max_records_go_oldest_first_and_the_report_says_so(cluster, most, kept):
    cluster.policy()
    start(cluster, max_records=most)
    for number in range(3):
        cluster.pod(f"batch-{number}", on="a")
        waiter = cluster.urgent(f"urgent-{number}")
        cluster.run(10)
        cluster.delete(waiter)

    names = [record["victimNames"] for record in cluster.records()]
    assert names == [f"default/batch-{number}" for number in range(3 - kept, 3)]
    assert bool(report(cluster).expired_before) == bool(most)


@pytest.mark.parametrize(
    ("pod", "owner", "other"),
    [
        ("sweep-2-x2k4p", owned_by("Job", "sweep-2"), "job/sweep"),
        ("web-0", owned_by("Job", "web-0"), "statefulset/web"),
    ],
)
def test_an_owner_is_not_given_the_losses_of_one_with_a_similar_name(cluster, pod, owner, other):
    cluster.pod(pod, on="a", metadata=owner)
    cluster.policy()
    start(cluster)
    cluster.urgent()
    cluster.record("Succeeded")
    cluster.run(1)

    own = as_tenant(cluster, f"job/{owner['ownerReferences'][0]['name']}")
    assert [each.pod for each in own.evictions] == [pod]
    with pytest.raises(MakewayError, match="no record of an eviction"):
        as_tenant(cluster, other)


@pytest.mark.parametrize("backoff_limit", [0, 6])
def test_a_tenant_is_told_the_next_day_that_an_eviction_failed_its_job(cluster, backoff_limit):
    spec = {"backoffLimit": backoff_limit, "template": {"spec": {"restartPolicy": "Never"}}}
    job = cluster.create("Job", "train", spec=spec)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": True}
    owners = [{**owner, "uid": job["metadata"]["uid"]}]
    cluster.pod("train-x2k4p", on="a", metadata={"ownerReferences": owners})
    cluster.policy()
    start(cluster)
    cluster.urgent()
    cluster.record("Succeeded")
    skip(cluster, 24 * HOUR)

    cause = "evicted pod train-x2k4p, which was expected to fail Job train for good"
    for explain in (as_tenant, lambda _, target: explain_named(cluster.view(), target, "default")):
        assert (cause in str(explain(cluster, "job/train").notes)) == (backoff_limit == 0)
        with pytest.raises(MakewayError) as of_another_pod:
            explain(cluster, "train-b7n9q")
        assert (cause in str(of_another_pod.value)) == (backoff_limit == 0)
