"""Tell the user about one model's server: each thing once, however many requests meet it."""

import time
from collections import deque

from openmle_evo.records.call import Call
from openmle_gym.system.logs import logger

QUIET_SECONDS = 60.0
"""A rate limit comes and goes many times a minute, and counts as one outage."""


class Notices:
    """Logs a server's outages and quirks. `trouble` is what is wrong with it now, or empty."""

    def __init__(self, who: str) -> None:
        self.who = who
        self.trouble = ""
        self.answers = 0
        self._said: set[str] = set()
        self._announced = False
        self._quiet_until = 0.0
        self._slowest = 0.0
        self._truncated: deque[bool] = deque(maxlen=12)

    def outage(self, cause: str) -> None:
        """Record that the server failed, and log that unless it was logged lately."""
        self.trouble = f"{self.who}: {cause.rstrip('.')}."
        if not self._announced and time.monotonic() >= self._quiet_until:
            self._announced, self._quiet_until = True, time.monotonic() + QUIET_SECONDS
            logger.info(f"{self.trouble} Retrying.")

    def abandoned(self, seconds: float) -> None:
        """Record a cancelled request, so that a run that ends early can still name a server that hangs."""
        if not self.trouble and seconds > (max(3 * self._slowest, 5) if self.answers else 0):
            self.trouble = f"{self.who}: no complete reply after {seconds:.0f} s of waiting."

    def answer(self, call: Call) -> None:
        """Record a reply, which ends any outage."""
        if self._announced:
            logger.info(f"{self.who} answers again.")
        self.trouble, self._announced = "", False
        self.answers += 1
        self._slowest = max(self._slowest, call.seconds)
        self._truncated.append(call.truncated)
        if sum(self._truncated) >= 3:
            self.once(
                "often has its reply cut off, which wastes it: "
                "raise output_limit or the server's context, or lower reasoning_effort"
            )

    def once(self, predicate: str) -> None:
        """Log a sentence about the model, unless it was logged before."""
        if predicate not in self._said:
            self._said.add(predicate)
            logger.info(f"{self.who} {predicate}.")
