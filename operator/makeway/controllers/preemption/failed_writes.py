"""Tells which of a Preemption's writes an error of the API server belongs to."""

from collections.abc import Iterator
from contextlib import contextmanager

from makeway.kube.client.http import StatusError
from makeway.model.meta import Stored
from makeway.model.preemption import Refusal, Write


class WriteFailed(Exception):
    def __init__(self, write: Write, target: Stored, error: StatusError) -> None:
        self.target = target
        self.error = error
        self.refusal = Refusal(
            write=write, name=target.name, namespace=target.namespace, message=str(error)
        )


@contextmanager
def writing(write: Write, target: Stored) -> Iterator[None]:
    """Raises WriteFailed, except for a conflict, which the next try settles."""
    try:
        yield
    except StatusError as error:
        if error.outdated:
            raise
        raise WriteFailed(write, target, error) from error
