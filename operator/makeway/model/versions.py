"""The version of Kubernetes that a cluster runs, against the newest that makeway knows."""

import re

from makeway.model.meta import Shape

NEWEST_KNOWN_MINOR = 37
"""Raise it when tests/unit/model/test_schema_coverage.py passes on a newer schema."""


def minor_of(version: str) -> int:
    """The 34 of v1.34.3-eks-1, or 0 if it does not look like a version."""
    found = re.match(r"v?1\.([0-9]{1,4})\b", version)
    return int(found[1]) if found else 0


class ServerVersion(Shape, frozen=True):
    """The API server's answer at /version. Empty if it is unknown."""

    git_version: str = ""
    emulation_minor: str = ""
    """With `--emulated-version`, a control plane behaves as this older release."""

    @property
    def minor(self) -> int:
        return minor_of(f"1.{self.emulation_minor}") or minor_of(self.git_version)


def version_warning(server: ServerVersion) -> str:
    """What to tell the user of a server that is newer than makeway knows. Else empty."""
    if server.minor <= NEWEST_KNOWN_MINOR:
        return ""
    return (
        f"Kubernetes 1.{server.minor} is newer than 1.{NEWEST_KNOWN_MINOR}, the newest that this "
        "makeway knows, so its scheduler may follow rules that makeway does not predict"
    )
