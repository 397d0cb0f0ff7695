"""`makeway report`, on snapshots that hold records whose totals are known."""

import csv
import io
import json
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from makeway.model.units import format_time
from tests.harness.command_line import makeway

SNAPSHOT = json.loads((Path(__file__).parent / "snapshots" / "version-1.json").read_text())
NOW = datetime.fromisoformat("2027-03-10T12:00:00Z").timestamp()
HOUR, DAY = 3600, 86400


def victim(name, hours=1, *, namespace="ml", owner="train", state="Evicted", **fields):
    named = {"owner": {"kind": "Job", "name": owner, "uid": owner}} if owner else {}
    lost = {} if hours is None else {"devices": 1, "workLostSeconds": hours * HOUR}
    identity = {"namespace": namespace, "name": name, "uid": name, "state": state}
    return {**identity, **named, **lost, **fields}


def record(name, *victims, ago=HOUR, phase="Succeeded", policy="p", waiter=None, **status):
    """Its preemptor waits 10 s for the plan, which takes 20 s."""
    times = {"waitingSince": -10, "startedAt": 0, "finishedAt": 20}
    status = {key: format_time(NOW - ago + offset) for key, offset in times.items()} | status
    preemptor = {"kind": "Pod", "namespace": "prod", "name": name, "uid": waiter or name}
    return {
        "metadata": {"name": name},
        "spec": {"preemptor": preemptor, "policy": policy},
        "status": {"phase": phase, "victims": victims, **status},
    }


def dry_run(name, *victims, **fields):
    named = ({**v, "state": "Planned"} if v["state"] == "Evicted" else v for v in victims)
    return record(name, *named, phase="DryRun", **{"reason": "PreemptorGone", **fields})


def report(*records, flags=(), output="json", blocked=(), **settings):
    policy = {
        "metadata": {"name": "p"},
        "spec": {"mode": "Enforce"},
        "status": {"blocked": blocked},
    }
    objects = {"preemptions.makeway.dev": records, "preemptionpolicies.makeway.dev": [policy]}
    data = {**SNAPSHOT, "takenAt": format_time(NOW), "objects": objects, "settings": settings}
    stdin = json.dumps(data).encode()
    return makeway("report", "--snapshot", "-", "-o", output, *flags, stdin=stdin)


def figures(row):
    return {key: value for key, value in row.items() if value}


def column(rows, key):
    return [(row["name"], row[key]) for row in rows]


WEEK = (
    record("a", victim("t-0", 8), victim("t-1", 4), victim("spared", 99, state="Spared")),
    record(
        "b",
        victim("nb", 2, namespace="lab", owner=None, wasted=True, policy="q", state="Deleted"),
        victim("left", 99, state="Gone"),
        ago=2 * DAY,
        phase="Abandoned",
    ),
    record(
        "c",
        victim("web", 99, namespace="prod", owner="web", action="Replace"),
        victim("t-2", 1),
        victim("cpu", 0.5, devices=0),
        policy="q",
    ),
    dry_run("d", victim("t-3", 16)),
    record("too-old", victim("t-4", 99), ago=7 * DAY + 1),
)


def test_only_what_happened_is_added_up():
    answer = report(*WEEK).json

    assert answer["totals"] == {
        "preemptions": 3,
        "succeeded": 2,
        "secondsWaited": 90,
        "evictions": 5,
        "moves": 1,
        "deviceHoursLost": 15,
        "nodeHoursLost": 0.5,
        "wastedEvictions": 1,
        "failedJobs": 0,
    }
    assert figures(answer["dryRunTotals"]) == {
        "preemptions": 1,
        "secondsWaited": 30,
        "evictions": 1,
        "deviceHoursLost": 16,
    }
    assert (answer["expiredBefore"], answer["notes"]) == (None, [])
    assert yaml.safe_load(report(*WEEK, output="yaml").out) == answer


def test_each_breakdown_says_who_lost_and_adds_up_to_the_totals():
    answer = report(*WEEK).json
    by = answer["by"]

    assert column(by["namespaces"], "deviceHoursLost") == [("ml", 13), ("lab", 2), ("prod", 0)]
    assert column(by["namespaces"], "preemptions") == [("ml", 0), ("lab", 0), ("prod", 3)]
    assert column(by["policies"], "evictions") == [("p", 2), ("q", 3)]
    assert column(by["days"], "evictions") == [("2027-03-08", 1), ("2027-03-10", 4)]
    assert column(by["owners"], "preemptions") == [("train", 2), ("nb", 1), ("web", 1)]
    for rows in (by["namespaces"], by["policies"], by["days"]):
        assert {key: sum(row[key] for row in rows) for key in answer["totals"]} == answer["totals"]


