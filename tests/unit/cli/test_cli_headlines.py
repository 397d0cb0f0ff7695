"""What `makeway explain` says first, and what it says of the stock scheduler."""

import contextlib
import io

import pytest

from makeway.cli.drawing import show
from makeway.cli.explain.answer import SubjectRow
from makeway.cli.explain.answer_text import draw_answer
from makeway.cli.explain.documents import Document
from makeway.cli.explain.explanation import explain_named, explain_submission
from makeway.cli.explain.plans import from_decision
from makeway.cli.explain.submission import submit
from makeway.cli.snapshot.capture import View
from makeway.model.core import PriorityClass
from makeway.model.owners import Job
from makeway.model.preemption import Action, Preemption
from makeway.model.reservations import PodAssignment
from makeway.model.units import format_time
from makeway.planning.preemption.plan import Decision, Outcome, Plan, Victim
from tests.unit.builders import NOW, build, node, pod
from tests.unit.planning.preemption.scene import app, budget, policy, snapshot, urgent
from tests.unit.planning.relocation.owners import deployment, relocate

GPU = "nvidia.com/gpu"
SUBJECT = SubjectRow(kind="Pod", namespace="default", name="urgent")


def explain(target, *objects, **settings):
    scene = snapshot(*objects, **settings)
    return explain_named(View(scene.cluster, NOW, scene.settings, "leader"), target, "default")


def text(answer):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        show(draw_answer(answer))
    return [" ".join(line.split()) for line in out.getvalue().splitlines()]


def names(rows):
    return sorted(row.name for row in rows)


def service(count=4, on="a", name="web", **fields):
    fields = {"cpu": 1, "labels": {"app": name}, **fields}
    return [pod(f"{name}-{n}", on=on, **fields) for n in range(count)]


ORDINARY = pod("urgent", cpu=4, priority=1000)
SERVICE = node("a"), service(), budget("web", allowed=1, desired=3)


@pytest.mark.parametrize(
    "policies",
    [
        [],
        [policy(protect=[{"strictBudget": True}])],
        [policy(protect=[{"notice": "5m"}], delay="10h")],
        [policy(protect=[{"preemptible": False}], preempt=False)],
        [policy(protect=[{"guard": True}], mode="DryRun")],
    ],
)
def test_it_says_whom_the_scheduler_will_delete_and_which_budget_that_breaks(policies):
    answer = explain("urgent", *SERVICE, ORDINARY, policies)

    assert (names(answer.scheduler_victims), answer.victims) == (names(service()), ())
    assert sum(victim.overrides_budget for victim in answer.scheduler_victims) == 3
    assert text(answer)[1] == (
        "Left to the scheduler: The stock scheduler, not makeway, will delete 4 pods on a,"
        " which breaks PodDisruptionBudget default/web."
    )
    enforced = [each for each in policies if each.spec.mode == "Enforce"]
    assert any("Set `guard`" in note for note in answer.notes) == bool(enforced)


@pytest.mark.parametrize(
    "objects",
    [
        (ORDINARY, policy(protect=[{"guard": True}])),
        (ORDINARY, policy(protect=[{"guard": True}], preempt=False)),
        (urgent(cpu=4), policy()),
        (pod("urgent", cpu=4),),
        (pod("urgent", cpu=4, priority=1000, schedulerName="other"),),
    ],
    ids=["guarded", "only-guarded", "taken-over", "no-higher", "other-scheduler"],
)
def test_the_scheduler_deletes_nobody_where_it_cannot(objects):
    answer = explain("urgent", *SERVICE, *objects)

    assert (answer.outcome, answer.scheduler_victims) == ("Blocked", ())


@pytest.mark.parametrize(
    ("other", "chosen"),
    [
        ([*service(2, "b", "db", cpu=2), budget("db", allowed=1)], "a"),
        (service(1, "b", "db", cpu=4, priority=11), "a"),
        (service(1, "b", "db", cpu=4, priority=10), "b"),
        (service(2, "b", "db", cpu=2, priority=10, age=60), "b"),
        (service(2, "b", "db", cpu=2, priority=10, age=7200), "a"),
    ],
    ids=["budgets", "priority", "count", "younger", "older"],
)
def test_nodes_are_ranked_as_the_scheduler_ranks_them(other, chosen):
    answer = explain(
        "urgent", node("a"), node("b"), service(2, cpu=2, priority=10), other, ORDINARY
    )

    assert {victim.node for victim in answer.scheduler_victims} == {chosen}
    assert answer.notes == ()


