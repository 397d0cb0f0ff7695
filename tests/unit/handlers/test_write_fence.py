"""The last guard of a leader that has lost its Lease. Others nearly always stop it sooner."""

from unittest.mock import Mock

import pytest

from makeway.handlers.replica import Replica, ReplicaOptions
from makeway.kube.client.http import NotLeader
from makeway.model.settings import Settings
from tests.unit.builders import pod


async def test_the_controllers_cannot_write_without_the_lease():
    options = ReplicaOptions(
        settings=Settings(),
        http_address=None,
        webhook_address=None,
        webhook_url=None,
        scheduler_users=(),
        lease_duration=15,
    )
    runtime = Replica(Mock(versions={}), options)._runtime

    with pytest.raises(NotLeader):
        await runtime.api.patch(pod("a"), {"metadata": {"labels": {"a": "b"}}})
