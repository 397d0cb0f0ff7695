"""Decodes API objects as Go would: null means absent. Keys that matter are never dropped unseen.

The typed decoder runs first, and takes nearly every object. Only one that it turns down is
walked in Python, so the common path pays nothing.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

T = TypeVar("T")

_UNKNOWN = "unknownFields"


def decoder(shape: type[T]) -> Callable[[bytes | msgspec.Raw], T]:
    """It raises msgspec.DecodeError for what is not JSON, or has a value of the wrong type."""
    strict: Callable[[bytes | msgspec.Raw], T] = _typed_decoder(shape).decode

    def decode(data: bytes | msgspec.Raw) -> T:
        try:
            return strict(data)
        except msgspec.ValidationError:
            return convert(msgspec.json.decode(data), shape)

    return decode


def convert(value: object, shape: type[T]) -> T:
    """The same for JSON that is parsed already. Raises msgspec.ValidationError."""
    return msgspec.convert(_conformed(value, _type_info(shape), [], ""), shape)


_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)
_typed_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)


def _conformed(value: Any, wanted: inspect.Type, unknown: list[str], path: str) -> Any:
    """Without nulls and unknown keys. A value of the wrong type is left for `convert` to name."""
    if isinstance(wanted, inspect.UnionType):
        wanted = next(each for each in wanted.types if not isinstance(each, inspect.NoneType))
    if isinstance(wanted, inspect.StructType) and isinstance(value, dict):
        return _conformed_struct(value, wanted, unknown, path)
    # Go reads a null string as "". Dropping it would widen a selector.
    if isinstance(wanted, inspect.DictType) and isinstance(value, dict):
        text = isinstance(wanted.value_type, inspect.StrType)
        return {
            key: "" if item is None else _conformed(item, wanted.value_type, unknown, path)
            for key, item in value.items()
            if text or item is not None
        }
    if isinstance(wanted, inspect.CollectionType) and isinstance(value, list):
        text = isinstance(wanted.item_type, inspect.StrType)
        return [
            "" if item is None else _conformed(item, wanted.item_type, unknown, path)
            for item in value
            if text or item is not None
        ]
    if isinstance(wanted, inspect.DateTimeType) and str(value).startswith("0000-"):
        return "0001-01-01T00:00:00Z"  # Go has a year 0, and Python has not
    return value


def _conformed_struct(
    value: dict[str, Any], wanted: inspect.StructType, unknown: list[str], path: str
) -> dict[str, Any]:
    fields = {field.encode_name: field.type for field in wanted.fields}
    if _UNKNOWN in fields:
        unknown, path = [], ""
    kept = {}
    for key, item in value.items():
        if item is None:
            continue
        if key in fields:
            kept[key] = _conformed(item, fields[key], unknown, f"{path}{key}.")
        elif wanted.forbid_unknown_fields:
            unknown.append(path + key)
    if unknown and _UNKNOWN in fields:
        kept[_UNKNOWN] = sorted(set(unknown))
    return kept
