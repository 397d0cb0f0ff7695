import asyncio
from random import Random

import pytest

from makeway.kube.client.http import StatusError
from makeway.kube.workqueue import WorkQueue
from tests.unit.kube.fakes import now, virtual_time


class Recorder:
    """A controller whose runs take `seconds`, and give the `results` in turn."""

    def __init__(self, queue=None, name="c", *, workers=1, seconds=0, results=()):
        self.queue = queue or WorkQueue(lambda: True)
        self.queue.register(name, self.reconcile, workers)
        self.name, self.seconds, self.results = name, seconds, list(results)
        self.began, self.runs = now(), []

    def add(self, key, **options):
        self.queue.add(self.name, key, **options)

    async def reconcile(self, key):
        self.runs.append((key, round(now() - self.began, 3)))
        await asyncio.sleep(self.seconds)
        result = self.results.pop(0) if self.results else None
        if isinstance(result, Exception):
            raise result
        return result

    async def finished(self):
        await asyncio.sleep(200)
        return self.runs


@virtual_time
async def test_highest_priority_first_then_first_come():
    controller = Recorder()
    for key, priority in [("a", 0), ("b", 5), ("c", 0), ("d", 5), ("c", 9), ("b", 1), ("a", 0)]:
        controller.add(key, priority=priority)
    assert [key for key, _ in await controller.finished()] == ["c", "b", "d", "a"]


@pytest.mark.parametrize(("delays", "at"), [((5, 2, 9), 2), ((5, 0), 0), ((0, 5), 0)])
@virtual_time
async def test_the_earliest_time_wins(delays, at):
    controller = Recorder()
    for delay in delays:
        controller.add("a", delay=delay)
    assert await controller.finished() == [("a", at)]


@virtual_time
async def test_a_key_added_while_it_runs_runs_once_more_afterwards():
    controller = Recorder(workers=4, seconds=3)
    controller.add("a")
    await asyncio.sleep(1)
    controller.add("a")
    controller.add("a", priority=1)
    assert await controller.finished() == [("a", 0), ("a", 3)]


@virtual_time
async def test_a_requested_delay_is_kept():
    controller = Recorder(results=[7, 0])
    controller.add("a")
    assert await controller.finished() == [("a", 0), ("a", 7), ("a", 7)]


@pytest.mark.parametrize(
    ("results", "times"),
    [
        ([KeyError()] * 3, [0, 0.1, 0.3, 0.7]),
        ([KeyError(), 1, KeyError()], [0, 0.1, 1.1, 1.2]),
        ([StatusError(409, "conflict")] * 3, [0, 0, 0.02, 0.06]),
        ([StatusError(429, "slow down", retry_after=5)], [0, 5]),
        ([ExceptionGroup("", [StatusError(409, "conflict")])], [0, 0]),
    ],
)
@virtual_time
async def test_failures_are_retried(results, times):
    controller = Recorder(results=results)
    controller.add("a")
    assert [at for _, at in await controller.finished()] == times


@virtual_time
async def test_a_busy_controller_does_not_starve_another():
    slow = Recorder(name="slow", workers=2, seconds=10)
    quick = Recorder(slow.queue, "quick")
    for key in "abc":
        slow.add(key, priority=100)
    quick.add("x")
    assert await slow.finished() == [("a", 0), ("b", 0), ("c", 10)]
    assert quick.runs == [("x", 0)]


@virtual_time
async def test_nothing_starts_until_it_may():
    allowed = False
    controller = Recorder(WorkQueue(lambda: allowed))
    controller.add("a")
    await asyncio.sleep(4)
    allowed = True
    controller.queue.wake()
    assert await controller.finished() == [("a", 4)]


@virtual_time
async def test_closing_cancels_and_forgets_everything():
    controller = Recorder(seconds=10, results=[1])
    controller.add("running")
    controller.add("due")
    controller.add("timed", delay=5)
    await asyncio.sleep(1)
    await controller.queue.close()
    controller.add("late")
    assert await controller.finished() == [("running", 0)]
    assert controller.results == [1]


def started(runs, key):
    return next(at for each, at in runs if each == key)


@pytest.mark.parametrize("prefix", ["", "pod/"])
@pytest.mark.parametrize("priority", [0, -5])
@virtual_time
async def test_a_namespace_with_many_keys_keeps_another_waiting_for_one_slice(prefix, priority):
    controller = Recorder(seconds=0.125)
    for index in range(100):
        controller.add(f"{prefix}noisy/{index}")
    controller.add(f"{prefix}quiet/a", priority=priority)
    keys = [key for key, _ in await controller.finished()]
    assert (keys.index(f"{prefix}quiet/a"), len(keys)) == (4, 101)


@virtual_time
async def test_namespaces_get_equal_time_and_not_an_equal_number_of_keys():
    order, queue = [], WorkQueue(lambda: True)

    async def reconcile(key):
        order.append(key.partition("/")[0])
        await asyncio.sleep(2 if key.startswith("slow") else 0.25)

    queue.register("c", reconcile, 1)
    for namespace in ("slow", "quick"):
        for index in range(100):
            queue.add("c", f"{namespace}/{index}")
    await asyncio.sleep(39.9)
    assert order.count("slow") in (10, 11)


@pytest.mark.parametrize(("priority", "at"), [(0, 0), (5, 0), (-5, 0.5)])
@virtual_time
async def test_long_runs_of_one_namespace_leave_a_worker_for_another(priority, at):
    controller = Recorder(workers=2, seconds=30)
    for index in range(5):
        controller.add(f"noisy/{index}")
    controller.add("quiet/a", priority=priority)
    assert started(await controller.finished(), "quiet/a") == at


@virtual_time
async def test_waived_runs_keep_the_order_of_priorities():
    order, queue = [], WorkQueue(lambda: True)

    async def reconcile(key):
        order.append(key)
        queue.waive("c", key)
        await asyncio.sleep(0.1)

    queue.register("c", reconcile, 4)
    queue.add("c", "low/a")
    for index in range(100):
        queue.add("c", f"high/{index}", priority=1)
    await asyncio.sleep(60)
    assert order.index("low/a") == 100


@pytest.mark.parametrize("seed", range(20))
@virtual_time
async def test_every_request_is_served_and_no_key_runs_twice_at_once(seed):
    random, queue = Random(seed), WorkQueue(lambda: True)
    asked, running, overlaps = set(), set(), []

    async def reconcile(key):
        overlaps.extend({key} & running)
        asked.discard(key)
        running.add(key)
        await asyncio.sleep(random.choice([0, 0.01, 0.3, 2]))
        running.discard(key)
        if random.random() < 0.2:
            raise StatusError(403, "no")

    queue.register("c", reconcile, random.randint(1, 4))
    for _ in range(300):
        key = f"{random.choice(['a/', 'b/', 'c/', ''])}{random.randrange(8)}"
        asked.add(key)
        queue.add("c", key, priority=random.randrange(3), delay=random.choice([0, 0, 0.5]))
        await asyncio.sleep(random.choice([0, 0, 0.1, 1]))
    await asyncio.sleep(1000)
    assert (asked, overlaps) == (set(), [])
