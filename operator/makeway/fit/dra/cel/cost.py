"""Upper bounds on the size of a CEL value and on the work of a function.

The library cannot be interrupted and holds the GIL, so an expression is priced before it runs.
A unit of work is a few nanoseconds.
"""

import math
import re
from typing import NamedTuple

STEP = 10_000
"""The work that counts as one step of a StepLimit."""
LIMIT = 20_000_000
"""The most work that one evaluation may take."""
ITERATIONS = 10_000
"""The library stops an evaluation after this many rounds of all its comprehensions."""
NODE = 50
CALLBACK = 1_000
COMPUTED_PATTERN = 2_000
"""The largest program that a pattern may compile to, if it is not a literal."""


class Size(NamedTuple):
    weight: int = 1
    """Bytes and items, at every depth."""
    length: int = 1
    """The most items in any list or map within."""


SCALAR = Size(32)
ATTRIBUTE = Size(64, 48)
"""It may be a list."""
DEVICE = Size(32 * 160, 32)

_SMALL_RESULT = """
    size contains startsWith endsWith matches indexOf lastIndexOf charAt int uint double bool type
    duration timestamp hasValue sets.contains sets.equivalent sets.intersects optional.none
    getFullYear getMonth getDayOfYear getDayOfMonth getDate getDayOfWeek getHours getMinutes
    getSeconds getMilliseconds isQuantity isSemver sign isInteger asInteger asApproximateFloat
    compareTo isGreaterThan isLessThan major minor patch isSorted sum includes
"""
_NO_LARGER_RESULT = """
    dyn string bytes lowerAscii upperAscii substring trim slice sort distinct reverse first last
    value or orValue optional.of optional.ofNonZeroValue optional.unwrap unwrapOpt find
    quantity semver add sub min max
"""
SMALL_RESULT = frozenset(_SMALL_RESULT.split())
NO_LARGER_RESULT = frozenset(_NO_LARGER_RESULT.split())
_PAIRWISE = frozenset(["distinct", "sort", "sets.contains", "sets.equivalent", "sets.intersects"])
_SEARCHES = frozenset(["contains", "indexOf", "lastIndexOf", "replace", "split"])
REGEX = frozenset(["matches", "find", "findAll"])


def together(*sizes: Size) -> Size:
    return Size(sum(s.weight for s in sizes) + 1, max((s.length for s in sizes), default=1))


def result_size(function: str, operands: list[Size], literals: list[object]) -> Size | None:
    """None for a function that is not known. `literals` has None for each computed operand."""
    total = together(*operands)
    if function in SMALL_RESULT:
        return SCALAR
    if function in NO_LARGER_RESULT:
        return together(total, SCALAR)
    match function, literals:
        case "split" | "findAll" | "flatten", [_, *_]:
            return Size(2 * total.weight, operands[0].weight + 1)
        case "replace", [_, _, _, *_]:
            return Size((operands[0].weight + 1) * (operands[2].weight + 1))
        case "join", [_, *_]:
            return Size(total.weight + total.length * (total.weight - operands[0].weight))
        case "strings.quote", _:
            return Size(2 * total.weight + 2)
        case "format", [str(text), _]:
            precision = sum(int(digits[:12]) for digits in re.findall(r"%\.([0-9]+)", text))
            return Size(400 * total.weight + precision)  # a double has up to 309 digits
        case "lists.range", [int(count)]:
            return Size(count + 1, count)
        case "lists.range", [None]:
            return Size(ITERATIONS, ITERATIONS)  # the translation makes a longer one an error
    return None


def call_work(function: str, operands: list[Size], literals: list[object], result: Size) -> int:
    total = together(*operands)
    work = CALLBACK + 10 * (total.weight + result.weight)
    if function in _PAIRWISE:
        return work + 10 * total.weight * total.length
    if function in _SEARCHES and len(operands) > 1:
        return work + operands[0].weight * operands[1].weight
    if function in REGEX and len(operands) > 1:
        text = operands[0].weight
        passes = 1 if function == "matches" else 1 + text // 16
        return work + program_size(literals[1]) * (100 + text * passes)
    return work


def program_size(pattern: object) -> int:
    """Roughly how many instructions RE2 compiles a pattern to."""
    if not isinstance(pattern, str):
        return COMPUTED_PATTERN
    counts = [int(n) + 1 for n in re.findall(r"([0-9]{1,4}),?\}", pattern)]
    size = len(pattern) + 10_000 * len(re.findall(r"\\[pP]", pattern))
    if "){" in pattern or size > len(pattern):
        return size * min(1000, math.prod(counts))
    return size + 10 * sum(counts)
