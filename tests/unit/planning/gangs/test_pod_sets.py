"""The labels by which a pod names its pod set."""

import pytest

from makeway.model.gangs.workload import pod_set_of
from tests.unit.builders import pod

REPLICA_TYPE, WORKER_INDEX = (
    "training.kubeflow.org/replica-type",
    "leaderworkerset.sigs.k8s.io/worker-index",
)


@pytest.mark.parametrize(
    ("labels", "name"),
    [
        ({}, ""),
        ({REPLICA_TYPE: "Worker"}, "worker"),
        ({REPLICA_TYPE: "worker", "makeway.dev/pod-set": "leader"}, "leader"),
        ({REPLICA_TYPE: "worker", "makeway.dev/pod-set": "misspelt"}, ""),
        ({"jobset.sigs.k8s.io/replicatedjob-name": "leader"}, "leader"),
        ({"ray.io/group": "small", "ray.io/node-type": "worker"}, "worker"),
        ({WORKER_INDEX: "0"}, "leader"),
        ({WORKER_INDEX: "3"}, "worker"),
    ],
)
def test_of_a_leader_and_a_worker_set_a_pod_names(labels, name):
    assert pod_set_of(pod("p", labels=labels), {"leader", "worker"}) == name
