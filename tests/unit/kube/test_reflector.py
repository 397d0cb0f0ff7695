import asyncio
from unittest import mock

import pytest
from structlog.testing import capture_logs

from makeway.kube.client.http import StatusError, Unreachable
from makeway.kube.informer import cache as cache_module
from makeway.kube.informer.reflector import Reflector
from makeway.kube.informer.store import Store
from makeway.model.cluster import Cluster
from makeway.model.core import Namespace
from makeway.model.devices import DeviceClass
from makeway.model.kinds import KIND_OF
from makeway.model.versions import NEWEST_KNOWN_MINOR, ServerVersion
from tests.unit.kube.fakes import FakeClient, FakeServer, now, virtual_time


class Rig(Reflector):
    def __init__(self, *names, stored=Namespace):
        self.server, self.cluster = FakeServer(), Cluster()
        self.client = FakeClient(self.server, KIND_OF[stored].plural)
        self.changes = []
        for name in names:
            self.server.put(name)
        store = Store(KIND_OF[stored], self.cluster, lambda old, new: None)
        super().__init__(self.client, store, on_state=lambda: self.changes.append(self.live))

    async def start(self):
        self.task = asyncio.create_task(self.run())
        await self.becomes(live=True)
        return self

    async def becomes(self, *, live):
        """How long it took."""
        began = now()
        await self.progress.until(lambda: self.live == live)
        return now() - began

    @property
    def names(self):
        return set(self.cluster.all(self.store.kind.stored))


@virtual_time
async def test_a_quiet_watch_stays_live_and_never_lists_again():
    rig = await Rig("a").start()
    await asyncio.sleep(300)
    rig.server.put("b")
    await asyncio.sleep(1)
    assert (rig.names, rig.changes, rig.client.lists) == ({"a", "b"}, [True], 1)


@virtual_time
async def test_a_silent_watch_is_dead_within_twenty_seconds_and_until_one_speaks():
    rig = await Rig("a").start()
    rig.client.silent = True
    rig.server.delete("a")
    assert await rig.becomes(live=False) <= 20
    await asyncio.sleep(120)
    assert rig.changes == [True, False]
    rig.client.silent = False
    assert await rig.becomes(live=True) < 10
    assert rig.names == set()


@virtual_time
async def test_a_write_that_never_echoes_unmasks_a_silent_watch_sooner():
    rig = await Rig().start()
    rig.client.silent = True
    rig.server.put("a")
    began = now()
    rig.expect(rig.server.version)
    assert not await rig.echoed()
    assert now() - began == pytest.approx(4)


@virtual_time
async def test_an_echo_brings_all_that_came_before_it():
    rig = await Rig().start()
    rig.server.put("theirs")
    rig.server.put("ours")
    rig.expect(rig.server.version)
    assert await rig.echoed()
    assert rig.names == {"theirs", "ours"}


@pytest.mark.parametrize(("compacted", "lists"), [(False, 1), (True, 2)])
@virtual_time
async def test_after_an_outage_it_is_live_only_once_it_has_caught_up(compacted, lists):
    rig = await Rig("a", "b").start()
    rig.client.cut = True
    await rig.becomes(live=False)
    rig.server.delete("a")
    rig.server.put("c")
    if compacted:
        rig.server.compact()
    await asyncio.sleep(60)
    rig.client.cut = False
    await rig.becomes(live=True)
    assert (rig.names, rig.client.lists) == ({"b", "c"}, lists)


@virtual_time
async def test_an_expired_continue_token_restarts_the_list():
    rig = Rig(*map(str, range(1500)))

    def expire(method, params):
        if "continue" in params and "0" in rig.server.objects:
            rig.server.delete("0")
            raise StatusError(410, "the continue token has expired")

    rig.client.before_request = expire
    await rig.start()
    assert (rig.names, rig.client.lists) == (set(map(str, range(1, 1500))), 2)


@pytest.mark.parametrize(("size", "lists"), [(10, 2), (2500, 1)])
@virtual_time
async def test_catching_up_sees_past_a_lagging_watch_without_listing_a_large_kind(size, lists):
    rig = await Rig(*map(str, range(size))).start()
    await asyncio.sleep(1)
    rig.server.put("late")
    await rig.catch_up(now())
    assert ("late" in rig.names, rig.client.lists, rig.changes) == (True, lists, [True])


@virtual_time
async def test_an_optional_api_may_come_and_go():
    rig = Rig("a", stored=DeviceClass)
    rig.server.served = False
    await rig.start()
    assert rig.names == set()
    rig.look_again()
    await asyncio.sleep(0.2)
    rig.server.served = True
    await asyncio.sleep(1)
    assert rig.names == {"a"}
    rig.server.served = False
    await asyncio.sleep(1)
    assert (rig.names, rig.live) == (set(), True)


@virtual_time
async def test_a_refusal_is_fatal_at_the_start_only():
    def refuse(method, params):
        raise StatusError(403, "forbidden")

    running, starting = await Rig().start(), Rig()
    running.client.before_request = starting.client.before_request = refuse
    running.client.cut = True
    with pytest.raises(StatusError):
        await starting.run()
    await asyncio.sleep(30)
    assert (running.task.done(), running.live) == (False, False)


async def test_the_servers_version_is_read_again_and_a_newer_one_is_logged(monkeypatch):
    monkeypatch.setattr(cache_module, "_VERSION_PERIOD", 0)
    monkeypatch.setattr(cache_module, "_VERSION_RETRY", 0)
    later = NEWEST_KNOWN_MINOR + 1
    answers = [Unreachable("down"), *[ServerVersion("v1.36.1")] * 2, ServerVersion(f"v1.{later}.0")]
    client = mock.Mock(
        server_version=mock.AsyncMock(side_effect=[*answers, asyncio.CancelledError])
    )
    cache, seen = cache_module.Cache(client, "makeway"), []
    cache.on_version = lambda: seen.append(cache.cluster.minor)
    with capture_logs() as logs, pytest.raises(asyncio.CancelledError):
        await cache._follow_version()
    assert seen == [36, later]
    assert f"1.{later} is newer" in logs[-1]["event"]