def test_one_namespace_names_no_other():
    ran = report(*WEEK, flags=["-n", "lab"])

    assert figures(ran.json["totals"]) == {
        "evictions": 1,
        "deviceHoursLost": 2,
        "wastedEvictions": 1,
    }
    assert [name for name in ('"ml"', '"prod"', "train") if name in ran.out] == []


def test_three_dry_runs_that_name_the_same_two_victims_count_two_as_first_named():
    plans = [
        dry_run(name, victim("t-0", hours), victim("t-1", hours), ago=ago * HOUR)
        for name, hours, ago in (("late", 3, 1), ("first", 1, 3), ("second", 2, 2))
    ]
    namesake = dry_run("namesake", victim("t-0", 5, uid="new"), victim("old", 9, state="Spared"))

    totals = report(*plans).json["dryRunTotals"]

    assert (totals["preemptions"], totals["evictions"], totals["deviceHoursLost"]) == (3, 2, 2)
    assert report(*plans, namesake).json["dryRunTotals"]["deviceHoursLost"] == 7
    assert not figures(report(*plans).json["totals"])


def test_tries_for_one_preemptor_count_its_wait_once_and_an_open_one_up_to_now():
    since = format_time(NOW - 1000)
    first = record("try-1", ago=900, phase="Abandoned", waiter="w", waitingSince=since)
    second = record("try-2", ago=60, phase="Waiting", waiter="w", waitingSince=since)

    assert report(first, second).json["totals"]["secondsWaited"] == 1000


FAILS = {"failsJob": {"name": "train", "otherPods": 2, "otherWorkLostSeconds": 10 * HOUR}}


@pytest.mark.parametrize(("second", "hours", "jobs"), [("Evicted", 12, 1), ("Spared", 1, 0)])
def test_a_failed_job_adds_its_other_pods_once(second, hours, jobs):
    failing = record("a", victim("t-0", **FAILS), victim("t-1", state=second, **FAILS))

    totals = report(failing).json["totals"]

    assert (totals["deviceHoursLost"], totals["failedJobs"]) == (hours, jobs)


def test_dry_runs_fail_a_job_once():
    plans = dry_run("a", victim("t-0", **FAILS)), dry_run("b", victim("t-1", 5, **FAILS), ago=60)

    totals = report(*plans).json["dryRunTotals"]

    assert (totals["deviceHoursLost"], totals["failedJobs"]) == (11, 1)


@pytest.mark.parametrize(
    ("since", "counted"),
    [
        *[(since, 1) for since in ("2d", "48h", "1d24h", "1w", "2027-03-08", "9" * 20 + "d")],
        *[(since, 0) for since in ("47h59m59s", "1.5d", "2027-03-09", "2027-03-08T12:00:01Z")],
    ],
)
def test_the_period_begins_where_since_says(since, counted):
    totals = report(record("a", victim("v"), ago=2 * DAY), flags=["--since", since]).json["totals"]

    assert (totals["preemptions"], totals["evictions"]) == (counted, counted)


def test_an_eviction_counts_on_its_own_day():
    noticed = record("a", victim("v", evictedAt=format_time(NOW - HOUR)), ago=DAY + 1)

    assert figures(report(noticed, flags=["--since=1d"]).json["totals"]).keys() == {
        "evictions",
        "deviceHoursLost",
    }


@pytest.mark.parametrize(
    ("since", "status"), [("7", 2), ("-1d", 2), ("0s", 2), ("", 2), ("soon", 2), ("2028-01-01", 1)]
)
def test_a_period_that_is_none_is_one_line(since, status):
    ran = report(flags=["--since", since])

    assert (ran.status, ran.out, ran.err.count("\n"), "--since" in ran.err) == (status, "", 1, True)


