"""A language model as a proposer: render the move, ask, run its tool calls, and parse the reply."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from openmle_evo.llm.caps import Spend
from openmle_evo.llm.chat import Chat
from openmle_evo.llm.conversation import Conversation, ask
from openmle_evo.llm.failure import Overflow, ToolsRefused
from openmle_evo.prompts.render import Detail, Message, Templates, render
from openmle_evo.prompts.replies import parse
from openmle_evo.prompts.tool import offering
from openmle_evo.proposers.move_tool import MoveTool, ToolSupport
from openmle_evo.records.call import Call, CallLog
from openmle_evo.records.context import Context, Traits
from openmle_evo.records.node import Node, Operator, Program
from openmle_evo.settings.model import ModelSettings
from openmle_gym.errors import InputError


class ModelProposer:
    """Proposes programs and answers questions by asking one language model.

    `propose` raises what `Chat.ask` does. A prompt that is too long is first shortened. In each move the
    model may make `turns` calls of the `python` tool, which runs on what `support` gives.
    """

    traits = Traits(costs_tokens=True, sees_data=False)

    def __init__(
        self,
        settings: ModelSettings,
        templates: Templates,
        log: CallLog,
        spend: Spend,
        private: bool = False,
        turns: int = 0,
        support: Callable[[], ToolSupport | None] = lambda: None,
    ) -> None:
        self._private, self._turns, self._support = private, turns, support
        self.name = settings.name
        self.chat = Chat(settings, log, spend)
        self._edits, self._templates, self._log = settings.edits, templates, log

    @property
    def concurrency(self) -> int:
        """The requests that may be in flight now. It follows the server's throughput."""
        return self.chat.throttle.limit

    @property
    def trouble(self) -> str:
        """What is wrong with the server now, or empty."""
        return self.chat.notices.trouble

    def accepts(self, operator: Operator, parents: Sequence[Node]) -> bool:
        return not self._private or all(parent.shareable for parent in parents)

    async def check(self) -> None:
        await self.chat.check()

    async def propose(self, context: Context) -> Program:
        try:
            call = await self._ask(context)
        except Overflow as overflow:
            if context.parents:
                return Program(code="", plan="The parents are too long for the model's context.")
            if self.chat.has_answered:
                raise
            raise InputError(
                f"The context of {self.name} is too small for this task's shortest prompt: {overflow}"
            ) from None
        return parse(call.reply, context, truncated=call.truncated)

    async def consult(self, context: Context) -> str:
        try:
            return (await self._ask(context)).reply
        except Overflow:
            return ""

    async def close(self) -> None:
        await self.chat.close()

    async def _ask(self, context: Context) -> Call:
        """Ask with as much detail as leaves ample room for the reply, and with the tool if the move gets it.

        A reply that was paid for before a resume is not asked for again.
        """
        paid = [call for call in self._log.calls(context.id) if call.model == self.name and not call.error]
        if paid and not paid[-1].tool_calls:
            return paid[-1]
        openings = [
            render(context, self._templates, edits=self._edits, detail=detail)
            for detail in sorted(Detail, reverse=True)
        ]
        with suppress(ToolsRefused):
            if call := await self._converse(context, openings, begun=bool(paid)):
                return call
        return await ask(self.chat, openings, context.id, context.seed, cool=context.question == "vote")

    async def _converse(self, context: Context, openings: list[list[Message]], begun: bool) -> Call | None:
        """Get a reply through turns, or None if the move is to be asked for without the tool."""
        # A move that may see only its parents' code could otherwise run them.
        blind = any(parent.node.status == "unseen" for parent in context.parents)
        if not self._turns or context.question or blind or not (support := self._support()):
            return None
        chat, tool = self.chat, MoveTool(support, context, self._templates)
        offers = [offering(opening, context, self._templates, self._turns) for opening in openings]
        chat.conversations += 1
        try:
            if not (begun or (chat.has_room(offers[0]) and tool.has_time(0, chat.reply_seconds))):
                return None
            conversation = Conversation(chat, support.log, tool, offers, context.id, context.seed)
            call = await conversation.answer(self._turns)
            # Ollama gives an empty reply in place of a tool call that it cannot parse.
            return None if call.error else call
        finally:
            chat.conversations -= 1
