import json
import random

import msgspec
import pytest
from structlog.testing import capture_logs

from makeway.kube.informer.store import Store
from makeway.model.cluster import Cluster
from makeway.model.kinds import KIND_OF
from makeway.model.node import Node
from makeway.model.pod import Pod

NODES = KIND_OF[Node]


def raw(name, version, uid="1", cpu="1"):
    metadata = {"name": name, "uid": f"{name}{uid}", "resourceVersion": str(version)}
    return msgspec.Raw(json.dumps({"metadata": metadata, "status": {"allocatable": {"cpu": cpu}}}))


def decoded(item):
    return NODES.slim(msgspec.json.decode(item, type=NODES.manifest))


class Rig(Store):
    def __init__(self, *items, at=10):
        self.cluster, self.heard = Cluster(), []
        super().__init__(NODES, self.cluster, self.hear)
        self.relist(*items, at=at)
        self.heard.clear()

    def hear(self, *pair):
        self.heard.append(tuple(obj and int(obj.resource_version) for obj in pair))

    def relist(self, *items, at):
        self.begin_list(at)
        for item in items:
            self.listed(item)
        self.end_list()

    @property
    def versions(self):
        return {name: int(node.resource_version) for name, node in self.cluster.nodes.items()}


def test_a_lagging_watch_does_not_undo_a_write():
    store = Rig(raw("a", 5))
    store.answered(decoded(raw("a", 13)))
    store.watched("MODIFIED", raw("a", 12))
    store.watched("MODIFIED", raw("a", 13))
    assert (store.versions, store.heard) == ({"a": 13}, [(5, 13)])


def test_a_late_answer_does_not_bring_a_deleted_object_back():
    store = Rig(raw("a", 5))
    store.watched("DELETED", raw("a", 13))
    store.answered(decoded(raw("a", 12)))
    assert store.versions == {}


def test_a_lagging_watch_does_not_bring_back_what_we_deleted():
    store = Rig(raw("a", 5))
    store.gone(decoded(raw("a", 5)))
    store.watched("MODIFIED", raw("a", 11))
    assert store.versions == {}
    store.watched("DELETED", raw("a", 12))
    store.watched("ADDED", raw("a", 13, uid="2"))
    assert store.heard == [(5, None), (None, 13)]


def test_the_deletion_of_an_object_spares_its_successor():
    store = Rig(raw("a", 5))
    store.answered(decoded(raw("a", 12, uid="2")))
    store.watched("DELETED", raw("a", 11))
    assert (store.versions, store.heard) == ({"a": 12}, [(5, None), (None, 12)])


def test_a_new_list_reports_what_happened_in_the_gap():
    store = Rig(raw("same", 1), raw("changed", 2), raw("deleted", 3))
    store.answered(decoded(raw("written", 21)))
    store.relist(raw("same", 1), raw("changed", 12), raw("added", 14), at=20)
    assert store.versions == {"same": 1, "changed": 12, "added": 14, "written": 21}
    assert store.heard == [(None, 21), (2, 12), (None, 14), (3, None)]


def test_a_restored_cluster_replaces_the_future():
    store = Rig(raw("a", 9), raw("b", 8))
    store.relist(raw("a", 3), at=4)
    assert (store.versions, store.position) == ({"a": 3}, 4)


def test_an_unreadable_object_is_noted_once_and_stops_nothing():
    store = Rig(raw("a", 5))
    with capture_logs() as logs:
        store.watched("MODIFIED", raw("a", 11, cpu="lots"))
        store.watched("MODIFIED", raw("a", 12, cpu=["lots"]))
        store.watched("ADDED", raw("b", 13))
    assert store.versions == {"a": 5, "b": 13}
    assert list(store.cluster.unreadable) == [(Node, "a")]
    assert [entry["key"] for entry in logs] == ["a"]


@pytest.mark.parametrize(
    "mend",
    [
        lambda store: store.watched("MODIFIED", raw("a", 11)),
        lambda store: store.watched("DELETED", raw("a", 11, cpu="lots")),
        lambda store: store.relist(at=11),
    ],
)
def test_an_object_that_is_mended_or_gone_is_no_longer_unreadable(mend):
    store = Rig(raw("a", 5, cpu="lots"))
    calls = []
    store.on_readable = lambda: calls.append(dict(store.cluster.unreadable))
    assert store.cluster.unreadable
    mend(store)
    assert not store.cluster.unreadable
    assert calls == [{}]


def test_env_values_and_foreign_annotations_are_not_kept():
    cluster = Cluster()
    metadata = {"name": "p", "resourceVersion": "1", "annotations": {"last-applied": "hunter2"}}
    container = {
        "name": "c",
        "env": [{"name": "PASSWORD", "value": "hunter2"}],
        "args": ["hunter2"],
    }
    manifest = json.dumps({"metadata": metadata, "spec": {"containers": [container]}})
    Store(KIND_OF[Pod], cluster, lambda old, new: None).watched("ADDED", msgspec.Raw(manifest))
    assert "hunter2" not in repr(cluster.pods["p"])


@pytest.mark.parametrize("seed", range(200))
def test_any_interleaving_only_moves_forward_and_ends_at_the_truth(seed):
    chance, store = random.Random(seed), Rig()
    truth, events, answers, newest, dead = {}, [], [], {}, set()

    def deliver():
        source = chance.random()
        if source < 0.1:
            store.relist(*truth.values(), at=version)
            events.clear()
        elif source < 0.6 and events:
            store.watched(*events.pop(0))
        elif answers:
            method, item = answers.pop(chance.randrange(len(answers)))
            method(decoded(item))

    def check(old, new):
        if new:
            assert new.uid not in dead
            assert int(new.resource_version) > newest.get(new.uid, 0)
            newest[new.uid] = int(new.resource_version)
        else:
            dead.add(old.uid)

    store._listener = check
    for version in range(11, 60):
        name = chance.choice("ab")
        uid = decoded(truth[name]).uid[1:] if name in truth else str(version)
        item = raw(name, version, uid)
        if name in truth and chance.random() < 0.3:
            answers.append((store.gone, truth.pop(name)))
            events.append(("DELETED", item))
        else:
            truth[name] = item
            events.append(("MODIFIED", item))
            answers.append((store.answered, item))
        while chance.random() < 0.55:
            deliver()
    while events or answers:
        deliver()
    assert dict(store.cluster.nodes) == {name: decoded(item) for name, item in truth.items()}
