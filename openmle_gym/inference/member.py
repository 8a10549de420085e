"""A member of an ensemble, and its failures."""

from openmle_gym.errors import InfrastructureError
from openmle_gym.record import Record


class Member(Record):
    """One program of the ensemble, with its weight."""

    node: int
    weight: float
    models: tuple[str, ...] = ()
    """Its fitted models, as paths in the folder of the run or export. With none, it is refitted."""
    error: float | None = None
    """Its mean error on the replayed fold's held-out rows in the search, if that is known."""
    checked: bool = True
    """Whether to check its refit. False if its prediction for a row is known not to depend on other rows."""


class MemberError(InfrastructureError):
    """A member of the ensemble failed on the new rows."""


def failure(member: Member, cause: object) -> MemberError:
    return MemberError(f"Node {member.node} failed on these rows, so nothing was predicted: {cause}")
