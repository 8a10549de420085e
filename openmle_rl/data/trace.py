"""A trace: one move of a run, as the prompt that poses it and the messages that answer it."""

from dataclasses import dataclass
from json import loads
from pathlib import Path
from typing import Any

from openmle_evo.journal import Journal
from openmle_evo.llm.conversation import replay
from openmle_evo.prompts.compose import compose, gives
from openmle_evo.prompts.render import Message, Templates, render
from openmle_evo.prompts.tool import DEFINITION, offering
from openmle_evo.records.context import Context
from openmle_evo.records.node import Node
from openmle_rl.settings import TraceSettings

Example = dict[str, Any]


@dataclass(frozen=True)
class Trace:
    """A move's context, and the reply that gives its program."""

    run: Path
    fingerprint: str
    context: Context
    node: Node
    code: str
    reply: str
    reasoning: str = ""
    turns: tuple[Message, ...] = ()
    """The tool calls before the reply, and their results."""
    offered: int = 0
    """How many calls the prompt allowed."""
    injected: bool = False
    rejected: "Trace | None" = None
    """In a pair: a worse reply to the same prompt."""
    dropped: str | None = None
    """Where every move is kept: why this one is not worth imitating, or empty."""

    @classmethod
    def of(cls, journal: Journal, node: Node, context: Context | None = None) -> "Trace | None":
        """Make a node's trace, with the model's own reply or else one written from the program.

        It answers its own move, or a sibling's `context`. None if no reply can give the program.
        """
        record, program = journal.move(node.id), journal.program(node.id)
        context, move = context or journal.context(record), record.redo or node.id
        if context.brief.private and not node.shareable:  # Its prompt would withhold the parents it edits.
            return None
        move_of = journal.folder, journal.fingerprint, context, node, program.code
        calls = [call for call in journal.calls(move) if not call.error]
        call = next((call for call in reversed(calls) if gives(call.reply, context, program.code)), None)
        if call is None:
            reply = compose(program, context) if program.code else None
            return cls(*move_of, reply) if reply else None
        earlier, results = (
            [one for one in calls[: calls.index(call)] if one.tool_calls],
            journal.tool_results(move),
        )
        whole = len(results) == sum(len(one.tool_calls) for one in earlier)
        if not (earlier and whole) or any(result.pictures for result in results):
            return cls(*move_of, call.reply.strip(), call.reasoning.strip())
        offered = results[0].turns + 1 if results[0].turns else max(journal.settings.turns, 1)
        return cls(
            *move_of, call.reply.strip(), call.reasoning.strip(), tuple(replay(earlier, results)), offered
        )

    @property
    def identity(self) -> tuple[str, ...]:
        parents = sorted(parent.node.digest for parent in self.context.parents)
        return (self.fingerprint, self.context.operator, self.node.digest, *parents)

    def row(self, templates: Templates, settings: TraceSettings) -> Example:
        """Render it in TRL's prompt-completion form, or for a pair in its preference form."""
        node, prompt = self.node, render(self.context, templates)
        answer = self._answer(settings)
        if worse := self.rejected:
            messages: Example = {"prompt": prompt, "chosen": [answer], "rejected": [worse._answer(settings)]}
            messages |= {f"rejected_{name}": getattr(worse.node, name) for name in ("status", "score")}
            messages["rejected_node"] = worse.node.id
        elif self.turns and settings.tool_turns and templates.tool:
            messages = {
                "prompt": offering(prompt, self.context, templates, self.offered),
                "completion": [*(_for_templates(turn, settings) for turn in self.turns), answer],
                "tools": [DEFINITION],
            }
        else:
            messages = {"prompt": prompt, "completion": [answer], "tools": []}
        return {
            **messages,
            "operator": self.context.operator,
            "proposer": node.proposer,
            "status": node.status,
            "score": node.score,
            "gain": None if self.injected else node.gain,
            "injected": self.injected,
            "task": self.context.brief.task.name,
            "fingerprint": self.fingerprint,
            "run": str(self.run.absolute()),
            "node": node.id,
            "parents": [] if self.injected else list(node.parents),
            **({} if self.dropped is None else {"dropped": self.dropped}),
        }

    def _answer(self, settings: TraceSettings) -> Example:
        return _for_templates(
            Message(role="assistant", content=self.reply, reasoning_content=self.reasoning), settings
        )


def _for_templates(message: Message, settings: TraceSettings) -> Example:
    """Put a message as chat templates take it: a call's arguments are an object, and not JSON text."""
    found: Example = dict(message)
    if not settings.reasoning:
        found.pop("reasoning_content", None)
    if calls := found.get("tool_calls"):
        found["tool_calls"] = [
            {
                "id": call["id"],
                "type": call["type"],
                "function": call["function"] | {"arguments": loads(call["function"]["arguments"])},
            }
            for call in calls
        ]
    return found
