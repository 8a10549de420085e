"""A conversation in which a model may call the `python` tool before it answers.

Messages are only ever added, so that a provider can cache them. Each reply and each result is logged before
it is used, and a conversation whose log holds some begins by replaying those.
"""

import json
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from openmle_evo.llm.chat import Chat
from openmle_evo.llm.failure import Cramped, Overflow
from openmle_evo.prompts.render import Message, checksum
from openmle_evo.prompts.tool import NAME
from openmle_evo.records.call import Call, ToolCall, ToolResult, TurnLog
from openmle_gym.tool.turn import TurnOutput

MALFORMED = f'Not run: the one tool is `{NAME}`, and its arguments are a JSON object: {{"code": "..."}}.'
NONE_LEFT = "Not run: no calls were left."
NO_PICTURES = "[The pictures that it saved cannot be shown to you]"


class Tool(Protocol):
    """The `python` tool, as one conversation has it."""

    async def run(self, code: str, files: bytes) -> TurnOutput:
        """Run code in a sandbox, in a folder with the `files` that the last call left."""

    def has_time(self, spent: float, reply: float) -> bool:
        """Whether another call fits, when `spent` seconds have gone and a reply takes `reply` seconds."""

    def remaining(self, turns: int) -> str:
        """Tell the model what it has left. With no turns, ask for its answer."""


async def ask(
    chat: Chat,
    openings: list[list[Message]],
    move: int,
    seed: int,
    history: Sequence[Message] = (),
    **options: bool,
) -> Call:
    """Ask with the first of `openings` that fits, and remove from that list those that did not.

    They come in order of falling length. `options` are those of `Chat.ask`.
    """
    refused = None
    while True:
        # Ample room is asked for only at the start, as a change of opening loses the provider's cache.
        messages, ample = [*openings[0], *history], len(openings) > 1 and not history
        try:
            if refused and messages == refused[0]:
                raise refused[1]
            return await chat.ask(messages, move, seed, ample=ample, **options)
        except Overflow as overflow:
            if len(openings) == 1:
                raise
            refused = None if isinstance(overflow, Cramped) else (messages, overflow)
            del openings[0]


class Conversation:
    """One model's turns in one move. `openings` are its first messages, as for `ask`."""

    def __init__(
        self, chat: Chat, log: TurnLog, tool: Tool, openings: list[list[Message]], move: int, seed: int = 0
    ) -> None:
        self._chat, self._log, self._tool, self._move, self._seed = chat, log, tool, move, seed
        self._calls = deque(call for call in log.calls(move) if not call.error)
        self._results = deque(log.tool_results(move))
        sent = self._calls[0].checksum if self._calls else None
        self._openings = openings[next((n for n, one in enumerate(openings) if checksum(one) == sent), 0) :]
        self._history: list[Message] = []
        self._seconds = 0.0

    async def answer(self, turns: int) -> Call:
        """Let the model make at most `turns` calls of the tool, and return the reply that ends them.

        Raises as `Chat.ask` does.
        """
        insist = False
        while True:
            call = self._calls.popleft() if self._calls else await self._ask(insist)
            self._seconds += call.seconds
            if not call.tool_calls or call.truncated or insist:
                self._history.append(Message(role="assistant", content=call.reply or "(no answer)"))
                return call
            insist = not turns
            turns = await self._take_turns(call, turns)

    def tell(self, text: str) -> None:
        """Respond to the model's answer, before asking for another."""
        self._history.append(Message(role="user", content=text))

    async def _ask(self, insist: bool) -> Call:
        options = {"tools": True, "must_answer": insist}
        return await ask(self._chat, self._openings, self._move, self._seed, self._history, **options)

    async def _take_turns(self, call: Call, turns: int) -> int:
        """Run a reply's calls in order, add them and their results to the history, and count those left."""
        self._history.append(_as_message(call))
        pictures: list[str] = []
        for tool_call in call.tool_calls:
            replayed = self._results.popleft() if self._results else None
            result = replayed or await self._run(call, tool_call, turns, len(pictures))
            self._seconds += result.seconds
            turns = result.turns
            self._history.append(_result_message(tool_call, result))
            pictures += result.pictures
        if pictures:  # Few servers take pictures in a tool's own message.
            self._history.append(Message(role="user", content="The pictures it saved:", pictures=pictures))
        return turns

    async def _run(self, call: Call, tool_call: ToolCall, turns: int, shown: int) -> ToolResult:
        """Run one call, decide how many may follow it, and log that."""
        files, code = self._log.tool_files(self._move), _code(tool_call)
        if not turns or code is None:
            output = TurnOutput(MALFORMED if turns else NONE_LEFT, 0.0, (), files)
        else:
            output = await self._tool.run(code, files)
        messages = [*self._openings[0], *self._history, Message(role="tool", content=output.log)]
        log, pictures = output.log, output.pictures
        if pictures and not self._chat.has_room(messages, pictures=shown + len(pictures)):
            log, pictures = f"{log.rstrip()}\n{NO_PICTURES}".lstrip(), ()
        in_time = self._tool.has_time(self._seconds + output.seconds, call.seconds)
        in_room = self._chat.has_room(messages, pictures=shown + len(pictures))
        turns = max(turns - 1, 0) if in_time and in_room else 0
        note = self._tool.remaining(turns) if tool_call is call.tool_calls[-1] else ""
        result = ToolResult(output=log, seconds=output.seconds, pictures=pictures, turns=turns, note=note)
        self._log.add_tool_result(self._move, result, None if output.files == files else output.files)
        return result


def replay(calls: Sequence[Call], results: Sequence[ToolResult]) -> list[Message]:
    """Rebuild the messages of logged tool calls and their results, without any pictures."""
    messages, left = [], iter(results)
    for call in calls:
        messages += [_as_message(call), *map(_result_message, call.tool_calls, left)]
    return messages


def _result_message(tool_call: ToolCall, result: ToolResult) -> Message:
    text = f"{result.output.rstrip() or '(no output)'}\n\n{result.note}".rstrip()
    return Message(role="tool", tool_call_id=tool_call.id, content=text)


def _code(tool_call: ToolCall) -> str | None:
    return tool_call.code if tool_call.name == NAME else None


def _as_message(call: Call) -> Message:
    """Repeat a reply to the server. Its calls are made well-formed, since servers parse them again."""
    tool_calls: list[dict[str, object]] = [
        {
            "id": one.id,
            "type": "function",
            "function": {"name": NAME, "arguments": json.dumps({"code": _code(one) or ""})},
            **({"extra_content": one.extra_content} if one.extra_content else {}),
        }
        for one in call.tool_calls
    ]
    message = Message(role="assistant", content=call.reply, tool_calls=tool_calls)
    if call.reasoning:  # Some reasoning models need theirs back until they have answered.
        message["reasoning_content"] = call.reasoning
    return message
