"""The functions that Kubernetes adds to CEL, in Python.

The library takes no Python objects as values, so a quantity or a semver travels as tagged bytes
in a canonical form: equal values have equal bytes. An exception becomes a CEL error.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import Any

from makeway.fit.dra.cel import cost
from makeway.model.units import Quantity, parse_quantity

MATCH_START, MATCH_END = "\x02", "\x03"
"""What a translated `find` has the library put around each match."""

_QUANTITY, _SEMVER = b"quantity:", b"semver:"
_NANO = 10**9
_INT64 = range(-(2**63), 2**63)
_NUMBER = r"(0|[1-9][0-9]*)"
_PRERELEASE = r"(?:0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_PRERELEASE}(?:\.{_PRERELEASE})*))?"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_MAX_TEXT = 256
_MAX_INCLUDES = 48


@lru_cache(maxsize=8192, typed=True)
def nanos(value: Quantity) -> int:
    """A quantity in billionths, rounded away from zero as Kubernetes parses it."""
    exact = parse_quantity(value)
    size = -(-abs(exact.numerator) * _NANO // exact.denominator)
    return size if exact >= 0 else -size


def quantity(value: Quantity) -> bytes:
    if isinstance(value, str) and (value != value.strip() or len(value) > _MAX_TEXT):
        raise ValueError("not a quantity")
    return _QUANTITY + b"%d" % nanos(value)


def semver(text: str, normalize: bool = False) -> bytes:
    match = len(text) <= _MAX_TEXT and _VERSION.fullmatch(_normalized(text) if normalize else text)
    if not match:
        raise ValueError(f"{text[:64]!r} is not a semantic version")
    return _SEMVER + " ".join(match.groups("")).encode()


def _normalized(text: str) -> str:
    parts = text.removeprefix("v").split(".", 2)
    if len(parts) < 3 and re.search("[+-]", parts[-1]):
        raise ValueError("a short version cannot have a prerelease or build part")
    parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in parts]
    return ".".join([*parts, "0", "0"][:3])


def _body(value: bytes, tag: bytes) -> str:
    if not value.startswith(tag):
        raise TypeError(f"no such overload: a {tag.decode()[:-1]} is wanted")
    return value[len(tag) :].decode()


def _amount(value: bytes) -> int:
    return int(_body(value, _QUANTITY))


def _version(value: bytes) -> tuple[Any, ...]:
    """Sorts by semver precedence."""
    *numbers, prerelease = _body(value, _SEMVER).split(" ")
    labels = [(0, int(p)) if p.isdigit() else (1, p) for p in prerelease.split(".")]
    return *map(int, numbers), not prerelease, labels


def _compare(left: bytes, right: bytes) -> int:
    key: Callable[[bytes], Any] = _amount if left.startswith(_QUANTITY) else _version
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _equal(left: bytes, right: bytes) -> bool:
    return _compare(left, right) == 0 if left.startswith((_QUANTITY, _SEMVER)) else left == right


def _succeeds(parse: Callable[..., bytes]) -> Callable[..., bool]:
    def check(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return check


def _adder(sign: int) -> Callable[[bytes, bytes | int], bytes]:
    def add(left: bytes, right: bytes | int) -> bytes:
        amount = right * _NANO if isinstance(right, int) else _amount(right)
        return _QUANTITY + b"%d" % (_amount(left) + sign * amount)

    return add


def _is_integer(value: bytes) -> bool:
    whole, rest = divmod(_amount(value), _NANO)
    return not rest and whole in _INT64


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert the quantity to an integer")
    return _amount(value) // _NANO


def _ordered(items: list[Any]) -> list[Any]:
    kinds = {int if type(item) is float else type(item) for item in items}
    if len(kinds) > 1 or kinds & {list, dict, bytearray}:
        raise TypeError("no such overload: the items cannot be ordered")
    return items


def _sum(items: list[Any]) -> Any:
    if len({type(item) for item in items}) > 1 or (items and isinstance(items[0], str | bool)):
        raise TypeError("no such overload: the items cannot be added up")
    total = sum(items[1:], items[0]) if items else 0
    if isinstance(total, int) and total not in _INT64:
        raise OverflowError("integer overflow")
    return total


def _positions(items: list[Any], boxed: list[Any]) -> list[int]:
    (wanted,) = boxed
    is_bool = isinstance(wanted, bool)  # unlike Python's, CEL's true is not 1
    found = [i for i, x in enumerate(items) if x == wanted and isinstance(x, bool) == is_bool]
    return found or [-1]


def _includes(items: list[Any], boxed: list[Any]) -> bool:
    found = _positions(items[:_MAX_INCLUDES], boxed) != [-1]
    if not found and len(items) > _MAX_INCLUDES:
        raise ValueError(f"`includes` takes no list of more than {_MAX_INCLUDES} values")
    return found


def _matches(marked: str, limit: int) -> list[str]:
    found = [part.partition(MATCH_END)[0] for part in marked.split(MATCH_START)[1:]]
    return found if limit < 0 else found[:limit]


def _affordable(pattern: str) -> str:
    if cost.program_size(pattern) > cost.COMPUTED_PATTERN:
        raise ValueError("a computed regular expression is too large")
    return pattern


def _merge(maps: list[dict[Any, Any]]) -> dict[Any, Any]:
    merged = {key: value for each in maps for key, value in each.items()}
    if len(merged) < sum(map(len, maps)):
        raise ValueError("insert failed: a key already exists")
    return merged


Overloads = dict[str, Callable[..., Any]]

PUBLIC: Overloads = {
    "quantity(string) bytes": quantity,
    "isQuantity(string) bool": _succeeds(quantity),
    "sign(bytes) int": lambda q: _compare(q, quantity(0)),
    "bytes.add(bytes) bytes": _adder(1),
    "bytes.add(int) bytes": _adder(1),
    "bytes.sub(bytes) bytes": _adder(-1),
    "bytes.sub(int) bytes": _adder(-1),
    "bytes.isInteger() bool": _is_integer,
    "bytes.asInteger() int": _as_integer,
    "bytes.asApproximateFloat() double": lambda q: float(Fraction(_amount(q), _NANO)),
    "bytes.compareTo(bytes) int": _compare,
    "bytes.isGreaterThan(bytes) bool": lambda a, b: _compare(a, b) > 0,
    "bytes.isLessThan(bytes) bool": lambda a, b: _compare(a, b) < 0,
    "semver(string) bytes": semver,
    "semver(string,bool) bytes": semver,
    "isSemver(string) bool": _succeeds(semver),
    "isSemver(string,bool) bool": _succeeds(semver),
    "bytes.major() int": lambda v: _version(v)[0],
    "bytes.minor() int": lambda v: _version(v)[1],
    "bytes.patch() int": lambda v: _version(v)[2],
    "list.isSorted() bool": lambda items: all(a <= b for a, b in pairwise(_ordered(items))),
    "list.min() dyn": lambda items: min(_ordered(items)),
    "list.max() dyn": lambda items: max(_ordered(items)),
    "list.sum() dyn": _sum,
}
"""By signature: `receiver.name(parameters) result`."""

INTERNAL: Overloads = {
    "equalTagged(bytes,bytes) bool": _equal,
    "positions(list,list) list": _positions,
    "listIncludes(list,list) bool": _includes,
    "marked(string,int) list": _matches,
    "affordable(string) string": _affordable,
    "mergeMaps(list) dyn": _merge,
}
"""What translated expressions call."""
