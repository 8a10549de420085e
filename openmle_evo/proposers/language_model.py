"""A language model as a proposer: render the move, ask, and parse the reply."""

from collections.abc import Sequence

from openmle_evo.llm.caps import Spend
from openmle_evo.llm.chat import Chat
from openmle_evo.llm.failure import Cramped, Overflow
from openmle_evo.prompts.render import Detail, Templates, render
from openmle_evo.prompts.replies import parse
from openmle_evo.records.call import Call, CallLog
from openmle_evo.records.context import Context, Traits
from openmle_evo.records.node import Node, Operator, Program
from openmle_evo.settings.model import ModelSettings
from openmle_gym.errors import InputError


class ModelProposer:
    """Proposes programs and answers questions by asking one language model.

    `propose` raises what `Chat.ask` does. A prompt that is too long is first shortened.
    """

    traits = Traits(costs_tokens=True, sees_data=False)

    def __init__(
        self,
        settings: ModelSettings,
        templates: Templates,
        log: CallLog,
        spend: Spend,
        private: bool = False,
    ) -> None:
        self._private = private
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
        """Ask with as much detail as leaves ample room for the reply.

        A reply that was paid for before a resume is not asked for again.
        """
        for call in self._log.calls(context.id):
            if call.model == self.name and not call.error:
                return call
        refused, reason, cool = None, "", context.question == "vote"
        for detail in sorted(Detail, reverse=True):
            messages = render(context, self._templates, edits=self._edits, detail=detail)
            if messages != refused:
                try:
                    return await self.chat.ask(
                        messages, context.id, context.seed, cool, detail > Detail.LEAST
                    )
                except Cramped:
                    continue
                except Overflow as overflow:
                    refused, reason = messages, str(overflow)
        raise Overflow(reason)
