"""The journal: one SQLite file that holds a whole run. Each fact is committed as it arrives."""

import json
import zlib
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, TypeVar

from openmle_evo.journal_file import JournalFile
from openmle_evo.records.call import Call, ToolResult
from openmle_evo.records.context import Brief, Context, Parent
from openmle_evo.records.fits import Promotion, RefitRecord
from openmle_evo.records.move import Answer, MoveRecord
from openmle_evo.records.node import Node, Program
from openmle_gym.record import Record

R = TypeVar("R", bound=Record)
PART = 1 << 28  # SQLite refuses a value of more than 1e9 bytes.


class Journal(JournalFile):
    """Reads and writes a run's facts, briefs, moves, calls and nodes. Open it with `read` or `drive`."""

    _summed = (0, 0, 0, 0.0)
    """The last call that was counted, and the totals up to it. Calls are only ever added."""

    def add_templates(self, templates: Record) -> None:
        """Keep the templates that a model is asked through. A resume may bring others."""
        text = templates.model_dump_json()
        with self._db:
            self._put(f"templates {zlib.crc32(text.encode())}", text)

    def templates(self) -> list[str]:
        """List the templates that were kept, as JSON."""
        return [text for (text,) in self._db.execute("SELECT value FROM facts WHERE name LIKE 'templates %'")]

    def add_entry(self, topic: Literal["request", "hook"], id: str, entry: Record) -> None:
        with self._db:
            self._put(f"{topic} {id}", entry.model_dump_json())

    def entries(self, topic: Literal["request", "hook"], kind: type[R]) -> list[R]:
        """List what was added under this topic, in order."""
        rows = self._db.execute("SELECT value FROM facts WHERE name GLOB ? ORDER BY rowid", (f"{topic} *",))
        return [kind.model_validate_json(text) for (text,) in rows]

    def add_brief(self, brief: Brief) -> int:
        """Store the brief unless it is there already, and return its id."""
        text = brief.model_dump_json()
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO briefs (json) VALUES (?)", (text,))
        return int(self._one("SELECT id FROM briefs WHERE json = ?", text)[0])

    def brief(self, id: int) -> Brief:
        return Brief.model_validate_json(self._one("SELECT json FROM briefs WHERE id = ?", id)[0])

    # Moves and model calls

    def add_move(self, move: MoveRecord) -> None:
        with self._db:
            self._db.execute("INSERT INTO moves VALUES (?, 0, ?)", (move.id, _zip(move.model_dump_json())))

    def drop_move(self, id: int) -> None:
        """Mark a move as one that will make no node."""
        with self._db:
            self._db.execute("UPDATE moves SET dropped = 1 WHERE id = ?", (id,))
            self._drop_tool_files(id)

    def move(self, id: int) -> MoveRecord:
        return MoveRecord.model_validate_json(
            _unzip(self._one("SELECT zipped FROM moves WHERE id = ?", id)[0])
        )

    def last_move(self) -> int:
        return int(self._one("SELECT coalesce(max(id), 0) FROM moves")[0])

    def unfinished_moves(self) -> list[MoveRecord]:
        """List the moves that have no node or answer, and were not dropped."""
        finished = "SELECT id FROM nodes UNION ALL SELECT id FROM answers"
        query = f"SELECT id FROM moves WHERE NOT dropped AND id NOT IN ({finished}) ORDER BY id"
        return [self.move(id) for (id,) in self._db.execute(query).fetchall()]

    def context(self, move: MoveRecord, brief: Brief | None = None) -> Context:
        """Rebuild the move's context, exactly as its proposer had it. Pass its `brief` if that is at hand."""
        errors = dict(zip(move.parents, move.errors, strict=False))
        parents = [
            Parent(node=self.node(i), code=self.code(i), log=self.log(i), errors=errors.get(i, ""))
            for i in move.parents
        ]
        by_id = {
            "brief": brief or self.brief(move.brief),
            "parents": [parent.unseen() for parent in parents] if move.sees == "code" else parents,
            "cards": [self.node(card) for card in move.cards],
        }
        return Context(**{name: getattr(move, name) for name in Context.model_fields} | by_id)

    def add_answer(self, answer: Answer) -> None:
        with self._db:
            row = (answer.id, answer.model_dump_json())
            self._db.execute("INSERT INTO answers (id, json) VALUES (?, ?)", row)

    def answers(self) -> list[Answer]:
        """List the consultations' answers, in the order in which they came."""
        rows = self._db.execute("SELECT json FROM answers ORDER BY arrival")
        return [Answer.model_validate_json(text) for (text,) in rows]

    def add_call(self, call: Call) -> None:
        row = (
            call.move,
            call.prompt_tokens,
            call.completion_tokens,
            call.dollars,
            _zip(call.model_dump_json()),
        )
        with self._db:
            self._db.execute("INSERT INTO calls VALUES (?, ?, ?, ?, ?)", row)

    def calls(self, move: int) -> list[Call]:
        rows = self._db.execute("SELECT zipped FROM calls WHERE move = ? ORDER BY rowid", (move,))
        return [Call.model_validate_json(_unzip(zipped)) for (zipped,) in rows]

    def last_call(self) -> int:
        return int(self._one("SELECT coalesce(max(rowid), 0) FROM calls")[0])

    def calls_after(self, last: int) -> tuple[int, list[Call]]:
        """Give the number of the latest call, and the calls that came after number `last`."""
        rows = self._db.execute("SELECT zipped FROM calls WHERE rowid > ?", (last,)).fetchall()
        return last + len(rows), [Call.model_validate_json(_unzip(zipped)) for (zipped,) in rows]

    def add_tool_result(self, move: int, result: ToolResult, files: bytes | None) -> None:
        with self._db:
            self._put(f"turn {move} {len(self.tool_results(move)):06}", _zip(result.model_dump_json()))
            if files is not None:
                self._put(f"files {move}", files)

    def tool_results(self, move: int) -> list[ToolResult]:
        query = "SELECT value FROM facts WHERE name BETWEEN :first AND :first || '~' ORDER BY name"
        rows = self._db.execute(query, {"first": f"turn {move} "})
        return [ToolResult.model_validate_json(_unzip(zipped)) for (zipped,) in rows]

    def tool_files(self, move: int) -> bytes:
        return bytes(self._fact(f"files {move}") or b"")

    def _drop_tool_files(self, move: int) -> None:
        self._db.execute("DELETE FROM facts WHERE name = ?", (f"files {move}",))

    def spent(self, move: int | None = None) -> tuple[int, int, float]:
        """Total the prompt tokens, completion tokens and dollars, of one move or of the whole run."""
        query = "SELECT max(rowid), total(prompt), total(completion), total(dollars) FROM calls WHERE "
        last, prompt, completion, dollars = (0, 0, 0, 0.0) if move else self._summed
        found = self._one(query + ("move = ?" if move else "rowid > ?"), move or last)
        totals = prompt + int(found[1]), completion + int(found[2]), dollars + found[3]
        if not move:
            self._summed = (found[0] or last, *totals)
        return totals

    # Nodes

    def add_node(
        self,
        node: Node,
        code: str,
        log: str,
        predictions: bytes,
        kept: Collection[int],
        fold_logs: Sequence[str] = (),
    ) -> None:
        """In one transaction, add the node and drop the predictions of all that are not `kept`."""
        with self._db:
            self._drop_tool_files(node.id)
            if any(fold_logs) and list(fold_logs) != [log]:
                self._put(f"logs {node.id}", _zip(json.dumps(fold_logs)))
            self._db.execute("INSERT INTO nodes (id, json) VALUES (?, ?)", (node.id, node.model_dump_json()))
            self._db.execute("INSERT INTO texts VALUES (?, ?, ?)", (node.id, _zip(code), _zip(log)))
            self._db.execute("UPDATE facts SET value = ? WHERE name = 'elapsed'", (node.finished,))
            if predictions:
                query = "DELETE FROM predictions WHERE abs(id) NOT IN (SELECT value FROM json_each(?))"
                self._db.execute(query, (json.dumps(list(kept)),))
                self._add_predictions(node.id, predictions)

    def set_predictions(self, node: int, predictions: bytes, promotion: Promotion | None = None) -> None:
        """Replace a node's predictions, unless these are empty, and record the promotion that gave them."""
        with self._db:
            if predictions:
                self._add_predictions(node, predictions)
            if promotion:
                self._put(f"promotion {node}", promotion.model_dump_json())

    def promotions(self) -> dict[int, Promotion]:
        rows = self._db.execute("SELECT name, value FROM facts WHERE name LIKE 'promotion %'")
        return {int(name.split()[1]): Promotion.model_validate_json(text) for name, text in rows}

    def add_refit(self, node: int, predictions: bytes, record: RefitRecord) -> None:
        """Store a refit's predictions under the negative of the node's id. They go when the node's do."""
        with self._db:
            self._add_predictions(-node, predictions)
            self._put(f"refit {node}", record.model_dump_json())

    def drop_refit(self, node: int) -> None:
        with self._db:
            self._add_predictions(-node, b"")

    def refits(self) -> dict[int, tuple[bytes, RefitRecord]]:
        """Give each refit's packed predictions and record, by node."""
        return {
            -id: (packed, RefitRecord.model_validate_json(self._fact(f"refit {-id}")))
            for id, packed in self._predictions("id < 0").items()
        }

    def nodes(self) -> Iterator[Node]:
        """Yield the nodes in the order in which they finished."""
        rows = self._db.execute("SELECT json FROM nodes ORDER BY arrival").fetchall()
        return (Node.model_validate_json(text) for (text,) in rows)

    def node(self, id: int) -> Node:
        return Node.model_validate_json(self._one("SELECT json FROM nodes WHERE id = ?", id)[0])

    def code(self, id: int) -> str:
        return _unzip(self._one("SELECT code FROM texts WHERE id = ?", id)[0])

    def log(self, id: int) -> str:
        return _unzip(self._one("SELECT log FROM texts WHERE id = ?", id)[0])

    def fold_logs(self, id: int) -> list[str]:
        """List the log of each fold that a node ran. It is empty where `log` says all."""
        return list(json.loads(_unzip(stored))) if (stored := self._fact(f"logs {id}")) else []

    def program(self, id: int) -> Program:
        node = self.node(id)
        return Program(
            code=self.code(id),
            plan=node.plan,
            decisions=node.decisions,
            chance=node.chance,
            family=node.family,
        )

    def predictions(self) -> dict[int, bytes]:
        """Give the packed predictions that are kept, such as the elite's, by node."""
        return self._predictions("id > 0")

    def _add_predictions(self, id: int, packed: bytes) -> None:
        parts = [(id, at, packed[at : at + PART]) for at in range(0, len(packed), PART)]
        self._db.execute("DELETE FROM predictions WHERE id = ?", (id,))
        self._db.executemany("INSERT INTO predictions VALUES (?, ?, ?)", parts)

    def _predictions(self, which: str) -> dict[int, bytes]:
        packed: dict[int, bytes] = {}
        for id, part in self._db.execute(
            f"SELECT id, bytes FROM predictions WHERE {which} ORDER BY id, part"
        ):
            packed[id] = packed.get(id, b"") + part
        return packed


def _zip(text: str) -> bytes:
    return zlib.compress(text.encode(errors="replace"))


def _unzip(data: bytes) -> str:
    return zlib.decompress(data).decode()
