"""Dynamic Resource Allocation: would the scheduler find devices for this pod on that node?"""

from makeway.fit.devices.fitter import DeviceFitter
from makeway.fit.devices.holders import (
    claims_freed,
    devices_of,
    held_devices,
    release_claims,
    release_orphans,
    unseen_consumers,
)

__all__ = [
    "DeviceFitter",
    "claims_freed",
    "devices_of",
    "held_devices",
    "release_claims",
    "release_orphans",
    "unseen_consumers",
]
