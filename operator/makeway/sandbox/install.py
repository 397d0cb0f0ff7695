"""Install makeway's CRDs on a sandbox, from the copy that ships with the package."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import yaml

from makeway.sandbox.client import Client, Json
from makeway.sandbox.errors import SandboxError
from makeway.sandbox.processes import wait_until


def crd_folder() -> Path:
    """Inside the package when it came from a wheel, else at the top of the checkout."""
    package = Path(__file__).resolve().parents[1]
    for folder in (package / "crds", package.parents[1] / "crds"):
        if folder.is_dir():
            return folder
    raise SandboxError(f"this installation has no CRDs in {package / 'crds'}: reinstall makeway")


def read_objects(files: Iterable[Path]) -> list[Json]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [obj for file in files for obj in yaml.load_all(file.read_text(), loader) if obj]


def shipped_crds() -> list[Json]:
    return read_objects(sorted(crd_folder().glob("*.yaml")))


def install_crds(client: Client, crds: list[Json] | None = None) -> None:
    """Apply CRDs, makeway's by default, and wait until their kinds are served."""
    if crds is None:
        crds = shipped_crds()
    client.apply(crds)
    for crd in crds:
        wait_until(f"the CRD {crd['metadata']['name']}", partial(_is_served, client, crd["spec"]))


def _is_served(client: Client, spec: Json) -> bool:
    version = next(version["name"] for version in spec["versions"] if version["served"])
    discovery = client.find(f"/apis/{spec['group']}/{version}") or {"resources": []}
    return any(resource["name"] == spec["names"]["plural"] for resource in discovery["resources"])
