"""Redact a move's context for a private run, so that no prompt holds a cell of the data.

Nothing here looks for cells. Each record is built anew from the fields that cannot hold one, so a field that
is added later stays out until it is listed. Of a log, only words from the tables below are passed on.
"""

import builtins
import re
from collections import Counter
from typing import Any

from openmle_evo.records.context import Board, Brief, Context, Parent
from openmle_evo.records.node import FAILURES, Node
from openmle_gym.record import Record
from openmle_gym.tables.column_names import listing
from openmle_gym.task import Task

SHOWN_COLUMNS = 60
SHOWN_FRAMES = 6
DESCRIPTION = (
    "The data is private. You will see none of its cells, and nothing that a program prints: of a failure, "
    "only its kind and line. So spell out no value in the code, and have the program find them."
)
WITHHELD = "# This program is withheld, as it may quote the data.\n"

EXCEPTIONS = {name for name in vars(builtins) if name.endswith(("Error", "Exception"))} | {
    *("InvalidParameterError", "NotFittedError", "LightGBMError", "XGBoostError", "CatBoostError"),
    *("LinAlgError", "AxisError", "ParserError", "DateParseError", "IntCastingNaNError", "MergeError"),
    *("InvalidIndexError", "IndexingError", "UFuncTypeError", "UnidentifiedImageError", "ArrowInvalid"),
    "StageError",
}
PHRASES = (
    "could not convert string to float",
    "contains NaN",
    "contains infinity",
    "unknown categories",
    "previously unseen labels",
    "inconsistent numbers of samples",
    "feature names should match",
    "dtypes must be int, float or bool",
    "least populated class",
    "Unknown label type",
    "could not be broadcast",
    "does not match length",
    "must be of the same length",
    "not in index",
    "not found in axis",
    "unexpected keyword argument",
    "has no attribute",
    "is not defined",
    "No module named",
    "cannot import name",
    "No such file",
    "unsupported operand",
    "not supported between",
    "empty vocabulary",
    "must give a row the same result whatever rows come with it",
    "must return an entry for each row",
    "must return an array",
    "value(s) for each row",
    "must be picklable",
    "but its time limit is",
)
"""Parts of libraries' messages that say what went wrong without saying with which value."""
SUBMISSION_FAULTS = {
    "columns": "its columns are not those of sample_submission.csv",
    "index=False": "write it with index=False",
    "write one row": "it needs exactly one row for each id of test.csv",
    "is empty": "some predictions are NaN",
    "must hold labels": "it must hold labels, spelled as in train.csv",
    "must hold probabilities": "it must hold probabilities from 0 to 1",
    "must hold finite": "it must hold finite numbers",
    "must sum to 1": "each row's probabilities must sum to 1",
}


def redacted(context: Context) -> Context:
    """Rebuild a context without the data. Critiques and lessons stay, as they came from redacted contexts."""
    board = context.board
    errors: Counter[str] = Counter()
    for signature, count in board.errors.items():
        errors[_error(signature)] += count
    return Context(
        **_only(context, "id operator drafts seconds_left seed question critique lessons forecast"),
        brief=_brief(context.brief),
        parents=tuple(map(_parent, context.parents)),
        cards=tuple(map(_node, context.cards)),
        board=Board(
            **_only(board, "nodes since_gain families notebook"),
            incumbent=board.incumbent and _node(board.incumbent),
            errors=dict(errors),
        ),
    )


def _only(record: Record, names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names.split()}


def _brief(brief: Brief) -> Brief:
    """Leave out the description and the notes from other runs, which may quote rows, and the class names."""
    task = brief.task
    classes = tuple(f"<class {number}>" for number in range(1, len(task.classes) + 1))
    if task.kind != "multiclass" and not _is_sorted(task.classes):
        classes = classes[::-1]  # The positive class is last, wherever it sorts.
    task = Task(
        **_only(task, "name kind id targets columns form metric higher_is_better rows test_rows weights"),
        **_only(task, "sample_weight side_tables array"),
        description=DESCRIPTION,
        classes=classes,
        outputs=task.targets if task.outputs == task.targets else classes,
    )
    return Brief(**_only(brief, "environment limits folds goal private"), task=task, preview=_preview(task))


def _is_sorted(labels: tuple[str, ...]) -> bool:
    """Whether the labels are in the order that a program gets by sorting what pandas reads."""
    try:
        return list(labels) == sorted(labels, key=float)
    except ValueError:
        return list(labels) == sorted(labels)


def _preview(task: Task) -> str:
    lines = [
        f"train.csv has {task.id!r} (id), the features, and {listing(task.targets)}; test.csv lacks the last."
    ]
    if task.classes:
        lines.append(
            f"There are {len(task.classes)} classes. <class N> is no real label: it stands for the Nth in "
            "sorted order. Take the labels from train.csv, and the submission's columns from the sample."
        )
    lines.append("Dates are ISO 8601, files are paths relative to input/, and gaps are empty. The features:")
    # Numbers are the ones left out of a wide table: they need the least explaining.
    columns = sorted(task.columns, key=lambda column: column.type == "number")
    for column in columns[:SHOWN_COLUMNS]:
        missing = f", {max(column.missing, 0.01):.0%} empty" if column.missing else ""
        lines.append(f"- {column.name!r} ({column.type}, {column.distinct:,} distinct{missing})")
    if rest := columns[SHOWN_COLUMNS:]:
        lines.append(f"- and {len(rest):,} more")
    return "\n".join(lines)


def _node(node: Node) -> Node:
    return Node(
        **_only(node, "id operator parents status score gain family seconds tokens finished chance"),
        **_only(node, "times per_fold fold_scores scalable"),
        plan=node.plan if node.shareable else "",
        signature=node.signature and _error(node.signature),
    )


def _parent(parent: Parent) -> Parent:
    node = parent.node
    if not node.shareable:
        return Parent(node=_node(node), code=WITHHELD, log="")
    return Parent(node=_node(node), code=parent.code, log=_log(parent) if node.status in FAILURES else "")


def _log(parent: Parent) -> str:
    """List the program's own lines in the last traceback, quoted from its code and not from the log."""
    if parent.node.status == "invalid_submission":
        return _error("Invalid submission" + parent.log.rpartition("Invalid submission")[2])
    if parent.node.status != "error":
        return parent.node.status
    traceback = parent.log.rpartition("Traceback (most recent call last):")[2]
    code = parent.code.split("\n")
    numbers = map(
        int, re.findall(r'^ *File "(?:[^"\n]*/program|main)\.py", line (\d{1,6})\b', traceback, re.MULTILINE)
    )
    frames = [f"Line {number}: {code[number - 1].strip()}" for number in numbers if 0 < number <= len(code)]
    return "\n".join([*frames[-SHOWN_FRAMES:], _error(re.sub(r"(?m)^  .*", "", traceback).strip())])


def _error(text: str) -> str:
    if text in FAILURES:
        return text
    if text.startswith("Invalid submission"):
        kind, details = (
            "Invalid submission",
            [fault for sign, fault in SUBMISSION_FAULTS.items() if sign in text],
        )
    else:
        named = re.findall(r"^(?:\w+\.)*(\w+)(?::|$)", text, re.MULTILINE)
        kind = next((name for name in named if name in EXCEPTIONS), "An error")
        details = [phrase for phrase in PHRASES if phrase in text]
    return f"{kind}: {'; '.join(details) or 'the message is withheld'}"
