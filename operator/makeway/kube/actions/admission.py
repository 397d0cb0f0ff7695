"""Mutating admission can undo a write that the API server then reports as done."""

from makeway.kube.client.http import StatusError


def undone_by_admission() -> StatusError:
    """To its writer, that is a refusal like any other."""
    return StatusError(422, "a mutating admission webhook or policy removes it")
