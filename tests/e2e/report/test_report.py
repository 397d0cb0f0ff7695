"""`makeway report` and the records behind it, against the API server's audit log."""

import time

import pytest

from makeway.model.units import format_time
from tests.e2e.preemption_helpers import HIGH, LOW, OVERRIDE, apply_policy, budget, seconds, served
from tests.harness.command_line import on


def report(world, *flags):
    return on(world, "report", "-o", "json", *flags).json


def own(world, rows):
    """Other tests' records may be there too."""
    return {row["name"]: row for row in rows if row["name"].startswith(world.id)}


def test_a_report_over_a_scripted_day_agrees_with_the_audit_log(world, tmp_path):
    ml, lab, prod = (world.add_namespace(name) for name in ("ml", "lab", "prod"))
    world.node(gpus=8)
    # By namespace and name: GPUs, priority, and for how many hours it has run.
    day = {
        (ml, "train"): (4, LOW, 20),
        (ml, "saved"): (2, LOW + 1, 9),
        (lab, "notebook"): (1, LOW + 2, 3),
        (lab, "survivor"): (1, LOW + 3, 23),
    }
    unsaved_since = {}
    for (namespace, name), (gpus, priority, hours) in day.items():
        pod = world.wait_running(world.pod(name, namespace=namespace, gpus=gpus, priority=priority))
        started = format_time(time.time() - hours * 3600)
        world.patch(pod, {"status": {"startTime": started}}, subresource="status")
        unsaved_since[name] = seconds(started)
        if name == "saved":
            checkpoint = format_time(time.time() - 3600)
            world.annotate(pod, {"makeway.dev/checkpointed-at": checkpoint})
            unsaved_since[name] = seconds(checkpoint)
    policy = apply_policy(world, mode="DryRun")

    # The morning: three trials name the same victim, and give up.
    for number in range(3):
        trial = world.pod(f"trial-{number}", namespace=prod, priority=HIGH, gpus=4)
        world.wait_preemption(trial, "DryRun")
        world.delete(trial)
    world.wait_for(lambda: all(each.is_true("Complete") for each in world.preemptions()))
    # The afternoon: two preemptions, and one pod for which nothing can be done.
    applied = world.patch(policy, {"spec": {"mode": "Enforce"}})
    generation = applied.at("metadata.generation")
    world.wait_for(lambda: world.get(policy).condition("Ready")["observedGeneration"] == generation)
    for name, gpus in (("serve", 4), ("serve-more", 3)):
        served(world, world.pod(name, namespace=prod, priority=HIGH, gpus=gpus))
    world.pod("too-late", namespace=prod, priority=HIGH, gpus=2)
    (blocked,) = world.wait_for(lambda: world.get(policy).at("status.blocked"))

    evictions = [call for call in world.evictions() if call.ok]
    hours_lost = dict.fromkeys((ml, lab), 0)
    for call in evictions:
        gpus = day[call.namespace, call.name][0]
        hours_lost[call.namespace] += gpus * (call.time - unsaved_since[call.name]) / 3600
    created = {c.name: c.time for c in world.writes("pods", "create", user=None) if c.ok}
    bindings = [c for c in world.writes("pods/binding", user=None) if c.ok and c.namespace == prod]
    assert sorted(call.name for call in evictions) == ["notebook", "saved", "train"]

    answer = report(world, "--since", "1d")
    namespaces = own(world, answer["by"]["namespaces"])
    (totals,) = own(world, answer["by"]["policies"]).values()
    assert (totals["preemptions"], totals["evictions"]) == (len(bindings), len(evictions))
    assert (totals["moves"], totals["wastedEvictions"]) == (0, 0)
    assert totals["deviceHoursLost"] == pytest.approx(sum(hours_lost.values()), abs=0.05)
    for namespace, hours in hours_lost.items():
        assert namespaces[namespace]["deviceHoursLost"] == pytest.approx(hours, abs=0.05)
        assert namespaces[namespace]["evictions"] == sum(
            c.namespace == namespace for c in evictions
        )
    waited = sum(call.time - created[call.name] for call in bindings)
    assert namespaces[prod]["secondsWaited"] == pytest.approx(waited, abs=10)
    (trials,) = own(world, answer["dryRunBy"]["policies"]).values()
    assert (trials["preemptions"], trials["evictions"]) == (3, 1)
    assert trials["deviceHoursLost"] == pytest.approx(4 * 20, rel=0.01)
    assert blocked["reason"] in [row["reason"] for row in answer["blocked"]]

    on(world, "snapshot", tmp_path / "day.json")
    offline = report(world, "-n", ml, "--snapshot", tmp_path / "day.json")
    assert {"name": ml, **offline["totals"]} == namespaces[ml]

    def selected(fields="", labels=None):
        fields = f"spec.policy={policy.name}{fields}"
        return len(world.api.list("Preemption", None, labels, fieldSelector=fields))

    assert (selected(), selected(",status.phase=DryRun")) == (5, 3)
    assert selected(f",spec.preemptor.namespace={prod}") == 5
    assert selected(labels={f"victim-namespace.makeway.dev/{lab}": "true"}) == 1


def test_a_record_names_the_policy_that_let_a_budget_be_broken_too(world):
    world.node(gpus=1)
    (web,) = world.wait_replicas(world.deployment("web", priority=LOW, gpus=1))
    budget(world, "web", min_available=1, allowed=0)
    overriding = apply_policy(world, "override", preempt=False, protect=[{OVERRIDE: HIGH}])
    preempting = apply_policy(world)

    record = served(world, world.pod("urgent", priority=HIGH, gpus=1))

    (victim,) = record.status["victims"]
    assert victim["policies"] == [preempting.name, overriding.name]
    assert (victim["state"], victim["owner"]["kind"], victim["devices"]) == (
        "Deleted",
        "Deployment",
        1,
    )
    assert record.labels[f"policy.makeway.dev/{overriding.name}"] == "true"
    assert record.status["victimNames"] == f"{web.namespace}/{web.name}"
    assert overriding.name in on(world, "explain", "-n", web.namespace, web.name).out
