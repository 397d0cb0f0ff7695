"""A benchmark's figures are only as good as what reads the trace and judges the run."""

import sys
from dataclasses import fields, replace
from unittest.mock import Mock
from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as command
from benchmarks import chaos_judge, openb, replay, trace
from benchmarks.observer import GPUS, Observer, PodLife, removals
from tests.harness.audit import ADMIN, OPERATOR, SCHEDULER, Call


def life(name, *, node="a", gpus=1, app=None):
    return PodLife(name, "default", name, app or name, 10, gpus, 0, node)


def call(name, user=OPERATOR, resource="pods/eviction", code=201, dry_run=False):
    verb = "delete" if resource == "pods" else "create"
    return Call(user, verb, resource, name, code, dry_run, "default", "", 0, None)


def watched(*changes):
    """An observer that has seen pods of the app `web` be `ready`, `unready` or `leaving`."""
    seen = Observer(Mock())
    for name, state in changes:
        labels = {"app": "web", GPUS: "2"}
        metadata = {"uid": name, "namespace": "default", "name": name, "labels": labels}
        metadata |= {"deletionTimestamp": "now"} if state == "leaving" else {}
        ready = {"type": "Ready", "status": str(state != "unready")}
        status = {"phase": "Running", "conditions": [ready]}
        seen.note({"metadata": metadata, "spec": {"nodeName": "a"}, "status": status}, gone=False)
    return seen


@pytest.mark.parametrize(
    ("changes", "broken"),
    [
        ([("a", "ready"), ("a", "leaving")], 1),
        ([("a", "ready"), ("b", "ready"), ("a", "leaving")], 0),
        ([("a", "ready"), ("b", "unready"), ("a", "leaving"), ("b", "ready")], 1),
        ([("a", "ready"), ("b", "ready"), ("b", "leaving"), ("a", "leaving")], 1),
        ([("a", "unready"), ("a", "leaving")], 0),
    ],
)
def test_a_budget_is_judged_at_the_moment_of_the_removal(changes, broken):
    removed = removals([call("a")], watched(*changes), OPERATOR)
    assert len(list(chaos_judge.budgets_broken(removed, {"web": 1}))) == broken


def test_only_real_removals_by_the_named_users_count_and_each_pod_once():
    seen = watched(*((name, "ready") for name in "abcde"))
    calls = [
        call("a", dry_run=True),
        call("b", code=429),
        call("c", user=ADMIN),
        call("d", user=SCHEDULER, resource="pods"),
        call("e"),
        call("e"),
    ]
    assert [pod.name for pod, _ in removals(calls, seen, OPERATOR, SCHEDULER)] == ["d", "e"]


def test_a_pod_counts_as_makeways_victim_unless_it_was_deleted_first():
    seen = watched(("a", "ready"), ("b", "ready"))
    deletions = [call(name, user=ADMIN, resource="pods") for name in "ab"]
    calls = [call("a"), *deletions, call("b")]
    assert [pod.name for pod, _ in chaos_judge.removed_by_makeway(calls, seen)] == ["a"]


@pytest.mark.parametrize(
    ("takers", "gangs", "wasted"),
    [
        ([], (), "xyz"),
        ([life("t", gpus=2), life("u", node="b")], (), ""),
        ([life("t")], (), "yz"),
        ([life("t", node="c", gpus=8)], (), "xyz"),
        ([life("t", gpus=2)], {"gang"}, ""),
    ],
)
def test_an_eviction_is_wasted_unless_its_gpus_are_taken(takers, gangs, wasted):
    victims = [life("x"), life("y", app="gang"), life("z", node="b", app="gang")]
    assert "".join(pod.name for pod in chaos_judge.wasted(victims, takers, gangs)) == wasted


@pytest.fixture
def traces(tmp_path):
    """Twenty pods that live for two hours. The twelfth and the thirteenth have eight GPUs."""
    nodes = "sn,cpu_milli,memory_mib,gpu,model\nnode,128000,786432,8,G3\n"
    head = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time\n"
    pods = (
        f"p{n},1000,1024,{8 if n in (11, 12) else 1},1000,,LS,{100 * n},{100 * n + 7200}\n"
        for n in range(20)
    )
    (tmp_path / "openb_node_list_gpu_node.csv").write_text(nodes)
    (tmp_path / "openb_pod_list_default.csv").write_text(head + "".join(pods))
    return tmp_path


def test_the_stretch_with_the_most_multi_gpu_pods_is_replayed(traces):
    scenario = replay.scenario_from(traces, 5 / replay.PODS)
    assert [each.pod.name for each in scenario.arrivals] == ["p8", "p9", "p10", "p11", "p12"]
    assert [each.is_service for each in scenario.arrivals] == [True] * 3 + [False] * 2
    assert (scenario.seconds, scenario.arrivals[0].life) == pytest.approx((4, 144))


def test_a_trace_that_is_too_short_says_so(traces):
    with pytest.raises(openb.TraceError, match="300 pods"):
        replay.scenario_from(traces, 1)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["nothing"], "no case is named nothing"),
        (["trace"], "needs --traces"),
        (["trace", "--traces", "nowhere"], "cannot read nowhere"),
    ],
)
def test_bad_arguments_are_named(monkeypatch, capsys, arguments, error):
    monkeypatch.setattr(sys, "argv", ["benchmarks", *arguments])
    monkeypatch.setattr(sys, "platform", "linux")
    with pytest.raises(SystemExit):
        command.main()
    assert error in capsys.readouterr().err


def test_the_chart_has_a_bar_to_scale_for_each_figure():
    nothing = replay.Outcome(*(0 for _ in fields(replay.Outcome)))
    outcomes = [replace(nothing, hours_lost=hours) for hours in (8, 4, 0)]
    image = ElementTree.fromstring(
        trace.chart({replay.PLUGIN: dict(zip(replay.SETUPS, outcomes, strict=True))})
    )
    bars = [float(each.get("width")) for each in image if each.get("height") == "15"]
    assert (len(bars), [width for width in bars if width]) == (15, [120, 60])
