"""Get a reply from a model: retry through brief outages, stay within the caps, and journal every cost."""

import asyncio
import json
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from openmle_evo.llm.caps import CapReached, Spend
from openmle_evo.llm.client import CHECK_SECONDS, Client
from openmle_evo.llm.completion import Completion
from openmle_evo.llm.dialect import Dialect
from openmle_evo.llm.failure import Failure, Overflow
from openmle_evo.llm.local.client import LocalClient
from openmle_evo.llm.meter import Meter, RequestSize
from openmle_evo.llm.native import Abilities, abilities, ollama_name
from openmle_evo.llm.notices import Notices
from openmle_evo.llm.profile import FULL_PROMPT_CONTEXT
from openmle_evo.llm.retries import ATTEMPTS, BILLED_ATTEMPTS, DOUBTFUL_ATTEMPTS, Retries
from openmle_evo.llm.throttle import Slot, Throttle
from openmle_evo.llm.window import TEMPLATE_TOKENS, Window
from openmle_evo.prompts.render import Message, checksum, count_pictures, size
from openmle_evo.prompts.replies import split_reasoning
from openmle_evo.prompts.tool import DEFINITION
from openmle_evo.records.call import Call, CallLog
from openmle_evo.settings.endpoint import Endpoint
from openmle_evo.settings.model import ModelSettings
from openmle_gym.errors import InfrastructureError, InputError, PermanentError

NO_MOVE = -1
EMPTY = "the reply was empty"
CANCELLED = "cancelled"
LONGEST_TOKEN = 16
"""A reply with more characters than this for each token allowed comes from a server that ignores limits."""
REFUSAL_SECONDS = 10.0
"""A request that fails later than this may have been worked on."""
FIRST_MOVES = 500
"""How many of a resumed run's moves are searched for an earlier answer from this model."""
TOOL_BYTES = len(json.dumps(DEFINITION)) + 1500
"""The tool's definition, and what a server may add to the prompt about how to call it."""
MOST_PICTURE_TOKENS = 26_000
"""Reserved under a cap for each picture: some models bill a picture as that many tokens of text."""
TURN_BYTES, ANSWER_TOKENS = 12_000, 4000
"""A large tool call with its result, and a large program."""


@dataclass
class _Request:
    messages: list[Message]
    move: int
    output: int
    seed: int = 0
    cool: bool = False
    ample: bool = False
    tools: bool = False
    must_answer: bool = False
    retries: Retries = field(default_factory=Retries)


