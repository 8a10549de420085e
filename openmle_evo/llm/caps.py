"""Count what a run's models have used, and enforce the hard caps on tokens and money."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from openmle_evo.settings.model import ModelSettings
from openmle_gym.errors import InputError

SHORTEST_REPLY = 512
"""With fewer tokens than this for its reply, a request is not worth sending."""


class CapReached(Exception):
    """The token or money cap leaves no room for another call."""


@dataclass
class Spend:
    """The usage and caps that a run's models share, on one event loop. `tokens` and `dollars` are settled."""

    max_tokens: int | None = None
    max_dollars: float | None = None
    tokens: int = 0
    dollars: float = 0.0
    _held: list[tuple[int, float]] = field(default_factory=list, init=False, repr=False)
    _released: asyncio.Event = field(default_factory=asyncio.Event, init=False, repr=False)
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock, init=False, repr=False)

    def caps(self, model: ModelSettings) -> bool:
        """Whether this model's calls count against a cap."""
        return self.max_tokens is not None or (self.max_dollars is not None and model.dollars(1, 1) > 0)

    def admit(self, model: ModelSettings) -> None:
        """Raise `InputError` if there is a money cap and the model has no prices."""
        if self.max_dollars is not None and None in (model.input_price, model.output_price):
            raise InputError(
                f"A money cap needs the prices of {model.name}: "
                "set its input_price and output_price, in dollars per million tokens."
            )

    def covers(self, model: ModelSettings, prompt: int, output: int) -> bool:
        """Whether the caps leave this many tokens, if no call in flight were charged."""
        tokens_left = self.max_tokens is None or self.tokens + prompt + output <= self.max_tokens
        price = model.dollars(prompt, output)
        return tokens_left and (
            self.max_dollars is None or not price or self.dollars + price <= self.max_dollars
        )

    def charge(self, tokens: int, dollars: float) -> None:
        self.tokens += tokens
        self.dollars += dollars

    @asynccontextmanager
    async def reserve(
        self, model: ModelSettings, prompt: int, output: int, overrun: int = 0
    ) -> AsyncIterator[int]:
        """Hold a call's worst case, and give the reply limit to send. Charge the call inside the block.

        While other calls are in flight it waits for room for all of `output`; only a call that has the
        rest of the cap to itself is cut down. `overrun` is held too, for a server that goes past its limit.
        """
        async with self._turn:
            while (granted := self._affordable(model, prompt, output + overrun) - overrun) < output:
                if not self._held:
                    break
                self._released.clear()
                await self._released.wait()
        if granted < min(output, SHORTEST_REPLY):
            raise CapReached(f"the cap leaves no room for another call to {model.name}")
        hold = (prompt + granted + overrun, model.dollars(prompt, granted + overrun))
        self._held.append(hold)
        try:
            yield granted
        finally:
            self._held.remove(hold)
            self._released.set()

    def _affordable(self, model: ModelSettings, prompt: int, output: int) -> int:
        if self.max_tokens is not None:
            output = min(output, self.max_tokens - self.tokens - sum(t for t, _ in self._held) - prompt)
        if self.max_dollars is not None and model.dollars(prompt, output) > 0:
            left = self.max_dollars - self.dollars - sum(d for _, d in self._held) - model.dollars(prompt, 0)
            if left < model.dollars(0, output):
                output = int(left / model.dollars(0, 1)) if left > 0 else 0
        return output
