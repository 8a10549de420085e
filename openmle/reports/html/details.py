"""Each node's code, logs, prompt and reply, in compressed chunks that the page opens only when asked."""

import base64
import gzip
import json
from collections.abc import Sequence
from itertools import product
from typing import Any

from openmle.reports.text.node import facts
from openmle_evo.journal import Journal
from openmle_evo.prompts.render import Detail, Message, Templates, checksum, render
from openmle_evo.prompts.tool import offering
from openmle_evo.records.context import Brief
from openmle_evo.records.node import Node
from openmle_evo.storage.summary import in_full, turns_of
from openmle_gym.errors import InputError

CHUNK = 64
MOST_BYTES = 16_000_000
"""Once the chunks are this large, further nodes get only their code and logs."""


def chunks(journal: Journal, nodes: Sequence[Node], most_bytes: int = MOST_BYTES) -> list[str]:
    """Base64 of gzipped JSON, by node id. `nodes` come in order of interest, `CHUNK` to a chunk."""
    exchanges, packed, size = _Exchanges(journal), [], 0
    promotions, result = journal.promotions(), journal.result
    for start in range(0, len(nodes), CHUNK):
        systems: dict[str, int] = {}  # Most moves share one system prompt, which may outgrow gzip's window.
        details = {
            node.id: _shown(in_full(journal, node, promotions, result))
            | {
                "calls": exchanges.of(node, systems) if size < most_bytes or not node.tokens else None,
            }
            for node in nodes[start : start + CHUNK]
        }
        text = json.dumps({"systems": list(systems), "nodes": details})
        packed.append(base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode())
        size += len(packed[-1])
    return packed


def _shown(node: dict[str, Any]) -> dict[str, Any]:
    own = {name: node[name] for name in ("plan", "code", "log", "fold_scores", "fold_logs")}
    return own | {"error": node["signature"], "facts": facts(node)}


class _Exchanges:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._briefs: dict[int, Brief] = {}
        templates = [Templates.model_validate_json(text) for text in journal.templates()]
        self._ways = list(
            product(sorted(Detail, reverse=True), templates, (True, False), {journal.settings.turns, 0})
        )

    def of(self, node: Node, systems: dict[str, int]) -> list[dict[str, Any]]:
        found, turns = [], turns_of(self._journal, node.id, pictures=True)
        for number, call in enumerate(self._journal.calls(node.id)):
            shown = call.model_dump(exclude={"move", "checksum", "tool_calls"})
            shown["turns"] = [turn for turn in turns if turn["call"] == number]
            opens = not turns or number <= turns[0]["call"]  # A later prompt is the conversation so far.
            if opens and (messages := self._prompt(node.id, call.checksum)):
                system, user = (message["content"] for message in messages)
                shown |= {"system": systems.setdefault(system, len(systems)), "user": user}
            found.append(shown)
        return found

    def _prompt(self, move: int, sent: int | None) -> list[Message] | None:
        """Rendered in each way that the run could have, until one is what was sent."""
        record = self._journal.move(move)
        if record.brief not in self._briefs:
            self._briefs[record.brief] = self._journal.brief(record.brief)
        context = self._journal.context(record, self._briefs[record.brief])
        for way in self._ways:
            detail, templates, edits, turns = way
            try:
                messages = render(context, templates, edits=edits, detail=detail)
                messages = offering(messages, context, templates, turns)
            except InputError:  # Another version's templates may ask for what this one lacks.
                continue
            if checksum(messages) == sent:
                self._ways.sort(key=lambda other: other is not way)
                return messages
        return None
