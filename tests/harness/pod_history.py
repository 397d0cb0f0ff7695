"""Who was evicted, on a cluster whose audit log is out of reach: read from the pods' changes."""

import json

import pytest

from tests.harness.api import Obj


class PodHistory:
    def __init__(self, api):
        self._api = api
        self._version = api.call("GET", "/api/v1/pods", limit=1).at("metadata.resourceVersion")
        self._evicted = {}

    def evicted(self):
        """The pods that the Eviction API has begun to remove since this object was created."""
        changes = self._api.request(
            "GET", "/api/v1/pods", watch="true", resourceVersion=self._version, timeoutSeconds=1
        )
        for event in map(json.loads, filter(None, changes.iter_lines())):
            if event["type"] == "ERROR":
                pytest.skip("the API server no longer has this test's history")
            pod = Obj(event["object"])
            self._version = pod.at("metadata.resourceVersion")
            if pod.condition("DisruptionTarget").get("reason") == "EvictionByEvictionAPI":
                self._evicted[pod.uid] = pod
        return list(self._evicted.values())
