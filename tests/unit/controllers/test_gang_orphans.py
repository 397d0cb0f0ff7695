"""How long a gated pod waits for a Workload that does not exist."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from makeway.controllers.workloads import orphans
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.settings import Settings
from tests.unit.builders import NOW, pod
from tests.unit.gang_builders import member, owned_by, stopping, workload

OLD = {"ownerReferences": [owned_by("Job", "old")]}
NEW = {"ownerReferences": [owned_by("Job", "new")]}


def gated(age, metadata=OLD):
    return member("w", "p", age=age, metadata=metadata)


@pytest.mark.parametrize(
    ("the_pod", "others", "at_deletion", "let_go"),
    [
        (gated(299), [], None, False),
        (gated(300), [], None, True),
        (gated(0), [], [gated(0)], True),
        (gated(20), [], [member("w", "earlier", metadata=OLD)], True),
        (gated(60, NEW), [], [member("w", "earlier", metadata=OLD)], False),
        (gated(20), [member("w", "runs", on="a")], None, True),
        (gated(60), [member("w", "stops", on="a", metadata=stopping())], None, False),
        (pod("p", age=20, schedulingGates=[{"name": keys.WORKLOAD_GATE}]), [], None, True),
    ],
    ids=[
        "it may yet be applied",
        "it never came",
        "it was deleted",
        "the owner has outlived it",
        "both are applied again",
        "it was deleted unseen",
        "the last run is ending",
        "no label",
    ],
)
def test_a_pod_without_its_workload(monkeypatch, the_pod, others, at_deletion, let_go):
    monkeypatch.setattr(orphans, "ungate", ungate := AsyncMock())
    runtime = Mock(
        cluster=Cluster(at_deletion or ()), settings=Settings(), clock=Mock(now=lambda: NOW)
    )
    controller = orphans.Orphans(runtime)
    if at_deletion:
        controller.changed(workload("w"), None)
    runtime.cluster = Cluster([the_pod, *others])
    controller.resync()

    again = asyncio.run(controller.reconcile(the_pod.key))

    assert (ungate.called, again is None) == (let_go, let_go)
