"""Printing. What comes from a cluster or a file is shown as text, never as markup or codes."""

import json
import re
import sys
from collections.abc import Iterable

import msgspec
import yaml

from makeway.cli.options import Format

# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NAMED = 5


class Row(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """A part of a command's JSON. Every field is always there."""


def printable(text: str) -> str:
    """One line, with whatever a terminal would act on spelled out as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(line: str = "") -> None:
    print(printable(line))


def warn(line: str) -> None:
    print(printable(f"warning: {line}"), file=sys.stderr)


def print_data(data: object, output: Format) -> None:
    """Print structs as JSON or YAML. Both escape all but printable ASCII."""
    plain = msgspec.to_builtins(data)
    if output is Format.YAML:
        sys.stdout.write(as_yaml(plain))
    else:
        print(json.dumps(plain, indent=2))


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Quotes text such as `1e3` and `y`, which kubectl would not read back as text."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"([-+]?[.0-9][-+.0-9_eE]*|[yYnN])\Z"),
    "+-.0123456789yYnN",
)


def as_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=100)


def counted(number: int, noun: str) -> str:
    """`1 pod`, `2 pods`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str]) -> str:
    """A few names, and how many more there are."""
    ordered = sorted(names)
    more = f" and {len(ordered) - _NAMED:,} more" if len(ordered) > _NAMED else ""
    return ", ".join(ordered[:_NAMED]) + more
