"""Nulls, unknown keys and the server's version."""

import json

import msgspec
import pytest

from makeway.model.core import PodDisruptionBudget
from makeway.model.decoding import decoder
from makeway.model.devices import ResourceClaim, ResourceSlice
from makeway.model.kinds import KINDS
from makeway.model.policies.common import Match
from makeway.model.versions import NEWEST_KNOWN_MINOR, ServerVersion, version_warning
from tests.unit.builders import pod
from tests.unit.device_builders import claim_spec, device, slice_spec


def decoded(shape, **fields):
    return decoder(shape)(json.dumps({"metadata": {"name": "x"}, **fields}).encode())


def all_null(wanted):
    """Every optional field null. Each required one is a struct like it, or a plain value."""
    if isinstance(wanted, msgspec.inspect.StructType):
        return {f.encode_name: all_null(f.type) if f.required else None for f in wanted.fields}
    return wanted.values[0] if isinstance(wanted, msgspec.inspect.LiteralType) else ""


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: f"{kind.plural}.{kind.group}")
def test_null_is_absent_in_every_kind(kind):
    parts = msgspec.inspect.type_info(kind.manifest).fields
    structs = [part for part in parts if isinstance(part.type, msgspec.inspect.StructType)]
    body = dict.fromkeys(part.encode_name for part in parts)
    body |= {part.encode_name: all_null(part.type) for part in structs}
    body["metadata"]["name"] = "sparse"
    assert kind.slim(decoded(kind.manifest, **body)).name == "sparse"


def test_null_items_are_dropped():
    devices = [None, {"name": "a", "attributes": {"gone": None}, "taints": None}]
    (only,) = decoded(ResourceSlice, spec=slice_spec("p", devices)).spec.devices
    assert (only.name, only.attributes, only.unknown_fields) == ("a", {}, ())


def test_a_null_string_does_not_widen_a_match():
    match = decoded(Match, priorityClassNames=[None], podSelector={"matchLabels": {"a": None}})
    assert (match.priority_class_names, match.pod_selector.match_labels) == (("",), {"a": ""})


def test_times_that_only_go_has():
    status = {"disruptedPods": {"zero": None, "ancient": "0000-01-01T00:00:00Z"}}
    assert list(decoded(PodDisruptionBudget, status=status).status.disrupted_pods) == ["ancient"]


def test_a_wrong_type_is_still_named():
    with pytest.raises(msgspec.ValidationError, match=r"\$\.spec\.devices\[0\]\.name"):
        decoded(ResourceSlice, spec=slice_spec("p", [{"taints": None, "name": 7}]))


def test_an_unknown_key_survives_encoding_but_its_value_does_not():
    first = decoded(ResourceSlice, spec=slice_spec("p", [device("a", token="secret")]))
    saved = msgspec.json.encode(first)
    assert b"secret" not in saved
    assert decoder(ResourceSlice)(saved).spec.devices[0].unknown_fields == ("token",)


def test_a_drivers_configuration_is_neither_unknown_nor_kept():
    spec = claim_spec()
    spec["devices"]["config"] = [{"opaque": {"driver": "d", "parameters": {"key": "secret"}}}]
    claim = decoded(ResourceClaim, spec=spec)
    assert not claim.spec.unknown_fields
    assert b"secret" not in msgspec.json.encode(claim)


def test_a_pod_keeps_what_names_its_group_and_its_responders():
    kept = {"scheduling.k8s.io/group-name": "v", "pod-group-name": "k"}
    member = pod(
        "p",
        metadata={"annotations": {**kept, "other": "x"}},
        schedulingGroup={"podGroupName": "g"},
        workloadRef={"name": "w", "podGroup": "workers", "podGroupReplicaKey": "0"},
        evictionResponders=[{"name": "example.com/save", "priority": 5}],
    )
    assert (member.annotations, member.pod_group) == (kept, "g")
    assert msgspec.structs.astuple(member.workload_ref) == ("w", "workers", "0")
    assert member.eviction_responders == ("example.com/save",)


def test_only_a_server_past_the_newest_known_is_warned_of():
    known, later = NEWEST_KNOWN_MINOR, NEWEST_KNOWN_MINOR + 1
    assert f"1.{later} is newer than 1.{known}" in version_warning(
        ServerVersion(f"v1.{later}.2-eks")
    )
    for version in (ServerVersion(), ServerVersion(f"v1.{known}.9")):
        assert not version_warning(version)
    assert not version_warning(ServerVersion(f"v1.{later}.0", emulation_minor=str(known)))
