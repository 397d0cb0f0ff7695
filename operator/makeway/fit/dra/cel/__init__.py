"""Kubernetes' CEL environment for device selectors. Safe to use from any thread."""

from makeway.fit.dra.cel.functions import nanos
from makeway.fit.dra.cel.selector import Selector, Verdict, look_up, selector

__all__ = ["Selector", "Verdict", "look_up", "nanos", "selector"]
