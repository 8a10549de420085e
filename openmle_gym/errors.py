"""Errors, named for who has to act. A program that fails gives a result, never one of these."""


class OpenMLEError(Exception):
    """The base error. Its message is one line: the `problem`, then any `hint` of what to do about it."""

    def __init__(self, problem: str = "", hint: str = "") -> None:
        super().__init__(problem, hint)
        self.problem, self.hint = problem, hint

    def __str__(self) -> str:
        return f"{self.problem.rstrip('.')}. You can {self.hint}." if self.hint else self.problem


class InputError(OpenMLEError):
    """The user's files or settings are wrong."""


class InfrastructureError(OpenMLEError):
    """Something around the program failed. Retry or report it; it must never become a score."""


class PermanentError(InfrastructureError):
    """Trying again cannot help until the user acts, as when an account has no credit left."""


class SandboxError(InfrastructureError):
    """The sandbox itself died or could not start."""


class InvalidSubmission(Exception):
    """A program's submission.csv is malformed. The message says how to fix it and holds no label."""


class Unscorable(Exception):
    """The metric has no value on these rows, such as AUC where all are of one class."""
