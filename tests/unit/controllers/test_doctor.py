"""What `makeway doctor` says of Preemptions that the real controllers have left as they are."""

import pytest
from msgspec.structs import replace

from makeway.cli.doctor import preemptions
from makeway.model.settings import Settings
from tests.unit.controllers.test_refused_writes import (
    CAUSE,
    WRITES,
    another_victim,
    keep_removing_holds,
    one_victim,
)


def verdict(view):
    (finding,) = preemptions.check_preemptions(view)
    return finding.result, finding.message


def test_a_sound_preemption_is_never_called_stuck(virtual):
    one_victim(virtual, notice="3m")
    virtual.urgent()
    while not virtual.records("Succeeded"):
        virtual.run(45)
        assert verdict(virtual.view())[0] == "ok"


REFUSED = {
    **{write: WRITES[write] for write in ("Hold", "Toleration", "Notice", "Eviction", "Release")},
    "creating the record": lambda write: write.resource == "preemptions",
    "closing the record": lambda w: w.resource == "preemptions" and "Succeeded" in str(w.body),
}


@pytest.mark.parametrize("write", REFUSED)
def test_it_fails_for_as_long_as_a_write_is_refused(virtual, write):
    one_victim(virtual, notice="2s")
    relent = virtual.refuse(REFUSED[write])
    virtual.urgent()

    for _ in range(4):
        virtual.run(20)
        result, message = verdict(virtual.view())
        assert (result, CAUSE in message, "default/urgent" in message) == ("fail", True, True)

    relent()
    virtual.record("Succeeded")
    assert verdict(virtual.view())[0] == "ok"


def test_a_refusal_with_a_way_around_is_no_failure(virtual):
    one_victim(virtual)
    another_victim(virtual)
    virtual.refuse(WRITES["Eviction"])
    virtual.urgent()

    for phase in ("Waiting", "Succeeded"):
        virtual.record(phase)
        assert verdict(virtual.view())[0] == "ok"


def test_it_names_a_node_that_loses_its_hold_until_the_preemptor_goes(virtual):
    one_victim(virtual, notice="10s")
    keep_removing_holds(virtual, "a", 0.3)
    urgent = virtual.urgent()
    virtual.record("Abandoned")

    result, message = verdict(virtual.view())
    assert (result, "node a" in message) == ("fail", True)
    virtual.delete(urgent)
    assert verdict(virtual.view())[0] == "ok"


def test_it_fails_on_an_open_preemption_that_nobody_advances(virtual):
    one_victim(virtual, notice="10s")
    virtual.urgent()
    virtual.record("Notifying")
    virtual.kill()
    assert "with no operator" in verdict(virtual.view())[1]

    virtual.run(600)
    assert verdict(replace(virtual.view(), leader="hung"))[0] == "ok"
    virtual.run(100)
    result, message = verdict(replace(virtual.view(), leader="hung"))
    assert (result, "should have ended by" in message) == ("fail", True)


@pytest.mark.parametrize(
    ("count", "cap", "result"), [(3, None, "ok"), (4, None, "warn"), (4, 4, "ok"), (9, 4, "warn")]
)
def test_it_warns_of_very_many_records_unless_they_are_capped(
    virtual, monkeypatch, count, cap, result
):
    monkeypatch.setattr(preemptions, "_MANY_RECORDS", 3)
    for index in range(count):
        virtual.create("Preemption", f"old-{index}", status={"phase": "Succeeded"})

    view = replace(virtual.view(), settings=Settings(max_records=cap))
    (finding,) = preemptions.check_records(view)

    assert finding.result == result
    assert ("--max-records" in finding.remedy) == (result == "warn")
