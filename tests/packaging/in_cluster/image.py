"""The filesystem that a container runs on, and the bubblewrap command that confines it there."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from hack.tools import ROOT
from makeway.sandbox.binaries import conda_programs

IMAGE_VARIABLE = "MAKEWAY_TEST_IMAGE"
_PER_CONTAINER = {"dev", "proc", "run", "sys", "tmp", "var"}


def bubblewrap():
    program = conda_programs(["bubblewrap"]) / "bwrap"
    isolation = ["--unshare-pid", "--as-pid-1", "--unshare-uts", "--clearenv"]
    return [program, *isolation, "--proc", "/proc", "--dev", "/dev"]


@dataclass
class Image:
    paths: dict[str, Path]  # in the container, and here
    entrypoint: list[str]
    env: dict[str, str]
    uid: int
    built: bool

    @classmethod
    def find(cls):
        """What `make e2e-image` has built, or else this Python under the Dockerfile's settings."""
        if folder := os.environ.get(IMAGE_VARIABLE):
            config = json.loads(Path(folder, "inspect.json").read_text())["OCIv1"]["config"]
            tops = Path(folder, "rootfs").iterdir()
            paths = {f"/{top.name}": top for top in tops if top.name not in _PER_CONTAINER}
            env = dict(entry.split("=", 1) for entry in config["Env"])
            return cls(paths, config["Entrypoint"], env, _uid(config["User"]), built=True)
        lines = (ROOT / "Dockerfile").read_text().splitlines()
        said = dict(line.partition(" ")[::2] for line in lines)
        # No /etc/passwd, so that the uid has no name.
        system = ["/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives"]
        python = [sys.base_prefix, sys.prefix, *filter(os.path.isabs, sys.path)]
        paths = {path: Path(path) for path in sorted({*system, *python}) if os.path.exists(path)}
        env = {"PATH": str(Path(sys.executable).parent)}
        return cls(paths, json.loads(said["ENTRYPOINT"]), env, _uid(said["USER"]), built=False)

    def command(self, arguments, *, hostname, uid, env, volumes, read_only):
        """`volumes`: bubblewrap's options for them. They come first, as a path may be in /tmp."""
        words = [*bubblewrap(), "--hostname", hostname, *volumes]
        for inside, here in self.paths.items():
            link = self.built and here.is_symlink()
            words += ["--symlink", here.readlink(), inside] if link else ["--ro-bind", here, inside]
        for name, value in {**self.env, "HOME": "/", **env}.items():
            words += ["--setenv", name, value]
        words += ["--remount-ro", "/"] * read_only + ["--chdir", "/"]
        if self.built:  # truly that uid, so that the modes of the image's files count
            drop = ["--clear-groups", "--no-new-privs", "--inh-caps=-all", "--bounding-set=-all"]
            words += ["setpriv", f"--reuid={uid}", "--regid=0", *drop]
        else:  # that uid in a user namespace, which can read a checkout in anybody's home
            words += ["--unshare-user", "--uid", uid, "--cap-drop", "ALL"]
        return [str(word) for word in (*words, *self.entrypoint, *arguments)]


def _uid(user):
    return int(user.partition(":")[0])
