import asyncio
import time
from types import SimpleNamespace
from unittest.mock import Mock

from makeway.kube.actions.events import Events
from makeway.kube.client.http import ApiClient, NotLeader, StatusError
from makeway.model.cluster import Cluster
from tests.unit.builders import node, pod
from tests.unit.kube.fakes import now, virtual_time


class Sink(ApiClient):
    def __init__(self, *failures):
        super().__init__(SimpleNamespace(versions={}))
        self.failures, self.sent = list(failures), []
        self.events = Events(self)
        self.task = asyncio.create_task(self.events.run())

    async def request(self, method, path, *, body):
        if self.failures:
            raise self.failures.pop(0)
        self.sent.append((path, body))

    async def messages(self, *messages):
        for message in messages:
            self.events.emit(pod("a"), "Blocked", message)
            await self.events.flush()
        return [body["message"] for _, body in self.sent]


@virtual_time
async def test_only_a_change_is_said_again():
    assert await Sink().messages("x", "x", "y", "y", "x") == ["x", "y", "x"]


@virtual_time
async def test_a_flapping_message_is_rate_limited():
    assert len(await Sink().messages(*map(str, range(500)))) == 20


@virtual_time
async def test_an_overloaded_server_is_asked_again():
    assert await Sink(StatusError(429, "busy"), StatusError(500, "broken")).messages("x") == ["x"]


@virtual_time
async def test_what_a_standby_could_not_say_is_no_repeat_later():
    assert await Sink(NotLeader()).messages("x", "x") == ["x"]


@virtual_time
async def test_a_long_message_about_a_cluster_scoped_object_is_acceptable():
    sink = Sink()
    sink.events.emit(node("n"), "Held", "x" * 5000, warning=True)
    await sink.events.flush()
    ((path, body),) = sink.sent
    assert path == "/api/v1/namespaces/default/events"
    assert (len(body["message"]), body["type"]) == (1024, "Warning")


async def test_an_event_waits_for_a_burst_of_other_writes_to_pass():
    class Busy(Sink):
        bursts = iter([True, True, False])
        busy = property(lambda self: not self.sent and next(self.bursts))

    sink = Busy()
    assert await sink.messages("x") == ["x"]
    assert list(sink.bursts) == []
    sink.task.cancel()


@virtual_time
async def test_what_was_said_of_a_deleted_object_is_forgotten(monkeypatch):
    monkeypatch.setattr("makeway.kube.clock.time", Mock(wraps=time, monotonic=now))
    sink = Sink()
    assert await sink.messages("x") == ["x"]
    sink.events.forget_deleted(Cluster([]))
    assert await sink.messages("x") == ["x"], "a controller may still be speaking of it"
    await asyncio.sleep(61)
    sink.events.forget_deleted(Cluster([pod("a")]))
    assert await sink.messages("x") == ["x"]
    sink.events.forget_deleted(Cluster([pod("a", metadata={"uid": "namesake"})]))
    assert await sink.messages("x") == ["x", "x"]
