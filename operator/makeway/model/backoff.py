"""Exponential backoff."""

import math


def backoff_after(failures: int, first: float, longest: float = math.inf) -> float:
    """The wait after that many failures in a row: `first`, doubled each time, up to `longest`."""
    return min(first * 2.0 ** min(failures - 1, 32), longest)