@pytest.mark.parametrize(
    ("settings", "flag", "before"),
    [
        ({"record_ttl": 7 * DAY}, None, None),
        ({"record_ttl": 7 * DAY - 1}, "--record-ttl", NOW - 7 * DAY + 1),
        ({"max_records": 3}, None, None),
        ({"max_records": 2}, "--max-records", NOW - DAY + 20),
    ],
)
def test_it_says_when_records_have_expired_inside_the_period(settings, flag, before):
    records = record("a"), record("b", ago=DAY)

    text, table, data = (report(*records, output=o, **settings) for o in ("text", "csv", "json"))

    assert data.json["expiredBefore"] == (before and format_time(before))
    for said in (text.out, table.err):
        assert f"have expired and are not counted: the operator's {flag}" in said or not flag
        assert ("expired" in said) == bool(flag)


def test_it_says_what_it_cannot_count():
    damaged = record("damaged", moreVictims="AAAA")

    answer = report(record("old", victim("v", None, owner=None)), damaged).json

    assert answer["totals"]["evictions"] == 1
    assert answer["notes"] == [
        "Left out: 1 Preemption that cannot be read.",
        "An older release did not record the work lost in 1 eviction.",
    ]


def test_the_commonest_reasons_for_being_blocked_come_first():
    rows = [("03-02", "Priority", 9), ("03-03", "Priority", 1), ("03-09", "MinRuntime", 2)]
    blocked = [{"day": f"2027-{day}", "reason": reason, "count": n} for day, reason, n in rows]

    assert report(blocked=blocked).json["blocked"] == [
        {"reason": "MinRuntime", "preemptors": 2, "remedy": "wait"},
        {"reason": "Priority", "preemptors": 1, "remedy": "raise the pod's priority"},
    ]


def test_text_draws_bars_in_proportion():
    lines = [" ".join(line.split()) for line in report(*WEEK, output="text").out.splitlines()]

    assert lines[2].startswith("Enforced: 3 preemptions, 5 evictions (1 wasted), 1 move, 15.0 dev")
    assert lines[5:8] == ["ml 4 13.0 ████████████", "lab 1 1 2.00 █▉", "prod 3 1m30s 1"]
    assert any(line.startswith("DryRun, each victim once: 1 preemption") for line in lines)
    assert report(output="text").out.endswith("Enforced: no preemption.\n")


def test_csv_has_the_same_figures():
    rows = list(csv.DictReader(io.StringIO(report(*WEEK, output="csv").out)))

    hours = {(row["mode"], row["by"], row["name"]): float(row["deviceHoursLost"]) for row in rows}
    assert (hours["Enforce", "total", ""], hours["DryRun", "total", ""]) == (15, 16)
    assert (hours["Enforce", "namespace", "lab"], hours["Enforce", "owner", "train"]) == (2, 13)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *[(name, f"'{name}") for name in ("=1+1", "+1", "-1", "@A1", " =1", "\uff1d1")],
        ("\t=1\r\n=2", r"\t=1\r\n=2"),
        ('a;=1,"=2', "a;'=1,'\"=2"),
        ("team-a", "team-a"),
    ],
)
def test_text_from_the_cluster_never_becomes_a_formula(name, cell):
    owned = {**victim("v", namespace=name), "owner": {"kind": name, "name": name}}

    out = report(record("a", owned, policy=name), output="csv").out

    (owner,) = [row for row in csv.DictReader(io.StringIO(out)) if row["by"] == "owner"]
    assert (owner["namespace"], owner["kind"], owner["name"]) == (cell, cell, cell)


@pytest.mark.parametrize("output", ["text", "json", "yaml", "csv"])
def test_nor_a_terminal_code(output):
    name = "[bold]\x1b[2J\x9b\u202e\nx"
    blocked = [{"day": "2027-03-10", "reason": name, "count": 1}]

    ran = report(record("a", victim("v", owner=name), policy=name), output=output, blocked=blocked)

    assert all(line.isprintable() for line in ran.out.split("\n"))
    assert ran.out.count("[bold]") == 3


def test_records_of_the_first_release_name_the_gang_and_end_when_they_say():
    members = [victim(f"m-{n}", None, owner=None, workload="gang") for n in range(2)]
    proposed = dry_run("d", victim("x", None, owner=None), reason="Planned", waitingSince=None)

    answer = report(record("a", *members), proposed).json

    assert [(row["kind"], row["name"], row["evictions"]) for row in answer["by"]["owners"]] == [
        ("Workload", "gang", 2)
    ]
    assert answer["dryRunTotals"]["secondsWaited"] == 20