def test_a_tie_is_owned_up_to():
    answer = explain("urgent", node("a"), node("b"), service(), service(4, "b", "db"), ORDINARY)

    assert "may choose victims there" in answer.notes[0]


def test_a_gang_that_exists_is_replaced_and_the_scheduler_takes_its_pods_one_by_one():
    template = {
        "spec": {
            "priorityClassName": "high",
            "containers": [{"name": "c", "resources": {"requests": {"cpu": 4}}}],
        }
    }
    spec = {"mpiReplicaSpecs": {"Worker": {"replicas": 2, "template": template}}}
    job = {
        "apiVersion": "kubeflow.org/v1",
        "kind": "MPIJob",
        "metadata": {"name": "j"},
        "spec": spec,
    }
    own = pod("j-0", on="b", cpu=4, priority=1000, labels={"training.kubeflow.org/job-name": "j"})
    cluster = snapshot(*SERVICE, node("b"), own, build(PriorityClass, "high", value=1000)).cluster

    submission = submit([Document("input", job)], cluster, "default", now=NOW, named=False)
    (answer,) = explain_submission(View(cluster, NOW), submission)

    assert names(answer.scheduler_victims) == names(service())
    assert "It has pods already" in " ".join(answer.notes)


def record(phase="Notifying", **victim):
    victim = {"namespace": "default", "name": "web-0", "uid": "uid-web-0", "node": "a", **victim}
    preemptor = {"kind": "Pod", "namespace": "default", "name": "urgent", "uid": "uid-urgent"}
    status = {"phase": phase, "nodes": [{"name": "a"}], "victims": [{"state": "Planned", **victim}]}
    return build(Preemption, "r", spec={"preemptor": preemptor}, status=status)


def test_a_pod_that_is_about_to_be_evicted_is_told_that_first():
    due = format_time(NOW + 300)

    answer = explain("web-0", *SERVICE, record(evictAt=due))

    assert text(answer)[1] == (
        f"About to go: makeway will evict it from a at {due}, for Pod default/urgent."
    )
    assert (answer.to_be_evicted, "ready-to-evict" in answer.notes[0]) == (True, True)
    assert text(explain("web-1", *SERVICE, record()))[1] == "Fits: It runs on a."


def test_a_dry_run_that_has_ended_threatens_nobody():
    assert explain("web-0", *SERVICE, record("DryRun")).notes == ()


def test_a_gang_on_several_nodes_is_named_with_all_that_it_holds():
    nodes = [node(f"node-{n}", allocatable={GPU: 8}) for n in range(4)]
    gang = [pod(f"t-{n}", on=f"node-{n}", requests={GPU: 8}, labels={"app": "t"}) for n in range(4)]
    grouped = policy(protect=[{"match": app("t"), "groupBy": ["app"]}])

    answer = explain("urgent", nodes, gang, grouped, urgent(requests={GPU: 1}))

    assert answer.summary.endswith(
        "That stops all of default/app=t: 4 pods on 4 nodes, with 32 devices."
    )
    assert "default/t-0 node-0 Evict 0 nvidia.com/gpu=8 8.0 app=t" in text(answer)


def test_a_job_that_fails_for_good_is_named():
    owner = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": "j",
        "uid": "uid-j",
        "controller": True,
    }
    pods = service(metadata={"ownerReferences": [owner]})
    job = build(Job, "j", spec={"backoffLimit": 0, "parallelism": 4})

    answer = explain("urgent", node("a"), pods, job, policy(), urgent(cpu=1))

    assert answer.summary == "Evicting 1 pod makes room on a. That fails Job default/j for good."
    assert (answer.victims[0].owner, answer.victims[0].fails_job) == ("Job/j", "j")
    assert answer.notes == ("Failing Job default/j also costs 3 more running pods.",)


@pytest.mark.parametrize(
    ("others", "notes"),
    [
        (0, ()),
        (8, ("Failing Job default/j also costs 8 more running pods, and their 1.5 device-hours.",)),
    ],
)
def test_what_the_rest_of_a_failing_job_loses_is_told(others, notes):
    job = {"name": "j", "otherPods": others, "otherWorkLostSeconds": 5400}

    assert (
        explain("urgent", *SERVICE, urgent(cpu=1), record(devices=1, failsJob=job)).notes == notes
    )


