"""Waiting on conditions, with a failure that says what was awaited."""

import inspect
import time

# Only a failing test waits this long, so it can suit the slowest machine.
TIMEOUT = 90


def wait_for(condition, what=None, *, timeout=TIMEOUT, check=None):
    """Poll until `condition()` is true, and return it. `check` may raise to give up early."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := condition()):
        if check:
            check()
        if time.monotonic() > deadline:
            raise AssertionError(
                f"waited {timeout} s for {what or _source(condition)}; it was last {value!r}"
            )
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value


def stays(condition, what=None, *, seconds=1.0):
    """Require that a condition keeps holding, for when no signal says that nothing will happen."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while True:
        assert condition(), f"{what or _source(condition)} stopped holding"
        if time.monotonic() > deadline:
            return
        time.sleep(0.1)


def _source(condition):
    try:
        return f"`{' '.join(inspect.getsource(condition).split())}`"
    except (OSError, TypeError):
        return repr(condition)
