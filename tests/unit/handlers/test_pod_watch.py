"""Which events of its pod watch Kopf is given."""

from types import SimpleNamespace

import msgspec
import pytest
from kopf._cogs.clients.api import iter_jsonlines

from makeway.handlers import pod_watch

UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}


@pytest.mark.parametrize("chunk_size", [7, 10_000])
async def test_kopf_gets_each_unschedulable_pod_once_all_but_pod_events_and_a_sample(
    monkeypatch, chunk_size
):
    monkeypatch.setattr(pod_watch, "time", SimpleNamespace(monotonic=lambda: 1))
    events = [
        {"type": "ADDED", "object": {}},
        {"type": "MODIFIED", "object": {}},
        {"type": "DELETED", "object": {}},
        *(
            {"type": "MODIFIED", "object": {"metadata": {"uid": uid}, "status": UNSCHEDULABLE}}
            for uid in "aab"
        ),
        {"type": "BOOKMARK", "object": {}},
        {"type": "ERROR", "object": {"code": 410}},
    ]
    sent = msgspec.json.Encoder().encode_lines(events)

    async def iter_chunked(_):
        for start in range(0, len(sent), chunk_size):
            yield sent[start : start + chunk_size]

    stream = pod_watch.UnschedulableOnly(SimpleNamespace(iter_chunked=iter_chunked))

    given = [msgspec.json.decode(line) async for line in iter_jsonlines(stream)]
    assert given == [events[0], *events[4:]]
