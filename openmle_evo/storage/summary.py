"""Summarise a run or a batch for `openmle show`, without loading any numerical library."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.records.fits import Promotion
from openmle_evo.records.node import Node
from openmle_evo.records.result import Result
from openmle_evo.storage.batch import Batch
from openmle_gym.errors import InputError

SHOWN = (
    "id",
    "operator",
    "parents",
    "status",
    "score",
    "proposer",
    "family",
    "seconds",
    "fold_scores",
    "tokens",
    "finished",
)


def of_run(folder: Path) -> dict[str, Any]:
    with Journal.read(folder) as journal:
        state, task, result = journal.state, journal.task, journal.result
        nodes = list(journal.nodes())
        scored = [node for node in nodes if node.score is not None]
        best = max(scored, key=lambda node: task.fitness(node.score or 0), default=None)
        prompt, completion, dollars = journal.spent()
        return {
            "state": state,
            "reason": journal.reason or None,
            "task": task.name,
            "metric": task.metric,
            "higher_is_better": task.higher_is_better,
            "estimate": result and result.estimate,
            "best": best and best.id,
            "result": result and result.model_dump(mode="json"),
            "seconds": journal.elapsed,
            "time": (time := journal.time) and time.model_dump(),
            "promotions": {str(id): one.model_dump() for id, one in journal.promotions().items()},
            "tokens": {"prompt": prompt, "completion": completion},
            "dollars": dollars,
            "nodes": [{name: getattr(n, name) for name in SHOWN} for n in sorted(nodes, key=lambda n: n.id)],
        }


def of_node(folder: Path, id: int) -> dict[str, Any]:
    """Give all of one node, with its code, logs, turns and later fits."""
    with Journal.read(folder) as journal:
        for node in journal.nodes():
            if node.id == id:
                return in_full(journal, node, journal.promotions(), journal.result) | {
                    "turns": turns_of(journal, id)
                }
    raise InputError(f"{folder} has no node {id}.")


def in_full(
    journal: Journal, node: Node, promotions: Mapping[int, Promotion], result: Result | None
) -> dict[str, Any]:
    """As `of_node` but for the turns, from an open journal and its promotions and result."""
    log, promotion = journal.log(node.id), promotions.get(node.id)
    # The journal leaves out the folds' logs if they are empty, or just the node's own.
    logs = journal.fold_logs(node.id) or [log if node.status == "ok" else ""] * len(node.fold_scores)
    return node.model_dump(mode="json") | {
        "code": journal.code(node.id),
        "log": log,
        "fold_logs": logs,
        "promotion": promotion and promotion.model_dump(),
        "long_fit": result and result.long_fits.get(node.id),
    }


def turns_of(journal: Journal, move: int, pictures: bool = False) -> list[dict[str, Any]]:
    """List a move's tool calls, each with its result and the number of the model's `call` that made it."""
    calls = [(number, call) for number, call in enumerate(journal.calls(move)) if not call.error]
    made = [(number, one) for number, call in calls for one in call.tool_calls]
    return [
        {
            "call": number,
            "code": one.code or one.arguments,
            "output": result.output,
            "seconds": result.seconds,
        }
        | ({"pictures": result.pictures} if pictures else {})
        for (number, one), result in zip(made, journal.tool_results(move), strict=False)
    ]


def of_batch(folder: Path) -> dict[str, Any]:
    """Summarise each run and the medal rate. On a task with a leaderboard, an unfinished run is a miss."""
    batch = Batch.open(folder)
    runs: list[dict[str, Any]] = []
    medals: dict[int, list[bool]] = defaultdict(list)
    for spec in batch.orders:
        run: dict[str, Any] = {
            "state": "not started",
            "metric": None,
            "estimate": None,
            "result": None,
            "nodes": [],
        }
        if output_folder.kind_of(folder / spec.folder):
            run = of_run(folder / spec.folder)
        runs.append({**run, "folder": spec.folder, "seed": spec.seed, "nodes": len(run["nodes"])})
        if spec.source.task in batch.ranked:
            medals[spec.seed].append(run["state"] == "finished" and bool(run["result"]["medal"]))
    return {"runs": runs, "medal_rate": _rate(list(medals.values()))}


def _rate(by_seed: list[list[bool]]) -> dict[str, float | None] | None:
    """Give the mean rate and its standard error over seeds, as MLE-bench does. The error needs two seeds."""
    if not by_seed:
        return None
    rates = [statistics.fmean(medals) for medals in by_seed]
    error = statistics.stdev(rates) / math.sqrt(len(rates)) if len(rates) > 1 else None
    return {"mean": statistics.fmean(rates), "standard_error": error}
