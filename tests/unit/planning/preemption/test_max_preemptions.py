"""`maxPreemptions`: what counts towards it, for whom, and for how long."""

import msgspec
import pytest

from makeway.model.owners import ReplicaSet
from makeway.model.preemption import Preemption
from makeway.model.preemption_storage import summary_of
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.units import format_time
from makeway.planning.preemption.planner import decide
from makeway.planning.preemption.preemptor import preemptor_of
from makeway.planning.preemption.records import draft
from makeway.planning.preemption.validation import recheck
from makeway.planning.preemption.victims.max_preemptions import counts_towards_a_limit
from tests.unit.builders import NOW, build, node, pod
from tests.unit.gang_builders import kueue_pod, kueue_workload, owned_by, running_gang
from tests.unit.planning.preemption.scene import codes, decision, policy, snapshot, urgent, victims


def limit(count, per="1h"):
    return {"maxPreemptions": {"count": count, "per": per}}


def replica(name, on):
    return pod(name, on=on, cpu=4, metadata={"ownerReferences": [owned_by("ReplicaSet", "web-1")]})


WEB = [
    node("a"),
    build(ReplicaSet, "web-1", metadata={"ownerReferences": [owned_by("Deployment", "web")]}),
    replica("web-a", "a"),
]


def record(ago, *, phase="Succeeded", pods=1, owner="web", **victim):
    at = format_time(NOW - ago)
    victim = {
        "namespace": "default",
        "owner": owned_by("Deployment", owner),
        "state": "Evicted",
        "evictedAt": at,
        **victim,
    }
    gone = [{"name": f"gone-{i}", "uid": f"uid-{ago}-{i}", **victim} for i in range(pods)]
    spec = {"preemptor": {"uid": f"uid-preemptor-{ago}"}}
    status = {"phase": phase, "victims": gone, "finishedAt": at}
    return build(Preemption, f"try-{ago}", spec=spec, status=status)


@pytest.fixture(params=["in the operator", "on the command line"])
def allowed(request):
    """The operator keeps only summaries of finished records."""

    def check(rules, records, objects=WEB):
        if request.param == "in the operator":
            records = [summary_of(each) or each for each in records]
        decided = decision(objects, policy(protect=rules), records, urgent(cpu=4))
        assert decided.plan or codes(decided)[0] == "MaxPreemptions"
        return bool(decided.plan)

    return check


@pytest.mark.parametrize(
    ("rules", "ages", "expected"),
    [
        ([], [1, 2, 3], True),
        ([limit(1)], [], True),
        ([limit(2)], [10], True),
        ([limit(2)], [10, 20], False),
        ([limit(2)], [10, 3600], False),
        ([limit(2)], [10, 3601], True),
        ([limit(5), limit(2)], [10, 20], False),
        ([limit(2), limit(3, "24h")], [4000, 5000], True),
        ([limit(2), limit(3, "24h")], [4000, 5000, 6000], False),
    ],
)
def test_every_limit_holds_for_its_own_period(allowed, rules, ages, expected):
    assert allowed(rules, list(map(record, ages))) == expected


@pytest.mark.parametrize(
    ("earlier", "counts"),
    [
        (record(9, phase="Abandoned"), True),
        (record(9, phase="Waiting"), True),
        (record(9, state="Deleted"), True),
        (record(9, phase="Evicting", state="Planned"), True),
        (record(9, phase="DryRun", state="Planned"), False),
        (record(9, state="Spared"), False),
        (record(9, state="Gone"), False),
        (record(9, action="Replace"), False),
        (record(9, action="Restart", phase="Evicting"), False),
        (record(9, owner="other"), False),
        (record(9, namespace="other"), False),
    ],
)
def test_only_evictions_of_the_owners_pods_count(allowed, earlier, counts):
    assert allowed([limit(1)], [earlier]) != counts


def test_a_preemption_counts_once_however_many_pods_it_took(allowed):
    assert allowed([limit(2)], [record(9, pods=8)])


