"""The one error that the sandbox raises for a failure that its user can act on."""

from makeway.model.errors import MakewayError


class SandboxError(MakewayError):
    """The sandbox cannot start or carry on; the message names the cause."""
