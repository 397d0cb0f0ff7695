"""Find the control plane's programs, fetching them from conda-forge on first use."""

import asyncio
import fcntl
import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from makeway.sandbox.errors import SandboxError

KUBERNETES_VERSION = "1.34.3"
BIN_VARIABLE = "MAKEWAY_SANDBOX_BIN"
PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")
PACKAGES = (
    f"kubernetes-server=={KUBERNETES_VERSION}",
    f"kubernetes-client=={KUBERNETES_VERSION}",
    "etcd",
)


def control_plane_folder(folder: Path | None = None) -> Path:
    """The folder that holds PROGRAMS: the one named, else the variable's, else the cache's."""
    if folder is None and os.environ.get(BIN_VARIABLE):
        folder = Path(os.environ[BIN_VARIABLE])
    if folder is None:
        folder = conda_programs(PACKAGES)
    folder = folder.expanduser().absolute()
    missing = [name for name in PROGRAMS if not shutil.which(name, path=folder)]
    if missing:
        raise SandboxError(f"{folder} lacks these programs: {', '.join(missing)}")
    return folder


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "makeway"


def conda_programs(packages: Sequence[str]) -> Path:
    """The `bin` folder of a cached environment that holds these conda-forge packages."""
    key = hashlib.sha256(" ".join([platform.machine(), *packages]).encode()).hexdigest()[:12]
    prefix = cache_folder() / "programs" / key
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin"
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / ".lock").open("w") as lock:
            # Several first users may start at once: one fetches, and the rest find it done.
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)  # left by an interrupted fetch
                with ThreadPoolExecutor(1) as thread:  # the caller may have a running loop
                    thread.submit(asyncio.run, _install(packages, prefix)).result()
                complete.touch()
    except OSError as error:
        raise SandboxError(
            f"cannot write the cache {cache_folder()}: {error.strerror}; set XDG_CACHE_HOME"
        ) from error
    return prefix / "bin"


async def _install(packages: Sequence[str], prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise SandboxError(
            "the sandbox needs the `sandbox` extra to fetch Kubernetes: run "
            f"`pip install py-rattler`, or set {BIN_VARIABLE} to a folder with "
            f"{', '.join(PROGRAMS)}"
        ) from None
    names = ", ".join(packages)
    print(f"Fetching {names} from conda-forge into {prefix} (once)", file=sys.stderr, flush=True)
    downloads = cache_folder() / "downloads"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index", show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) // 2**20
        print(f"  {len(records)} packages, {megabytes} MB", file=sys.stderr, flush=True)
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        raise SandboxError(f"cannot fetch {names} from conda-forge: {cause}") from error


if __name__ == "__main__":  # for scripts: print the folder that holds the named packages' programs
    print(conda_programs(sys.argv[1:]))
