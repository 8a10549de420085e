"""Classify a failed request: too long, rate limited, out of credit, a bad key, or a passing error."""

import re
from dataclasses import dataclass

from openmle_gym.errors import InfrastructureError

_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|max(imum)?[ _]model[ _]len|(prompt|input).{0,30}too long"
    r"|too many (input )?tokens|maximum prompt length|input token count|`inputs` tokens|reduce the length"
    r"|prompt (has|contains) \d+",
    re.IGNORECASE,
)
_FULL_CACHE = re.compile(r"context size has been exceeded|\bKV cache\b", re.IGNORECASE)
# Not "quota" or "billing": some services word an ordinary rate limit with those.
_NO_CREDIT = re.compile(
    r"insufficient[ _](quota|credit|balance|funds)|all available credits|out of credit"
    r"|credit balance is too low|spending limit",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"key|revoked", re.IGNORECASE)


class Overflow(InfrastructureError):
    """The messages do not fit the model's context, and must not be sent again as they are."""


class Cramped(Overflow):
    """The messages may fit, but a shorter prompt would be better."""


class ToolsRefused(Exception):
    """The server will not take this request with its tool. The move may be asked for without one."""


@dataclass(eq=False)
class Failure(Exception):
    """A failed request. `words` is the server's message, and `status` the HTTP status if there was one."""

    words: str
    status: int | None = None
    code: str = ""
    wait: float | None = None
    """Seconds that the server asked for."""
    unreachable: bool = False
    unanswered: bool = False
    """It timed out before any of the reply came, as a request does in a long queue."""

    def __str__(self) -> str:
        return self.words if self.status in (None, 200) else f"HTTP {self.status}: {self.words}"

    @property
    def overflow(self) -> bool:
        """Whether the request is too large: its prompt alone, or with its reply limit."""
        if self.status == 429:
            return "request too large" in self.words.lower()
        named = self.status in (400, 422, 500) and _OVERFLOW.search(f"{self.code} {self.words}")
        return self.status == 413 or (bool(named) and not self.crowded)

    @property
    def crowded(self) -> bool:
        """Whether fewer requests at once would help."""
        return self.unanswered or bool(_FULL_CACHE.search(self.words))

    @property
    def out_of_credit(self) -> bool:
        if self.status == 402:
            return self.wait is None
        return self.status in (400, 403, 429) and bool(_NO_CREDIT.search(f"{self.code} {self.words}"))

    @property
    def bad_key(self) -> bool:
        """Whether the key was refused. A gateway whose database is down also answers 401, in other words."""
        return self.status == 401 and bool(_BAD_KEY.search(self.words))

    @property
    def rate_limited(self) -> bool:
        return self.status in (402, 429) and not self.out_of_credit

    @property
    def passing(self) -> bool:
        """Whether it is transient: the server's trouble, and no fault of the request or the settings."""
        broken = self.status in (None, 408, 409, 425) or (self.status or 0) >= 500
        return broken or self.rate_limited or self.crowded

    @property
    def interrupted(self) -> bool:
        """Whether it can strike a request that the model is already working on."""
        return self.status in (None, 200, 408, 500, 502, 504, 524) and not self.unreachable
