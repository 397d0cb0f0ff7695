"""The checkout, its version, and the programs that the scripts fetch from conda-forge."""

import subprocess
import sys
import tomllib
from pathlib import Path

from makeway.sandbox.binaries import conda_programs

ROOT = Path(__file__).resolve().parents[1]
CHART = ROOT / "charts" / "makeway"
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
# Helm is pinned, since manifests/ is its output to the letter.
_PACKAGES = ("kubernetes-helm==4.2.0", "actionlint", "shellcheck")


class ToolError(Exception):
    """A program failed; the message is its output."""


def tool(name: str) -> Path:
    return conda_programs(_PACKAGES) / name


def run(*command: object, **options) -> str:
    """The program's standard output. It runs at the top of the checkout by default."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, **{"cwd": ROOT, **options})
    if result.returncode:
        raise ToolError(f"{' '.join(words)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def helm(*arguments: object, **options) -> str:
    return run(tool("helm"), *arguments, **options)


if __name__ == "__main__":  # for shell scripts: print where the named program is
    print(tool(sys.argv[1]))