def test_a_gang_is_one_owner_and_a_pod_without_one_has_no_limit(allowed):
    gang = [node("a"), *running_gang("train", "a", "a", cpu=2)]
    assert not allowed([limit(1)], [record(9, owner="train")], gang)
    assert allowed([limit(1)], [record(9)], [node("a"), pod("bare", on="a", cpu=4)])


def test_a_job_keeps_its_count_when_kueue_gives_it_a_new_workload(allowed):
    job = [owned_by("Job", "train")]
    member = kueue_pod("resized", "member", on="a", cpu=4, metadata={"ownerReferences": job})
    objects = [node("a"), kueue_workload("resized", 1, owners=job), member]
    assert not allowed([limit(1)], [record(9, owner="train")], objects)


def test_a_costlier_victim_of_another_owner_goes_instead():
    other = node("b"), pod("other", on="b", cpu=4, priority=500)
    decided = decision(WEB, other, policy(protect=[limit(1)]), record(9), urgent(cpu=4))
    assert victims(decided) == ["other"]


def test_the_refusal_names_the_owner_and_when_it_ends():
    records = [record(ago) for ago in (10, 600, 900)]
    decided = decision(WEB, policy("fair", protect=[limit(2)]), records, urgent(cpu=4))
    assert decided.wake_at == NOW + 3001
    assert decided.reasons[0].message() == (
        "the owner default/web of pods in the way has reached its maxPreemptions: policy fair"
        f" allows the Deployment 2 per 1h, so no more until {format_time(NOW + 3001)} (1 node)"
    )
    assert "web" not in decided.reasons[0].message("another-namespace")


def rival_plan(priority=1000, **fields):
    victim, rival = replica("web-b", "b"), urgent("rival", cpu=4, priority=priority)
    fields = {"assignments": (PodAssignment(rival, "b"),), **fields}
    return [node("b"), victim, rival], Reservation(priority=priority, victims=(victim,), **fields)


@pytest.mark.parametrize(
    ("rival", "counts"),
    [
        (rival_plan(), True),
        (rival_plan(under_notice=True), True),
        (rival_plan(999, under_notice=True), False),
        (rival_plan(assignments=()), False),
    ],
    ids=["evicting", "under notice", "lower and under notice", "a drain"],
)
def test_a_plan_that_goes_first_counts_before_it_has_evicted(rival, counts):
    objects, reservation = rival
    wanting = urgent(cpu=4, nodeSelector={"kubernetes.io/hostname": "a"})
    rules = policy(protect=[limit(1)])
    decided = decision(WEB, objects, rules, wanting, reservations=[reservation])
    assert decided.blocked_by("MaxPreemptions") == counts
    assert not counts or "under way" in decided.reasons[0].detail


def test_an_open_preemption_does_not_count_against_itself_but_yields_to_a_new_count():
    view = snapshot(WEB, policy(protect=[limit(1)]), urgent(cpu=4))
    preemptor = preemptor_of(urgent(cpu=4))
    own = draft(view, preemptor, decide(view, preemptor).plan, {})
    half_done = (*record(1).status.victims, *own.status.victims)
    own = msgspec.structs.replace(
        own, status=msgspec.structs.replace(own.status, victims=half_done)
    )
    view.cluster.put(own)
    assert recheck(view, preemptor, own).broken is None
    view.cluster.put(record(9))
    assert recheck(view, preemptor, own).broken.code == "MaxPreemptions"


@pytest.mark.parametrize(("ago", "kept"), [(3600, True), (3601, False)])
def test_a_record_is_needed_for_as_long_as_a_limit_looks_back(ago, kept):
    cluster = snapshot(policy(protect=[limit(1, "1m"), limit(9)])).cluster
    assert counts_towards_a_limit(cluster, summary_of(record(ago)), NOW) == kept


@pytest.mark.parametrize(
    "rule", [limit(0), limit(1, "0s"), limit(1, "1d"), {"weight": -1}, {"weight": 1001}]
)
def test_a_value_out_of_range_is_refused(rule):
    with pytest.raises(msgspec.ValidationError):
        policy(protect=[rule])
