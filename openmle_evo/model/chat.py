"""Send these messages, get a reply: through outages, within the caps, with every cost journalled."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import suppress

from openmle_evo.call import Call, CallLog
from openmle_evo.model.client import CHECK_SECONDS, Client
from openmle_evo.model.completion import Completion
from openmle_evo.model.dialect import Dialect
from openmle_evo.model.endpoint import Endpoint
from openmle_evo.model.failure import Failure, Overflow
from openmle_evo.model.local import LocalClient
from openmle_evo.model.notices import Notices
from openmle_evo.model.prompts import Message, checksum, size
from openmle_evo.model.replies import split_reasoning
from openmle_evo.model.settings import ModelSettings
from openmle_evo.model.spend import Exhausted, Spend
from openmle_gym.errors import InfrastructureError, InputError

NO_MOVE = -1
EMPTY = "the reply was empty"
EMPTY_ATTEMPTS = 3
FIRST_WAIT = 0.5
LONGEST_WAIT = 20.0
LONGEST_ASKED_WAIT = 120.0
TEMPLATE_TOKENS = 128
"""Reserved for what a chat template adds to the messages."""
CHARACTERS_A_TOKEN = 16
"""A reply longer than this for each token allowed comes from a server that ignores the limit."""


class Chat:
    """One model, on a server or in this process."""

    def __init__(
        self, settings: ModelSettings, log: CallLog, spend: Spend, say: Callable[[str], None]
    ) -> None:
        spend.admit(settings)
        self._settings, self._log, self._spend = settings, log, spend
        self._client: Client | LocalClient
        self._mask: Callable[[str], str] = str
        if settings.weights:
            self._client, who = LocalClient(settings.weights), settings.name
        else:
            self._endpoint = endpoint = Endpoint(settings.base_url, settings.key_variable)
            self._client, self._mask = Client(endpoint, settings.idle_timeout), endpoint.mask
            who = f"{settings.name} at {endpoint.label}"
        self._dialect = Dialect(settings, spend.capped)
        self._slots = asyncio.Semaphore(settings.concurrency)
        self.notices = Notices(who, say)

    async def check(self) -> None:
        """Raise `InputError` for a wrong address, key or name. A server that is only slow or busy passes."""
        if isinstance(self._client, LocalClient):
            engine = await self._client.load()
            self._dialect.context_size = self._dialect.context_size or engine.context_size
            return
        name, listed = self._settings.name, None
        try:
            try:
                listed = await self._client.models()
            except Failure as failure:
                if failure.unreachable or failure.status in (None, 401):
                    raise
            if listed is None:
                await self._client.knock()
            elif name in listed:
                self._dialect.context_size = self._dialect.context_size or listed[name]
            else:
                # Many servers take names that they do not list, and only a real request tells.
                await self._probe()
        except Failure as failure:
            if failure.unreachable or failure.status in (401, 403, 404) or (listed and not failure.passing):
                served = f" It serves: {', '.join(map(ascii, list(listed)[:8]))}." if listed else ""
                raise InputError(self._explain(failure) + self._mask(served)) from None

    async def ask(self, messages: list[Message], move: int, seed: int = 0, cool: bool = False) -> Call:
        """Waits out an outage for as long as it lasts. A reply that stays empty comes back with `error` set.

        Raises `Overflow`, `Exhausted`, or for a refusal that retrying cannot mend, `InfrastructureError`
        (`InputError` if the server has never answered).
        """
        empties, wait = 0, FIRST_WAIT
        while True:
            try:
                call = await self._request(messages, move, seed + empties, self._settings.output_limit, cool)
            except Failure as failure:
                self._endure(failure)
                asked = min(failure.wait, LONGEST_ASKED_WAIT)
                await asyncio.sleep(max(wait * random.uniform(0.5, 1), asked))
                wait = min(2 * wait, LONGEST_WAIT)
                continue
            self.notices.answer(call, size(messages))
            empties += 1
            if not call.error or empties == EMPTY_ATTEMPTS:
                return call

    async def close(self) -> None:
        await self._client.close()

    async def _probe(self) -> None:
        with suppress(TimeoutError, Exhausted, Overflow):
            async with asyncio.timeout(CHECK_SECONDS):
                await self._request([Message(role="user", content="Hi")], NO_MOVE, seed=0, output=16)

    async def _request(
        self, messages: list[Message], move: int, seed: int, output: int, cool: bool = False
    ) -> Call:
        """One request, sent again at once for each field that the server refuses."""
        prompt = size(messages) + TEMPLATE_TOKENS
        while True:
            output = min(output, self._dialect.room(messages))
            async with self._slots, self._spend.reserve(self._settings, prompt, output) as limit:
                body = self._dialect.body(messages, limit, seed % 2**31, cool)
                try:
                    return await self._attempt(body, move, messages, limit)
                except Failure as failure:
                    change = self._dialect.adapt(messages, body, failure)
                    if change is None:
                        raise
                    if change:
                        self.notices.once(change)

    async def _attempt(self, body: dict[str, object], move: int, messages: list[Message], limit: int) -> Call:
        completion, started, error = Completion(), time.monotonic(), "cancelled"
        try:
            await self._client.complete(body, completion, limit * CHARACTERS_A_TOKEN)
        except Failure as failure:
            error = str(failure)
            if not completion.finish:
                raise
        except asyncio.CancelledError:
            self.notices.abandoned(time.monotonic() - started)
            raise
        finally:
            call = self._call(completion, move, messages, limit, time.monotonic() - started, error)
            if completion.billed:
                self._spend.charge(call.prompt_tokens + call.completion_tokens, call.dollars)
                self._log.add_call(call)
        return call

    def _call(
        self,
        completion: Completion,
        move: int,
        messages: list[Message],
        limit: int,
        seconds: float,
        error: str,
    ) -> Call:
        inline, reply = split_reasoning(completion.content)
        usage = completion.usage
        prompt = usage.prompt_tokens or size(messages) // 3
        truncated = completion.finish == "length"
        output = usage.completion_tokens
        if output is None or (output == 0 and completion.characters):
            output = limit if truncated else min(limit, -(-completion.characters // 3))
        if usage.prompt_tokens and usage.total_tokens:
            # Some servers bill reasoning but show it only in the total.
            output = max(output, usage.total_tokens - prompt)
        if completion.finish:
            error = "" if truncated or reply.strip() else EMPTY
        return Call(
            move=move,
            model=self._settings.name,
            checksum=checksum(messages),
            prompt_tokens=prompt,
            completion_tokens=output,
            dollars=self._settings.dollars(prompt, output),
            seconds=seconds,
            reply=self._mask(reply),
            reasoning=self._mask(completion.reasoning + inline),
            truncated=truncated,
            error=error,
        )

    def _endure(self, failure: Failure) -> None:
        """Return only if the request is worth sending again later."""
        if failure.overflow:
            raise Overflow(str(failure)) from None
        answered = self.notices.answered
        # A proxy whose server is restarting answers 404, or with a page of its own.
        if failure.passing or (answered and failure.status in (200, 404)):
            self.notices.outage(str(failure))
            return
        self.notices.trouble = self._explain(failure)
        raise (InfrastructureError if answered else InputError)(self.notices.trouble) from None

    def _explain(self, failure: Failure) -> str:
        cure = ""
        if failure.unreachable:
            cure = " Check the base URL, and that the server is running."
        elif failure.status in (401, 403):
            cure = f" Check the key in {self._endpoint.variable}."
        elif failure.status in (200, 404):
            cure = " Check the model's name, and the base URL (most end in /v1)."
        return f"{self.notices.who}: {str(failure).rstrip('.')}.{cure}"
