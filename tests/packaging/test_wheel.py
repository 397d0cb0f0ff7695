"""What a user installs: a wheel, used away from the checkout."""

import os
import re
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.harness.cluster import ROOT
from tests.harness.operators import MAKEWAY

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder into which a newly built wheel is unpacked."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_holds_the_crds(installed):
    def crds(folder):
        return {file.name: file.read_text() for file in (folder / "crds").glob("*.yaml")}

    assert len(crds(ROOT)) == 5
    assert crds(installed / "makeway") == crds(ROOT)


def test_the_demo_runs_from_the_wheel(installed, tmp_path):
    env = {**os.environ, "PYTHONPATH": str(installed), "TMPDIR": str(tmp_path), "COLUMNS": "200"}

    demo = subprocess.run([*MAKEWAY, "demo"], cwd=tmp_path, env=env, capture_output=True, text=True)

    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "cannot allocate all claims" in demo.stdout
    assert re.findall(r"^ +(\w+)-\S+ .* Evicted *$", demo.stdout, re.MULTILINE) == ["sweep"] * 2
    assert demo.stdout.count("urgent (1000)") == 2
    assert "2 evictions and 0 direct deletes" in demo.stdout
    assert list(tmp_path.iterdir()) == []


def test_the_lock_file_pins_every_dependency_and_names_no_registry():
    lock = (ROOT / "requirements.lock").read_text()
    pinned = dict(re.findall(r"^([\w.-]+)==(\S+)", lock, re.MULTILINE))
    extras = [text for extra in PROJECT["optional-dependencies"].values() for text in extra]

    for requirement in map(Requirement, PROJECT["dependencies"] + extras):
        assert pinned[canonicalize_name(requirement.name)] in requirement.specifier
    assert "://" not in lock


def test_the_image_has_the_packages_version():
    for file in ("Makefile", "manifests/20-operator.yaml"):
        assert f" makeway:{PROJECT['version']}" in (ROOT / file).read_text()
