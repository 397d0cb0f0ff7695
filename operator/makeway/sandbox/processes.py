"""Child processes and a scratch folder that never outlive the process that made them."""

import contextlib
import itertools
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

from makeway.sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"
T = TypeVar("T")
_PORTS = range(10000, 30000)
# In turn, since a port that has been given out stays free until its program has started.
_turns = itertools.count(random.SystemRandom().randrange(len(_PORTS)))


def free_port() -> int:
    """A free loopback port, below the range from which outgoing connections take theirs."""
    while True:
        port = _PORTS[next(_turns) % len(_PORTS)]
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((LOOPBACK, port))
            return port


class Child:
    """A running program whose output goes to a log file."""

    def __init__(
        self, name: str, process: subprocess.Popen[bytes], log: Path, tell: Callable[[str], None]
    ) -> None:
        self.name = name
        self.process = process
        self.log = log
        self._tell = tell
        tell(f"+{process.pid}")

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def alive(self) -> bool:
        if self.process.poll() is None:
            return True
        self._tell(f"-{self.pid}")  # the number may now be given to a stranger
        return False

    def send(self, number: signal.Signals) -> None:
        self.process.send_signal(number)

    def kill(self) -> None:
        if self.alive:
            self.process.kill()
            self.process.wait()
            self._tell(f"-{self.pid}")

    def terminate(self, patience: float = 30) -> int:
        """Ask it to end, kill it if it does not, and return its exit status."""
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        self.kill()
        return self.process.returncode

    def log_tail(self, lines: int = 1) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:])

    def check(self) -> None:
        if not self.alive:
            raise SandboxError(
                f"{self.name} ended with status {self.process.returncode}: {self.log_tail()}"
            )


class Nursery:
    """Owns children and a private folder. A watchdog removes both if this process is killed."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="makeway-sandbox-"))
        self._children: list[Child] = []
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("reaper.py"), self.folder],
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def start(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Child:
        log = self.folder / f"{name}.log"
        with log.open("ab") as output:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    cwd=self.folder,
                    env={**os.environ, **(env or {})},
                    start_new_session=True,  # Ctrl-C reaches the parent alone, which then tidies
                )
            except OSError as error:
                raise SandboxError(f"cannot run {command[0]}: {error.strerror}") from error
        self._children.append(Child(name, process, log, self._tell))
        return self._children[-1]

    def close(self) -> None:
        for child in reversed(self._children):
            child.kill()
        assert self._reaper.stdin
        self._reaper.stdin.close()
        self._reaper.wait()

    def _tell(self, line: str) -> None:
        assert self._reaper.stdin
        if not self._reaper.stdin.closed:
            self._reaper.stdin.write(f"{line}\n".encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def wait_until(
    what: str, probe: Callable[[], T | None], needs: Sequence[Child] = (), timeout: float = 180
) -> T:
    """Poll until `probe` returns something true; give up at once if a needed child ends."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        for child in needs:
            child.check()
        if time.monotonic() > deadline:
            raise SandboxError(f"gave up after {timeout:g} s of waiting for {what}")
        time.sleep(0.1)
    return result
