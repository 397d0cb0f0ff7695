"""What a user installs: a wheel or a git URL, used away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hack.tools import ROOT, run

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder)
    return next(folder.glob("*.whl"))


@pytest.fixture
def git_url(tmp_path):
    """A new repository, since the checkout may have no history, or changes not yet committed."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    git = ["git", f"--git-dir={tmp_path / 'makeway.git'}", f"--work-tree={ROOT}"]
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    run("git", "init", "--bare", tmp_path / "makeway.git", env=env)
    run(*git, "add", ".", env=env)
    run(*git, *author, "commit", "--message=Everything", env=env)
    return f"git+{(tmp_path / 'makeway.git').as_uri()}"


def test_the_wheel_holds_the_crds(wheel):
    def crds(folder):
        files = (folder / "crds").iterdir()
        return {file.name: file.read_text() for file in files if file.name.endswith(".yaml")}

    assert len(crds(ROOT)) == 5
    assert crds(zipfile.Path(wheel, "makeway/")) == crds(ROOT)


def test_the_demo_runs_from_the_wheel(wheel, tmp_path):
    check_the_demo(wheel.as_uri(), tmp_path)


def test_the_demo_runs_from_a_git_url(git_url, tmp_path):
    check_the_demo(git_url, tmp_path)


def check_the_demo(url, folder):
    """Install into an empty environment, so that an undeclared dependency is missed."""
    uv, venv, scratch = [sys.executable, "-m", "uv"], folder / "venv", folder / "scratch"
    scratch.mkdir()
    run(*uv, "venv", f"--python={sys.executable}", venv)
    locked = [f"--python={venv}", f"--constraint={ROOT / 'requirements.lock'}"]
    run(*uv, "pip", "install", *locked, f"makeway[sandbox] @ {url}", cwd=folder)
    env = {**os.environ, "PYTHONPATH": "", "TMPDIR": str(scratch), "COLUMNS": "200"}

    command = [venv / "bin" / "makeway", "demo"]
    demo = subprocess.run(command, cwd=scratch, env=env, capture_output=True, text=True)

    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "cannot allocate all claims" in demo.stdout
    assert re.findall(r"^ +(\w+)-\S+ .* Evicted *$", demo.stdout, re.MULTILINE) == ["sweep"] * 2
    assert demo.stdout.count("urgent (1000)") == 2
    assert "2 evictions and 0 direct deletes" in demo.stdout
    assert re.search(r"^ +chat-\S+ +Replace +node-. +node-. +chat-", demo.stdout, re.MULTILINE)
    assert demo.stdout.count("fine-tune (100)") == 4
    assert "never had fewer than 2 of 2 replicas ready" in demo.stdout
    assert list(scratch.iterdir()) == []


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
