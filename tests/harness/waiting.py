"""Waiting on conditions, with a failure that says what was awaited."""

import inspect
import time

# Only a failing test waits this long, so it can suit the slowest machine.
TIMEOUT = 90
CLUSTERS = []
"""Those of the current test."""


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


def stays(condition, what=None, *, seconds=None):
    """Require that a condition holds until the operator has seen everything, and reacted.

    `seconds` adds a least time, for what the scheduler or a kubelet must not do: they give no
    sign of having looked. Nor does an operator that the test did not start, which gets a second.
    """
    __tracebackhide__ = True

    def check():
        assert condition(), f"{what or _source(condition)} stopped holding"

    began = time.monotonic()
    # The second round is for what the operator wrote during the first.
    signs = [sign for _ in range(2) for cluster in CLUSTERS if (sign := cluster.catching_up())]
    for sign in signs:
        wait_for(sign, "the operator to have looked", check=check)
    least = (0 if signs else 1) if seconds is None else seconds
    wait_for(lambda: time.monotonic() >= began + least, timeout=TIMEOUT + least, check=check)
    check()


def _source(condition):
    try:
        return f"`{' '.join(inspect.getsource(condition).split())}`"
    except (OSError, TypeError):
        return repr(condition)
