"""Count the tokens to charge for a call, also where the server does not report them."""

import math
from dataclasses import dataclass

from openmle_evo.llm.completion import Completion

FASTEST = 3000.0
"""Tokens a second that a server is taken to be capable of, until it has been timed."""


@dataclass(frozen=True)
class RequestSize:
    """A request's size in tokens: its prompt, an upper bound on that, and its reply limit."""

    prompt: int
    """An estimate."""
    longest_prompt: int
    limit: int


class Meter:
    """Counts one model's tokens per call.

    Under a cap, unknown usage is charged at its worst, as the model may have reasoned unseen. With no cap, it
    is estimated from the text that was sent and received.
    """

    def __init__(self, capped: bool) -> None:
        self.capped = capped
        self.overrun = 0
        """The most tokens by which the server has gone past a reply limit."""
        self._fastest = 0.0

    def count(
        self, completion: Completion, size: RequestSize, seconds: float, stopped: bool
    ) -> tuple[int, int]:
        """Return prompt and completion tokens. `stopped`: we closed a healthy stream, which ends the work."""
        prompt = completion.usage.prompt_tokens or (size.longest_prompt if self.capped else size.prompt)
        output = completion.reported
        if output is None:
            output = self._unreported(completion, size.limit, seconds, stopped)
        else:
            self._fastest = max(self._fastest, output / max(seconds, 1e-3))
        self.overrun = max(self.overrun, output - size.limit)
        return prompt, output

    def _unreported(self, completion: Completion, limit: int, seconds: float, stopped: bool) -> int:
        if completion.ignored_limit:
            return completion.estimated
        if not self.capped:
            return limit if completion.finish == "length" else min(limit, completion.estimated)
        if stopped:
            # The whole limit for each would let one Ctrl-C use up a cap.
            return min(limit, completion.estimated + math.ceil(seconds * (2 * self._fastest or FASTEST)))
        return limit + self.overrun
