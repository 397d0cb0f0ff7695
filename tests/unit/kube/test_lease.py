import asyncio
import random

import pytest

from makeway.kube.leader_election import Leadership, watch_lease
from tests.unit.kube.fakes import FakeClient, FakeServer, now, virtual_time

DURATION = 15


class Replica(Leadership):
    def __init__(self, server):
        self.client = FakeClient(server, "leases")
        self.mirror = watch_lease(self.client, "makeway")
        super().__init__(self.mirror, DURATION, {"makeway.dev/settings": "{}"})
        self.eligible, self.terms = True, 0
        self.tasks = [
            asyncio.create_task(j) for j in (self.mirror.reflector.run(), self.campaign())
        ]

    async def campaign(self):
        await self.mirror.synced()
        while True:
            await self.acquire(lambda: self.eligible)
            self.terms += 1
            await self.keep()

    def kill(self):
        for task in self.tasks:
            task.cancel()


async def pair():
    server = FakeServer()
    leader = Replica(server)
    await asyncio.sleep(1)
    standby = Replica(server)
    await asyncio.sleep(1)
    return server, leader, standby


async def seconds_until(condition):
    began = now()
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return now() - began


@virtual_time
async def test_a_healthy_leader_keeps_its_term():
    server, leader, standby = await pair()
    await asyncio.sleep(200)
    assert (leader.terms, leader.leading, standby.terms, standby.leader_alive) == (1, True, 0, True)
    assert server.objects["makeway"]["metadata"]["annotations"] == {"makeway.dev/settings": "{}"}


@virtual_time
async def test_a_release_hands_over_at_once():
    _, leader, standby = await pair()
    leader.eligible, released_at = False, now()
    await leader.release()
    assert await seconds_until(lambda: standby.leading) < 0.2
    assert standby.rival_until >= released_at


@virtual_time
async def test_a_leader_that_is_cut_off_stops_before_the_standby_starts():
    _, leader, standby = await pair()
    leader.client.cut = True
    assert await seconds_until(lambda: not leader.leading) < DURATION
    assert 2 < await seconds_until(lambda: standby.leading) < 4


@virtual_time
async def test_a_short_outage_costs_no_term():
    _, leader, _ = await pair()
    leader.client.cut = True
    await asyncio.sleep(DURATION / 2)
    leader.client.cut = False
    await asyncio.sleep(DURATION)
    assert (leader.terms, leader.leading) == (1, True)


@virtual_time
async def test_a_lapse_ends_the_term_even_with_no_rival():
    leader = Replica(FakeServer())
    await asyncio.sleep(1)
    leader.client.cut = True
    await asyncio.sleep(DURATION)
    leader.client.cut = False
    await asyncio.sleep(1)
    assert (leader.terms, leader.leading) == (2, True)


@virtual_time
async def test_a_standby_that_is_not_eligible_stays_one_and_knows_the_leader_is_dead():
    _, leader, standby = await pair()
    standby.eligible = False
    leader.kill()
    await asyncio.sleep(DURATION + 1)
    assert (standby.leading, standby.leader_alive) == (False, False)


@virtual_time
async def test_deleting_the_lease_does_not_make_two_leaders():
    server, leader, standby = await pair()
    leader.client.cut = True
    await asyncio.sleep(0.1)
    server.delete("makeway")
    await seconds_until(lambda: standby.leading)
    assert not leader.leading


@virtual_time
async def test_a_newcomer_waits_out_a_lease_that_only_looks_old():
    server = FakeServer()
    spec = {"holderIdentity": "x", "leaseDurationSeconds": 15, "renewTime": "2001-01-01T00:00:00Z"}
    server.put("makeway", metadata={"namespace": "makeway"}, spec=spec)
    newcomer = Replica(server)
    await asyncio.sleep(1)
    assert not newcomer.leader_alive
    assert await seconds_until(lambda: newcomer.leading) >= DURATION - 1


@pytest.mark.parametrize("seed", range(10))
@virtual_time
async def test_there_are_never_two_leaders_whatever_the_network_does(seed):
    chance, server = random.Random(seed), FakeServer()
    replicas = [Replica(server) for _ in range(3)]
    for _ in range(30):
        client = chance.choice([r for r in replicas if r.leading] + replicas).client
        client.cut, client.silent = chance.random() < 0.4, chance.random() < 0.3
        client.latency = chance.choice([0.001, 0.001, 2, 20])
        for _ in range(chance.randrange(60)):
            await asyncio.sleep(0.25)
            assert sum(replica.leading for replica in replicas) <= 1
    for replica in replicas:
        replica.client.cut, replica.client.silent, replica.client.latency = False, False, 0.001
    await asyncio.sleep(3 * DURATION)
    assert sum(replica.leading for replica in replicas) == 1
