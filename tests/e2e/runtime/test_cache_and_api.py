"""The cache and the typed calls, in this process, against the real API server."""

import asyncio

import pytest

from makeway.kube.actions.gates import ungate
from makeway.kube.client.api import Api
from makeway.kube.client.http import ApiClient, StatusError
from makeway.kube.client.login import connect
from makeway.kube.informer.cache import Cache
from makeway.model.kueue import KueueWorkload
from makeway.model.pod import Pod
from makeway.model.policies.taint import TaintPolicy
from tests.harness.waiting import TIMEOUT

STATUS = {
    "status": {
        "conditions": [
            {
                "type": "Ready",
                "status": "True",
                "reason": "Tested",
                "message": "",
                "lastTransitionTime": "2030-01-01T00:00:00Z",
            }
        ]
    }
}


@pytest.fixture
async def client(cluster):
    async with ApiClient(connect(cluster.kubeconfig, None)) as client:
        yield client


@pytest.fixture
async def cache(client):
    cache = Cache(client, "makeway")
    tasks = [asyncio.create_task(job) for job in cache.jobs()]
    await cache.wait_fresh()
    yield cache
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def until(condition, timeout=TIMEOUT):
    async with asyncio.timeout(timeout):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ({"metadata": {"labels": {"a": "b"}}}, {}),
        ({"metadata": {"labels": {"a": "b"}}}, {"locked": True}),
        ([{"op": "add", "path": "/metadata/labels", "value": {"a": "b"}}], {"style": "json"}),
        ({"status": {"message": "x"}}, {"subresource": "status", "style": "strategic"}),
    ],
)
async def test_a_pods_namesake_is_never_touched(bare_world, client, body, options):
    api, first = Api(client), bare_world.pod("db", gates=["example.com/wait"])
    old = await api.get(Pod, f"{first.namespace}/db")
    bare_world.delete(first)
    bare_world.wait_gone(first)
    second = bare_world.pod("db", gates=["example.com/wait"])

    with pytest.raises(StatusError) as raised:
        await api.patch(old, body, **options)
    await api.delete(old)
    assert (raised.value.status, bare_world.get(second)) == (404, second)


async def test_a_custom_status_follows_the_object_but_not_its_namesake(bare_world, client):
    api, policy = Api(client), bare_world.taint_policy()
    old = await api.get(TaintPolicy, policy.name)
    bare_world.annotate(policy, {"changed": "since"})
    with pytest.raises(StatusError) as conflict:
        await api.patch(old, STATUS, subresource="status", locked=True)
    assert (await api.patch(old, STATUS, subresource="status")).status.conditions

    bare_world.delete(policy)
    namesake = bare_world.taint_policy()
    with pytest.raises(StatusError) as gone:
        await api.patch(old, STATUS, subresource="status")
    assert (conflict.value.status, gone.value.status) == (409, 404)
    assert bare_world.get(namesake) == namesake


async def test_ungating_keeps_others_changes_and_is_read_back_at_once(bare_world, client, cache):
    api = Api(client, cache)
    made = bare_world.pod("gated", gates=["example.com/a", "example.com/ours", "example.com/b"])
    stale = await api.get(Pod, f"{made.namespace}/gated")
    await ungate(api, stale, "example.com/a")
    await ungate(api, stale, "example.com/ours", node_selector={"rack": "1"})

    cached = cache.cluster.pods[stale.key]
    assert (cached.gates, cached.needs.node_selector["rack"]) == (("example.com/b",), "1")
    assert await cache.echoed()


async def test_kueue_may_be_installed_and_removed_later(bare_world, cache):
    if not bare_world.cluster.sandbox:
        pytest.skip("would remove a Kueue that is not the test's")
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    definition = bare_world.create(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "workloads.kueue.x-k8s.io"},
            "spec": {
                "group": "kueue.x-k8s.io",
                "scope": "Namespaced",
                "names": {"kind": "Workload", "plural": "workloads"},
                "versions": [{"name": "v1beta1", **version}],
            },
        }
    )
    head = {"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "Workload"}
    bare_world.create({**head, "metadata": {"name": "good"}, "spec": {"podSets": []}})
    bare_world.create({**head, "metadata": {"name": "odd"}, "spec": {"podSets": 7}})
    await until(lambda: cache.cluster.all(KueueWorkload) and cache.cluster.unreadable)

    bare_world.delete(definition)
    await asyncio.to_thread(bare_world.wait_gone, definition)
    await until(lambda: not cache.cluster.all(KueueWorkload) and not cache.cluster.unreadable)
    await cache.wait_fresh()
