"""Runs the command line in process, which saves a test the second that imports take."""

import contextlib
import io
import json
from typing import NamedTuple
from unittest import mock

from makeway.cli.main import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


def makeway(*arguments, stdin=b""):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    status = 0
    with (
        mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
    return Ran(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def on(world, *arguments, stdin=b""):
    """As the administrator of the world's cluster."""
    return makeway("--kubeconfig", world.cluster.kubeconfig, *arguments, stdin=stdin)
