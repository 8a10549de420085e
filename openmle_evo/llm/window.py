"""A model's context window and reply limit, learnt from the server's refusals and its reported usage."""

import math
import re
from collections import deque
from collections.abc import Callable

from openmle_evo.llm.caps import SHORTEST_REPLY
from openmle_evo.llm.failure import Cramped, Failure, Overflow
from openmle_evo.settings.model import ModelSettings

TEMPLATE_TOKENS = 128
"""Allowed for what a chat template adds to the messages."""
BYTES_A_TOKEN = 3.0
"""Of prose and code, until the server has reported its own count."""
MOST_BYTES_A_TOKEN = 7.0
"""No real text has longer tokens, so a server that reports them has not read the whole prompt."""
CUT = 0.75
"""A prompt that the server cut short is taken to have had this share of it read."""
AMPLE = 0.25
"""The share of the context that a prompt should leave for the reply."""

_CONTEXT = re.compile(
    r"(?:context (?:length|size|window)(?: is| of)?(?: only)? \(?|must be <= |maximum model length of "
    r"|model takes at most |max_model_len=(?:max_total_tokens=)?|context limit: \d+ \+ \d+ > |Limit:? )"
    r"(\d{3,9})"
)
_REPLY = re.compile(r"(?:tokens\W+must be less than or equal to|output tokens per [^:]*: Limit)\W+(\d{3,9})")
_AFFORDABLE = re.compile(r"can only afford (\d+)")
_LIMIT_FIELD = re.compile(r"max_\w*tokens")
_COUNTS_REPLY = re.compile(r"max_\w*tokens|completion|output|requested", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\w.-])\d{3,7}(?![\w-])")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")


class Window:
    """Tracks how long a prompt and its reply may be.

    Prompts are measured in bytes, all else in tokens. `say` takes messages for the user about the model.
    """

    def __init__(self, settings: ModelSettings, say: Callable[[str], None]) -> None:
        self.context_size = settings.context_size
        self._output_limit = settings.output_limit
        self._say = say
        self._bytes_a_token: deque[float] = deque(maxlen=16)
        self._short_read = (0, 0)
        self._most_read = math.inf

    def tokens(self, prompt: int) -> int:
        """Estimate a prompt's tokens, going by the densest of the recent ones."""
        return math.ceil(prompt / min(self._bytes_a_token, default=BYTES_A_TOKEN))

    def room(self, prompt: int, ample: bool) -> int:
        """Return the reply limit that fits beside a prompt.

        Raises `Overflow` if none does, and `Cramped` if `ample` room is wanted and there is less.
        """
        if ample and self.tokens(prompt) > self._most_read:
            raise Cramped(f"the server reads only {self._most_read} tokens of a prompt")
        if self.context_size is None:
            return self._output_limit
        free = self.context_size - self.tokens(prompt) - TEMPLATE_TOKENS
        return self._enough(min(self._output_limit, free), ample)

    def fits(self, prompt: int, reply: int) -> bool:
        """Whether the server would read all of a prompt, and have room for a reply of this many tokens."""
        return self.tokens(prompt) <= min(self._most_read, (self.context_size or math.inf) - reply)

    def observe(self, prompt: int, tokens: int) -> None:
        """Learn from the tokens that the server counted in a prompt."""
        if tokens < 2 * TEMPLATE_TOKENS:
            return
        if tokens == self.context_size:
            # Ollama cuts a prompt to its context. This one had more tokens, by an unknown number.
            self._bytes_a_token.append(min(prompt / tokens, BYTES_A_TOKEN) * CUT)
            self._say("read only part of a prompt: raise the server's context")
        elif prompt / tokens <= MOST_BYTES_A_TOKEN:
            self._bytes_a_token.append(prompt / tokens)
        elif tokens > 1000:
            # Ollama cuts a long prompt to its context without an error. A server that leaves cached tokens
            # out of its count looks alike, but does not give different prompts the same count.
            if tokens == self._short_read[1] and prompt != self._short_read[0]:
                self._most_read = tokens
            self._short_read = prompt, tokens
            self._say("seems to read only part of each prompt: raise the server's context")

    def lower(self, prompt: int, limit: int, failure: Failure, ample: bool) -> int | None:
        """Find a lower reply limit with which a refused request may pass, or None. Raises as `room` does."""
        words = _THOUSANDS.sub("", failure.words)
        if failure.status == 402 and (affordable := _AFFORDABLE.search(words)):
            # Not remembered, since credit can be added while a search runs.
            if not SHORTEST_REPLY <= int(affordable[1]) < limit:
                return None
            self._say("has too little credit left for a whole reply, so the reply limit is lowered")
            return int(affordable[1])
        if stated := [number for number in _reply_limits(words, failure) if SHORTEST_REPLY <= number < limit]:
            self._output_limit = min(self._output_limit, max(stated))
            self._say(f"gives at most {self._output_limit} tokens a reply")
            return self._output_limit
        if not failure.overflow:
            return None
        if (context := _CONTEXT.search(words)) and int(context[1]) < (self.context_size or math.inf):
            self.context_size = int(context[1])
            self._say(f"takes at most {self.context_size} tokens of prompt and reply together")
        if not _COUNTS_REPLY.search(words):
            return None
        room = self.room(prompt, ample)
        # Where it should have fitted, the prompt has more tokens than was estimated.
        return room if room < limit else self._enough(limit // 2, ample)

    def _enough(self, limit: int, ample: bool) -> int:
        context = f"a context of {self.context_size} tokens" if self.context_size else "the model's context"
        if limit < min(self._output_limit, SHORTEST_REPLY):
            raise Overflow(f"the prompt does not fit {context}")
        if ample and limit < min(self._output_limit, AMPLE * (self.context_size or 0)):
            raise Cramped(f"the prompt leaves little room in {context}")
        return limit


def _reply_limits(words: str, failure: Failure) -> list[int]:
    """The numbers in a refusal that may be the most tokens which a reply can have."""
    if failure.overflow:
        return [int(digits) for digits in _REPLY.findall(words)]
    named = failure.status in (400, 422) and _LIMIT_FIELD.search(words)
    return [int(digits) for digits in _NUMBER.findall(words)] if named else []
