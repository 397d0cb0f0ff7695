"""Dynamic Resource Allocation: would the scheduler find devices for this pod on that node?"""

from makeway.fit.dra.allocated_state import (
    claims_freed,
    devices_of,
    has_reserved_claims,
    held_devices,
    release_claims,
    release_orphans,
    unseen_consumers,
)
from makeway.fit.dra.binding_conditions import BINDING_TIMEOUT, may_await_binding
from makeway.fit.dra.fitter import DeviceFitter
from makeway.fit.dra.requests import claim_fault

__all__ = [
    "BINDING_TIMEOUT",
    "DeviceFitter",
    "claim_fault",
    "claims_freed",
    "devices_of",
    "has_reserved_claims",
    "held_devices",
    "may_await_binding",
    "release_claims",
    "release_orphans",
    "unseen_consumers",
]
