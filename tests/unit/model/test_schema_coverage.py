"""Holds the newest published schema against schema_fields.yaml, so that a new field fails here."""

import json
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from msgspec import inspect

from makeway.model.kinds import KINDS
from makeway.model.versions import NEWEST_KNOWN_MINOR, minor_of

MARKS = yaml.safe_load((Path(__file__).parent / "schema_fields.yaml").read_text())
SCHEMAS = files("kubernetes_validate") / "kubernetes-json-schema"
NEWEST = max(minor_of(folder.name) for folder in SCHEMAS.iterdir())
ROOTS = {
    f"{kind.group.partition('.')[0] or 'core'}.v1.{kind.name}": kind.manifest
    for kind in KINDS
    if kind.name in ("Pod", "Node", "PodDisruptionBudget") or kind.group == "resource.k8s.io"
}


def definitions(minor):
    text = (SCHEMAS / f"v1.{minor}.0-local" / "_definitions.json").read_text()
    (found,) = [value for key, value in json.loads(text).items() if key in ("definitions", "$defs")]
    return {
        name.rpartition("io.k8s.")[2].removeprefix("api."): each for name, each in found.items()
    }


def type_of(field):
    inner = field.get("items") or field.get("additionalProperties") or field
    return inner.get("$ref", "").rpartition("io.k8s.")[2].removeprefix("api.")


def struct_in(wanted):
    """The struct inside an optional, a list or a map."""
    if isinstance(wanted, inspect.UnionType):
        return struct_in(wanted.types[0])
    inner = getattr(wanted, "item_type", None) or getattr(wanted, "value_type", None)
    return struct_in(inner) if inner else wanted if isinstance(wanted, inspect.StructType) else None


def pairs(schema):
    """Each type of the schema that makeway reads, with each struct that it decodes into."""
    queue = [(name, inspect.type_info(shape)) for name, shape in ROOTS.items() if name in schema]
    for name, struct in queue:
        properties = schema[name]["properties"]
        yield name, properties, struct
        for field in struct.fields:
            inner, kind = struct_in(field.type), type_of(properties.get(field.encode_name, {}))
            read = field.encode_name in MARKS.get(name, {}).get("modelled", ())
            if read and inner and kind in schema and not kind.endswith(".ObjectMeta"):
                queue.append((kind, inner))


def test_makeway_knows_the_newest_published_kubernetes():
    assert NEWEST == NEWEST_KNOWN_MINOR


def test_every_field_is_marked_and_every_mark_is_true():
    schema = definitions(NEWEST)
    decoded = {}
    for name, properties, struct in pairs(schema):
        marked = [field for fields in MARKS.get(name, {}).values() for field in fields]
        assert sorted(marked) == sorted(properties), f"mark each field of {name}"
        decoded.setdefault(name, set()).update(field.encode_name for field in struct.fields)
    assert decoded.keys() == MARKS.keys()
    for name, marks in MARKS.items():
        assert marks.keys() <= {"modelled", "refused", "irrelevant"}
        assert {*marks.get("modelled", ()), *marks.get("refused", ())} <= decoded[name], name


@pytest.mark.parametrize("minor", range(34, NEWEST + 1))
def test_no_released_field_counts_as_unknown(minor):
    for name, properties, struct in pairs(definitions(minor)):
        if struct.forbid_unknown_fields:
            assert properties.keys() <= {field.encode_name for field in struct.fields}, name
