"""A watchdog program: when its parent ends, however it ends, it removes what the parent left.

The parent writes `+PID` and `-PID` lines as it starts and reaps children. The end of that input
is the one signal that arrives even after SIGKILL. Only the standard library is imported, so that
the watchdog starts at once.
"""

import contextlib
import os
import shutil
import signal
import sys
import time


def main(folder: str) -> None:
    children: set[int] = set()
    for line in sys.stdin:
        if line.startswith("+"):
            children.add(int(line[1:]))
        else:
            children.discard(int(line[1:]))
    for pid in children:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    for _ in range(50):  # a dying child may still create a file
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    main(sys.argv[1])
