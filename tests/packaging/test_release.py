"""What a release is made of, and the workflow that publishes it."""

import sys

import pytest
import yaml

from hack.release import write_release
from hack.tools import ROOT, VERSION, helm, run, tool
from makeway.sandbox.install import read_objects
from tests.harness.operators import MAKEWAY

IMAGE = f"example.com/you/makeway:{VERSION}"
DIGEST = "sha256:" + "0" * 64


def images(objects):
    pods = (obj["spec"]["template"] for obj in objects if obj["kind"] in ("Deployment", "Job"))
    return {container["image"] for pod in pods for container in pod["spec"]["containers"]}


def test_one_version_and_one_image_serve_every_file(tmp_path):
    write_release(f"{IMAGE}@{DIGEST}", tmp_path)

    chart, wheel = f"makeway-{VERSION}.tgz", f"makeway-{VERSION}-py3-none-any.whl"
    assert {file.name for file in tmp_path.iterdir()} == {chart, wheel, "makeway.yaml"}
    assert run(*MAKEWAY, "--version") == f"makeway {VERSION}\n"
    assert images(filter(None, yaml.safe_load_all(helm("template", tmp_path / chart)))) == {IMAGE}
    one_file = read_objects([tmp_path / "makeway.yaml"])
    assert images(one_file) == {f"{IMAGE}@{DIGEST}"}
    files = [*sorted(ROOT.glob("crds/*.yaml")), *sorted(ROOT.glob("manifests/*.yaml"))]
    assert [obj["metadata"] for obj in one_file] == [obj["metadata"] for obj in read_objects(files)]


@pytest.mark.parametrize("image", ["example.com/makeway:99.0.0", "example.com:5000/makeway"])
def test_an_image_of_another_version_is_refused(image, tmp_path):
    with pytest.raises(ValueError, match=f"must be tagged {VERSION}"):
        write_release(image, tmp_path)


def test_the_workflows_and_scripts_pass_their_linters():
    workflows = list(ROOT.glob(".github/workflows/*"))
    scripts = [ROOT / ".ci/run", *ROOT.glob("hack/*.sh"), *ROOT.glob("tests/kind/*.sh")]

    assert run(tool("actionlint"), f"-shellcheck={tool('shellcheck')}", *workflows) == ""
    assert run(tool("shellcheck"), *scripts) == ""


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_locked_dependencies_have_wheels_for_the_image(machine):
    platform = [f"--python-platform={machine}-manylinux_2_36", "--python-version=3.11"]
    locked = ["--only-binary=:all:", "--constraint=requirements.lock", "pyproject.toml"]

    assert "cel-expr-python==" in run(
        sys.executable, "-m", "uv", "pip", "compile", *platform, *locked
    )
