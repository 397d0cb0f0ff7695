"""`make release`: write a release's files for an image, all under pyproject.toml's version."""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

from hack.tools import CHART, ROOT, VERSION, helm, run

_IMAGE = re.compile(
    r"(?P<repository>[^@\s]+):(?P<tag>[\w.-]+)(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)


def write_release(image: str, folder: Path) -> None:
    """Raises ValueError unless `image` is REPOSITORY:VERSION, with or without a digest."""
    named = _IMAGE.fullmatch(image)
    if not named or named["tag"] != VERSION:
        raise ValueError(f"the image {image} must be tagged {VERSION}, as in pyproject.toml")
    folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    run(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}")
    _write_chart(named["repository"], folder)
    (folder / "makeway.yaml").write_text(_one_file(image))


def _write_chart(repository: str, folder: Path) -> None:
    """It names no digest, which would silently outrank a user's `image.tag`."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(CHART, Path(scratch, "makeway"))
        shutil.copy(ROOT / "LICENSE", copy)
        values = copy / "values.yaml"
        values.write_text(_with(values.read_text(), "repository", "makeway", repository))
        helm("package", copy, f"--destination={folder}")


def _one_file(image: str) -> str:
    resources = yaml.safe_load((ROOT / "manifests" / "Kustomization").read_text())["resources"]
    manifests = [ROOT / "manifests" / name for name in resources if name.endswith(".yaml")]
    files = [*sorted((ROOT / "crds").glob("*.yaml")), *manifests]
    texts = (re.sub(r"\A# `make manifests`.*\n", "", file.read_text()) for file in files)
    return _with("---\n".join(texts), "image", f"makeway:{VERSION}", image)


def _with(text: str, key: str, old: str, new: str) -> str:
    """Changes one value of a YAML text, and keeps its comments."""
    before, after = text.split(f" {key}: {old}\n")
    return f"{before} {key}: {new}\n{after}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", help="REPOSITORY:VERSION, or REPOSITORY:VERSION@DIGEST")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    try:
        write_release(arguments.image, arguments.folder)
    except ValueError as error:
        parser.error(str(error))
