"""Kubernetes quantities, Go durations and RFC 3339 times."""

import math
import re
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache

Quantity = str | int | float
"""A quantity as the API server or a manifest spells it."""

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d+)|([KMGTPE]i|[numkMGTPE])?)")
_SUFFIXES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{s: Fraction(1000) ** n for n, s in enumerate("num.kMGTPE", -3) if n},
    **{f"{s}i": Fraction(1024) ** n for n, s in enumerate("KMGTPE", 1)},
}
_MAX_EXPONENT = 64  # far outside int64, and keeps "1e999999999" cheap

_DURATION_PART = re.compile(r"(\d+\.?\d*|\.\d+)(ns|us|µs|μs|ms|s|m|h)")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


@lru_cache(maxsize=8192, typed=True)
def parse_quantity(value: Quantity) -> Fraction:
    """The exact value of a quantity. Raises ValueError for anything else."""
    match = _QUANTITY.fullmatch(str(value).strip())
    if match is None:
        raise ValueError(f"{value!r} is not a quantity such as 500m, 2 or 16Gi")
    number, exponent, suffix = match.groups()
    if exponent is None:
        return Fraction(number) * _SUFFIXES[suffix]
    power = max(-_MAX_EXPONENT, min(_MAX_EXPONENT, int(exponent)))
    return Fraction(number) * Fraction(10) ** power


@lru_cache(maxsize=8192, typed=True)
def resource_amount(resource: str, value: Quantity) -> int:
    """An amount as the scheduler counts it: CPU in millicores, the rest whole, rounded up."""
    return math.ceil(parse_quantity(value) * (1000 if resource == "cpu" else 1))


@lru_cache(maxsize=1024)
def format_amount(resource: str, amount: int) -> str:
    """The reverse of `resource_amount`, for people."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        for suffix in ("Ti", "Gi", "Mi", "Ki"):
            if amount and amount % _SUFFIXES[suffix] == 0:
                return f"{amount // _SUFFIXES[suffix]}{suffix}"
    return str(amount)


@lru_cache(maxsize=1024)
def parse_duration(text: str) -> float:
    """Seconds in a Go duration such as 90s or 1h30m. Raises ValueError for anything else."""
    text = text.removeprefix("+")
    if text == "0":
        return 0.0
    parts = _DURATION_PART.findall(text)
    if not parts or "".join(number + unit for number, unit in parts) != text:
        raise ValueError(f"{text!r} is not a duration such as 90s, 10m or 1h30m")
    return float(sum(float(number) * _SECONDS[unit] for number, unit in parts))


def format_duration(seconds: float) -> str:
    """A Go duration, rounded up to whole seconds."""
    minutes, rest = divmod(math.ceil(max(seconds, 0)), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


def to_datetime(moment: float) -> datetime:
    """The datetime of an epoch time."""
    return datetime.fromtimestamp(moment, UTC)


def format_day(moment: float) -> str:
    """The day of an epoch time, in UTC."""
    return to_datetime(moment).date().isoformat()


def format_time(moment: float) -> str:
    """An epoch time in RFC 3339, in whole seconds as Kubernetes writes it."""
    return to_datetime(moment).strftime("%Y-%m-%dT%H:%M:%SZ")
