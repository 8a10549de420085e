"""How often a failed request is sent again, and after what pause."""

import asyncio
import random

from openmle_evo.llm.failure import Failure

ATTEMPTS = 6
"""Their pauses come to 11 to 16 seconds."""
DOUBTFUL_ATTEMPTS = 4
"""For a refusal that may as well mean wrong settings. Their pauses come to about three seconds."""
BILLED_ATTEMPTS = 3
FIRST_WAIT = 0.5
LONGEST_WAIT = 20.0
LONGEST_ASKED_WAIT = 120.0


class Retries:
    """Exponential backoff with jitter, for one request."""

    def __init__(self) -> None:
        self.failures = 0
        self.billed = 0
        self._wait = FIRST_WAIT

    async def pause(self, failure: Failure, attempts: int) -> bool:
        """Wait before the next attempt; or return False at once, if there is to be none."""
        self.failures += 1
        if self.failures >= attempts or self.billed >= BILLED_ATTEMPTS:
            return False
        asked = min(failure.wait or 0, LONGEST_ASKED_WAIT)
        await asyncio.sleep(max(self._wait * random.uniform(0.7, 1), asked))
        self._wait = min(2 * self._wait, LONGEST_WAIT)
        return True