def test_the_policy_that_permits_an_override_is_named_too():
    rule = {"allowDisruptionByPriorityGreaterThanOrEqual": 1}
    second = policy(name="second", protect=[rule], preempt=False)
    gone = record("Succeeded", state="Deleted", policy="first", policies=["first", "second"])

    before, after = (
        explain("urgent", *SERVICE, urgent(cpu=4), policy(), second),
        explain("web-0", gone),
    )

    assert before.victims[-1].overrides_budget
    assert text(before)[3] == text(after)[3] == "Other policies with a say: second"


MOVE = Victim(pod=pod("web", on="a"), action=Action.REPLACE, to="b")


def test_a_move_shows_its_action_and_its_target():
    victims = MOVE, Victim(pod=pod("batch", on="a"))
    plan = Plan(assignments=(PodAssignment(urgent(), "a"),), victims=victims, policy="p")

    answer = from_decision(SUBJECT, Decision(Outcome.PREEMPT, plan, "a"))

    assert answer.summary == "Moving 1 pod and evicting 1 pod makes room on a."
    assert [(v.action, v.to) for v in answer.victims] == [("Replace", "b"), ("Evict", "")]
    assert text(answer)[-2:] == ["default/web a Replace b 0", "default/batch a Evict 0"]


def test_a_moved_pod_is_not_said_to_be_evicted():
    moving = {"action": "Replace", "to": "b"}

    before = explain("web-0", *SERVICE, record("Evicting", **moving))
    waiter = explain("urgent", *SERVICE, urgent(cpu=1), record("Evicting", **moving))
    after = explain("web-0", record("Succeeded", state="Evicted", **moving))

    assert before.summary.startswith("makeway will move it from a to b")
    assert waiter.summary == "Under way on a: 0 of 1 pod moved."
    assert after.summary.startswith("makeway moved it from a to b")


def fragmented(*rules, recreated=True, **spec):
    """Two nodes with one of two devices free on each, and a pod that wants two."""
    nodes = [node(name, allocatable={GPU: 2}) for name in "ab"]
    fields = {"requests": {GPU: 1}, "priority": 1000}
    bare = [pod(f"web-{name}", on=name, **fields) for name in "ab"]
    pods = deployment("web", "a", "b", **fields, **spec) if recreated else bare
    return explain("urgent", nodes, pods, policy(), urgent(requests={GPU: 2}), *rules)


RELOCATE = relocate()


def test_where_enough_is_free_it_says_which_moves_would_help_and_a_rule_then_makes_them():
    without_rule, with_rule = fragmented(), fragmented(RELOCATE)

    assert without_rule.summary.endswith("but no node has it. Moving 1 pod would make room.")
    assert without_rule.helpful_moves[0].to == with_rule.victims[0].to != with_rule.node
    assert with_rule.summary.startswith("Moving 1 pod makes room")
    assert with_rule.victims[0].action == "Replace"


@pytest.mark.parametrize("rules", [(), (RELOCATE,)], ids=["no-rule", "rule"])
def test_nor_does_it_ask_for_more_capacity_if_nothing_can_be_moved(rules):
    answer = fragmented(*rules, recreated=False)

    assert answer.summary.endswith("Enough is free in total, but no node has it.")
    assert not any("add capacity" in line or "add devices" in line for line in text(answer))
    (named,) = (reason for reason in answer.reasons if reason.code == "Fragmented")
    assert named.remedy.startswith("make the pods in the way movable" if rules else "add a `reloc")
    assert ("may not help" in " ".join(answer.notes)) == (not rules)


def test_a_pod_that_is_kept_off_by_anti_affinity_is_not_said_to_lack_room():
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    answer = explain("urgent", node("a"), service(1), RELOCATE, urgent(cpu=1, affinity=affinity))

    assert [reason.code for reason in answer.reasons] == ["NotMovable", "PodAntiAffinity"]
    assert answer.summary == "makeway evicts nobody for it."


def test_it_says_when_the_rule_would_need_evict_first():
    answer = fragmented(strategy={"type": "Recreate"})

    (move,) = answer.helpful_moves
    assert answer.notes == (
        f"The `relocate` rule needs `evictFirst: true` to move default/{move.name}.",
    )
    assert fragmented().notes == ()