class Chat:
    """The connection to one model, on a server or in this process."""

    def __init__(self, settings: ModelSettings, log: CallLog, spend: Spend) -> None:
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
        self.notices = Notices(who)
        self.throttle = Throttle(settings.concurrency, adaptive=not settings.weights)
        self._dialect = Dialect(settings, spend.caps(settings))
        self._window = Window(settings, self.notices.once)
        self._meter = Meter(spend.caps(settings))
        self._open: set[Completion] = set()
        self.conversations = 0
        """How many are under way, as their owner counts them. Each will need room in the caps to answer."""
        self.reply_seconds = 0.0
        """A moving average of the time that a reply takes."""

    def has_room(self, messages: list[Message], pictures: int = 0) -> bool:
        """Whether the server, its context and the caps allow another tool call, and an answer after it.

        `pictures` are to be shown beside those in the messages.
        """
        if not self._dialect.takes("tools") or (pictures and not self._dialect.takes("pictures")):
            return False
        prompt = size(messages) + TOOL_BYTES + TURN_BYTES
        if not self._window.fits(prompt, ANSWER_TOKENS):
            return False
        prompt += MOST_PICTURE_TOKENS * (count_pictures(messages) + pictures)
        calls = 1 + max(self.conversations, 1)
        return self._spend.covers(self._settings, calls * prompt, calls * ANSWER_TOKENS)

    @property
    def has_answered(self) -> bool:
        """Whether the server has answered in this run, before a resume included, or is answering now."""
        return self.notices.answers > 0 or self._streaming or self._answered_earlier

    async def check(self) -> None:
        """Raise `InputError` for a wrong address, key or name. A server that is only slow or busy passes."""
        if isinstance(self._client, LocalClient):
            engine = await self._client.load()
            self._window.context_size = self._window.context_size or engine.context_size
            return
        name, retries = self._settings.name, Retries()
        while True:
            listed = None
            try:
                listed = await self._client.models()
                if listed is not None:
                    if not listed.keys() & {name, ollama_name(name)}:
                        # Many servers take names that they do not list, and only a real request tells.
                        await self._probe()
                    size = listed.get(name)
                    self._adopt(Abilities(size) if size else await abilities(self._client, name))
                return
            except Failure as failure:
                if not _wrong_settings(failure):
                    if failure.passing or failure.out_of_credit or self.has_answered:
                        return
                    if await retries.pause(failure, DOUBTFUL_ATTEMPTS):
                        continue
                served = f" It serves: {', '.join(map(ascii, list(listed)[:8]))}." if listed else ""
                raise InputError(self._explain(failure) + self._mask(served)) from None

    async def ask(
        self,
        messages: list[Message],
        move: int,
        seed: int = 0,
        cool: bool = False,
        ample: bool = False,
        tools: bool = False,
        must_answer: bool = False,
    ) -> Call:
        """Get a reply, retrying for some seconds. A reply that stays empty comes back with `error` set.

        A rate limit is waited out for as long as other requests get through. Raises `Overflow` (with
        `ample`, also for a prompt that leaves the reply little room), `CapReached`, `PermanentError`,
        `InputError` if the server refuses and has never answered, or else `InfrastructureError`.
        `tools` and `must_answer` are as for `Dialect.body`; with `tools` it may also raise `ToolsRefused`.
        """
        request = _Request(messages, move, self._settings.output_limit, seed, cool, ample, tools, must_answer)
        answers = self.notices.answers
        while True:
            try:
                call = await self._send(request)
            except Failure as failure:
                if failure.rate_limited and (self.notices.answers > answers or self._streaming):
                    request.retries.failures, answers = 0, self.notices.answers
                await self._retry_or_raise(failure, request.retries)
                continue
            self.notices.answer(call)
            self.reply_seconds = 0.7 * (self.reply_seconds or call.seconds) + 0.3 * call.seconds
            if not call.error or request.retries.billed >= BILLED_ATTEMPTS:
                return call
            request.seed += 1

    async def close(self) -> None:
        await self._client.close()

    @property
    def _streaming(self) -> bool:
        return any(completion.streaming for completion in self._open)

    @cached_property
    def _answered_earlier(self) -> bool:
        calls = (call for move in range(FIRST_MOVES) for call in self._log.calls(move))
        return any(call.model == self._settings.name and not call.error for call in calls)

    def _adopt(self, served: Abilities) -> None:
        """Keep to what the server says that the model can take."""
        if (size := served.context_size) and size < (self._window.context_size or math.inf):
            self._window.context_size = size
            if size < FULL_PROMPT_CONTEXT:
                self.notices.once(
                    f"has a context of only {size} tokens, so moves may get shorter prompts and no tool: "
                    "raise the server's context if the model allows it"
                )
        if not served.tools:
            self._dialect.refuse("tools")
            self.notices.once("takes no tools, so each move is a single reply")
        if not served.pictures:
            self._dialect.refuse("pictures")

    async def _probe(self) -> None:
        with suppress(TimeoutError, CapReached, Overflow):
            async with asyncio.timeout(CHECK_SECONDS):
                await self._send(_Request([Message(role="user", content="Hi")], NO_MOVE, output=16))

    async def _send(self, request: _Request) -> Call:
        """Send a request, and again at once for each field or reply limit that the server refuses."""
        messages, output, prompt = request.messages, request.output, size(request.messages)
        longest = prompt + TEMPLATE_TOKENS + MOST_PICTURE_TOKENS * count_pictures(messages)
        longest += TOOL_BYTES if request.tools else 0
        while True:
            output = min(output, self._window.room(prompt, request.ample))
            async with (
                self._spend.reserve(self._settings, longest, output, self._meter.overrun) as limit,
                self.throttle.slot() as slot,
            ):
                body = self._dialect.body(
                    messages, limit, request.seed % 2**31, request.cool, request.tools, request.must_answer
                )
                tokens = RequestSize(self._window.tokens(prompt), longest, limit)
                try:
                    return await self._attempt(request, body, tokens, slot)
                except Failure as failure:
                    if request.retries.billed >= BILLED_ATTEMPTS:
                        raise
                    if lower := self._window.lower(prompt, limit, failure, request.ample):
                        output = lower
                    elif (change := self._dialect.adapt(body, failure)) is None:
                        raise
                    elif change:
                        self.notices.once(change)

    async def _attempt(
        self, request: _Request, body: dict[str, object], tokens: RequestSize, slot: Slot
    ) -> Call:
        """Make one request, and charge for it however it ends."""
        completion, started, error = Completion(), time.monotonic(), CANCELLED
        self._open.add(completion)
        try:
            await self._client.complete(body, completion, tokens.limit * LONGEST_TOKEN)
        except Failure as failure:
            error = str(failure)
            if not completion.finish:
                completion.billed |= failure.interrupted and time.monotonic() - started > REFUSAL_SECONDS
                if failure.crowded:
                    self.throttle.overloaded(slot)
                raise
        except asyncio.CancelledError:
            self.notices.abandoned(time.monotonic() - started)
            raise
        finally:
            self._open.remove(completion)
            if completion.billed:
                seconds, stopped = time.monotonic() - started, error == CANCELLED and "stream" in body
                used = self._meter.count(completion, tokens, seconds, stopped and not completion.finish)
                call = self._charge(request, completion, *used, seconds, error)
        if completion.reported is None and self._meter.capped:
            self.notices.once("reports no usage, so each call counts in full against the cap")
        self._dialect.accepted(body)
        if not count_pictures(request.messages):
            self._window.observe(size(request.messages), completion.usage.prompt_tokens or 0)
        self.throttle.answered(slot, completion.reported or completion.estimated, call.seconds)
        return call

    def _charge(
        self, request: _Request, completion: Completion, prompt: int, output: int, seconds: float, error: str
    ) -> Call:
        """Count a call against the caps, and journal it."""
        inline, reply = split_reasoning(completion.content)
        truncated = completion.finish == "length"
        cached, tool_calls = completion.usage.cached_tokens, completion.tool_calls if request.tools else []
        if completion.finish:
            error = "" if truncated or reply.strip() or tool_calls else EMPTY
        call = Call(
            move=request.move,
            model=self._settings.name,
            checksum=checksum(request.messages),
            prompt_tokens=prompt,
            cached_tokens=cached,
            completion_tokens=output,
            dollars=self._settings.dollars(prompt, output, cached),
            seconds=seconds,
            reply=self._mask(reply),
            reasoning=self._mask(completion.reasoning + inline),
            tool_calls=tuple(
                one.model_copy(update={"arguments": self._mask(one.arguments)}) for one in tool_calls
            ),
            truncated=truncated,
            error=error,
        )
        request.retries.billed += 1
        self._spend.charge(prompt + output, call.dollars)
        self._log.add_call(call)
        return call

    async def _retry_or_raise(self, failure: Failure, retries: Retries) -> None:
        """Pause if the request is worth sending again, and otherwise raise what the caller should see."""
        if failure.overflow:
            raise Overflow(str(failure)) from None
        # Once it has answered, any refusal may be a blip: a proxy whose server is restarting answers 404.
        if failure.out_of_credit:
            attempts = 1
        elif failure.passing or self.has_answered:
            attempts = ATTEMPTS
            self.notices.outage(str(failure))
        else:
            attempts = 1 if _wrong_settings(failure) else DOUBTFUL_ATTEMPTS
        if await retries.pause(failure, attempts):
            return
        self.notices.trouble = trouble = self._explain(failure)
        if not (failure.out_of_credit or failure.passing or self.has_answered):
            raise InputError(trouble) from None
        final = failure.out_of_credit or failure.bad_key
        raise (PermanentError if final else InfrastructureError)(trouble) from None

    def _explain(self, failure: Failure) -> str:
        hint = ""
        if failure.unreachable:
            hint = " Check the base URL, and that the server is running."
        elif failure.status in (401, 403) and not failure.out_of_credit:
            hint = f" Check the key in {self._endpoint.variable}."
        elif failure.status in (200, 404):
            hint = " Check the model's name, and the base URL (most end in /v1)."
        return f"{self.notices.who}: {str(failure).rstrip('.')}.{hint}"


def _wrong_settings(failure: Failure) -> bool:
    """Whether, at the start, it is a sure sign of a wrong address, key or name."""
    return failure.unreachable or failure.status in (200, 401, 404)
