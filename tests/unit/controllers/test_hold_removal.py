"""Only a hold that somebody still wants counts as removed by another controller."""

from types import SimpleNamespace

import pytest

from makeway.controllers.preemption.node_hold import NodeHold
from makeway.controllers.reservations import Reservations
from makeway.model.cluster import Cluster
from makeway.model.reservations import Reservation
from makeway.model.settings import Settings
from tests.unit.builders import node


@pytest.mark.parametrize(("planned", "removed"), [("a", ["a"]), ("b", [])])
def test_a_node_that_the_plan_has_left_may_lose_its_hold(planned, removed):
    reservations = Reservations()
    reservations.reserve("owner", Reservation(priority=1, holds={planned: "value"}))
    cluster = Cluster([node("a"), node("b")])
    hold = NodeHold(
        SimpleNamespace(cluster=cluster, settings=Settings(), reservations=reservations)
    )
    hold._placed.add("a")
    assert hold.take_removed() == removed
