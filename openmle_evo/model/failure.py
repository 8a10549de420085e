"""Why a request failed, and what that means for the next one."""

import re
from dataclasses import dataclass

from openmle_gym.errors import InfrastructureError

_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|max(imum)?[ _]model[ _]len|(prompt|input).{0,30}too long"
    r"|too many (input )?tokens|maximum prompt length|input token count|`inputs` tokens|reduce the length"
    r"|prompt (has|contains) \d+",
    re.IGNORECASE,
)


class Overflow(InfrastructureError):
    """The messages do not fit the model's context, and must not be sent again as they are."""


@dataclass(eq=False)
class Failure(Exception):
    words: str
    status: int | None = None
    code: str = ""
    wait: float = 0.0
    """Seconds that the server asked for."""
    unreachable: bool = False

    def __str__(self) -> str:
        return self.words if self.status in (None, 200) else f"HTTP {self.status}: {self.words}"

    @property
    def overflow(self) -> bool:
        named = self.status in (400, 422, 500) and _OVERFLOW.search(f"{self.code} {self.words}")
        return self.status == 413 or bool(named)

    @property
    def passing(self) -> bool:
        """Whether the same request may succeed later."""
        if self.status == 429:
            return self.code != "insufficient_quota"
        return self.status in (None, 408, 409, 425) or (self.status or 0) >= 500
