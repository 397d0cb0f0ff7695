"""The fixture `virtual`: the real controllers against a cluster in memory, on virtual time."""

import asyncio

import pytest
from structlog.testing import capture_logs

from tests.unit.virtual.cluster import virtual_cluster
from tests.unit.virtual.loop import VirtualLoop


@pytest.fixture
def virtual(monkeypatch):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner, capture_logs() as logs:
        loop = runner.get_loop()
        for module in ("cache", "reflector"):
            monkeypatch.setattr(f"makeway.kube.informer.{module}.uptime", loop.time)
        with virtual_cluster(loop) as cluster:
            cluster.logs = logs
            yield cluster
    assert not cluster.unmatched, "the test injects a fault that no write has met"
    # The operator tries again after an exception, which would hide the bug from a passing test.
    for record in logs:
        if record["log_level"] == "error":
            cause = record.get("exc_info")
            raise AssertionError(record) from cause if isinstance(cause, Exception) else None
