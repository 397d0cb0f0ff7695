"""The check of `makeway doctor` that the CRDs were upgraded: old ones drop new fields silently."""

from collections.abc import Iterator
from typing import Any

from makeway.cli.doctor.finding import Finding, Install, warning
from makeway.cli.output import some
from makeway.cli.snapshot.live import find
from makeway.kube.client.http import StatusError
from makeway.kube.client.preflight import reinstall
from makeway.sandbox.install import shipped_crds

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


async def check_crd_fields(install: Install) -> list[Finding]:
    """Only a warning, since this command may be newer than the operator."""
    outdated = []
    for shipped in shipped_crds():
        name = shipped["metadata"]["name"]
        try:
            served = await find(install.client, f"{_CRDS}/{name}", dict[str, Any])
        except StatusError as error:
            return [warning("crds", f"their fields were not checked: {error}")]
        if served and set(field_names(shipped)) - set(field_names(served)):
            outdated.append(name)
    if not outdated:
        return []
    message = f"older than this command, so the API server drops new fields of {some(outdated)}"
    return [warning("crds", message, reinstall("crds"))]


def field_names(crd: dict[str, Any]) -> Iterator[str]:
    """Each field of each served version with its type, and each value of an enum."""
    spec = crd["spec"]
    for version in spec["versions"]:
        if version["served"]:
            root = f"{version['name']} {spec['names']['kind']}"
            yield from _walk(version["schema"]["openAPIV3Schema"], root)


def _walk(schema: dict[str, Any], path: str) -> Iterator[str]:
    yield f"{path}: {schema.get('type')}"
    yield from (f"{path}={value}" for value in schema.get("enum", ()))
    for name, field in schema.get("properties", {}).items():
        yield from _walk(field, f"{path}.{name}")
    if "items" in schema:
        yield from _walk(schema["items"], f"{path}[]")
