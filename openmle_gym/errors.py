"""Errors, named for who has to act. A failing candidate program is a result and never one of these."""


class InputError(Exception):
    """The user's files or settings are wrong. The message is one line: the cause, and the cure if any."""


class InfrastructureError(Exception):
    """Something around the program failed. Retry or report it; it must never become a score."""


class SandboxError(InfrastructureError):
    """The sandbox itself died or could not start."""
