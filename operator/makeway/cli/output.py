"""Printing. What comes from a cluster or a file is shown as text, never as markup or codes."""

import json
import re
import sys

import msgspec
import yaml

from makeway.cli.options import Format

# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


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
        sys.stdout.write(yaml.safe_dump(plain, sort_keys=False, width=100))
    else:
        print(json.dumps(plain, indent=2))


def counted(number: int, noun: str) -> str:
    """`1 pod`, `2 pods`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
