"""The error that reaches a user as one clear line."""


class MakewayError(Exception):
    """A failure whose message names the cause, and needs no traceback."""
