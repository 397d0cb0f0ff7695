import shutil
import subprocess

import pytest

from makeway.sandbox.binaries import control_plane_folder
from tests.harness.cluster import ROOT


@pytest.fixture
def kubectl(tmp_path):
    """Runs kubectl at the top of the checkout, and returns the CompletedProcess."""
    program = shutil.which("kubectl", path=control_plane_folder()) or "kubectl"

    def run(*arguments):
        command = [program, f"--cache-dir={tmp_path}", *map(str, arguments)]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    return run
