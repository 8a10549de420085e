"""A run's page, from its journal alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from markupsafe import Markup

from openmle.reports.html import charts, details
from openmle.reports.html.base import render
from openmle.reports.text.node import fold_score, promotion
from openmle.reports.text.run import final_fit, worker_time
from openmle_evo.ensemble.diagnostics import Diagnostics
from openmle_evo.journal import Journal
from openmle_evo.records.node import FAILURES, Node
from openmle_evo.records.result import Result
from openmle_evo.search.clock import duration
from openmle_gym.errors import InputError
from openmle_gym.system.digits import score_text
from openmle_gym.task import Task

COLUMNS = ("id", "operator", "parents", "proposer", "status", "score", "family", "seconds", "tokens")
UNITS = {"hours": 3600, "minutes": 60}
USES = {
    "startup": "Loading the data, and starting the workers",
    "tools": "Code that a model ran while it made a move",
    "prepare": "Computing features, which folds and programs share",
    "fit": "Fitting, with promotions and final fits, and all of a plain script",
    "predict": "Predicting from fitted models",
    "harness": "Staging, moving and checking data",
    "idle": "Waiting for a program, or for the ensemble to be chosen",
}
REASONS = {
    "error": "It raised an error.",
    "timeout": "It ran past its time limit.",
    "out_of_memory": "It ran out of memory.",
    "no_submission": "It wrote no predictions.",
    "invalid_submission": "Its predictions were not in the form asked for.",
    "no_program": "The reply held no usable program.",
    "duplicate": "It repeats another node, so it was not run.",
    "stopped": "It was stopped before its last fold.",
    "skipped": "It was not run.",
    "cancelled": "The search ended before it was scored. A resume runs it.",
}
"""Why a node of each status has no score."""


def page(journal: Journal, wanted: Collection[int] = (), library: str = "") -> str:
    """Render a run's page. It opens at the first `wanted` node; each has its prompts and replies."""
    # The result is read before the nodes, so that a run under way names no member that is not among them.
    state, task, result = journal.state, journal.task, journal.result
    promotions, time = journal.promotions(), journal.time
    stored = result.model_dump(mode="json") if result else {}
    diagnostics = journal.record("diagnostics", Diagnostics)
    nodes = list(journal.nodes())
    by_id = {node.id: node for node in nodes}
    if missing := [id for id in wanted if id not in by_id]:
        raise InputError(f"{journal.folder} has no node {missing[0]}.")
    incumbents = _incumbents(task, nodes)
    members = sorted(result.members, key=result.members.__getitem__, reverse=True) if result else []
    featured = [*wanted, *(node.id for node in incumbents[-1:]), *members]
    ordered = [by_id[id] for id in dict.fromkeys([*_with_ancestors(featured, by_id), *reversed(by_id)])]
    return render(
        "run.html",
        task.name,
        library,
        task=task,
        state=state,
        reason=journal.reason,
        elapsed=duration(journal.elapsed),
        tiles=_tiles(journal, task, result, nodes, incumbents),
        curves=_curves(journal, task, nodes, incumbents) if incumbents else [],
        yields=[_yields(field, by_id, incumbents) for field in ("operator", "proposer")],
        outcomes=_outcomes(nodes),
        result=result,
        members=[by_id[id] for id in members],
        final_fits={id: final_fit(stored, id) for id in members},
        folds={id: ", ".join(map(fold_score, by_id[id].fold_scores)) for id in members},
        promotions=[
            (id, fold_score(by_id[id].score), promotion(one.model_dump())) for id, one in promotions.items()
        ],
        uses=_uses(time.model_dump()) if time else [],
        model_time=time and time.model and duration(time.model),
        score_text=score_text,
        diagnostics=diagnostics,
        figures=charts.diagnostics(diagnostics) if diagnostics else [],
        colours=charts.OPERATORS,
        chunks=details.chunks(journal, ordered),
        data={
            "metric": task.metric,
            "sign": task.fitness(1),
            "colours": list(charts.OPERATORS.items()),
            "chunk": details.CHUNK,
            "featured": featured,
            "reasons": REASONS,
            "best": incumbents[-1].id if incumbents else None,
            "columns": {name: [getattr(node, name) for node in ordered] for name in COLUMNS},
        },
    )


def _uses(time: dict[str, float]) -> list[tuple[str, float, str, str]]:
    uses = worker_time(time)
    return [(use, spent / sum(uses.values()), duration(spent), USES[use]) for use, spent in uses.items()]


def _incumbents(task: Task, nodes: Iterable[Node]) -> list[Node]:
    """List the nodes that were the best when they finished."""
    incumbents, best = [], -float("inf")
    for node in nodes:
        if node.score is not None and task.fitness(node.score) > best:
            best = task.fitness(node.score)
            incumbents.append(node)
    return incumbents


def _with_ancestors(ids: Iterable[int], nodes: Mapping[int, Node]) -> list[int]:
    line = list(dict.fromkeys(ids))
    seen = set(line)
    for id in line:  # Grows as it goes.
        line += [parent for parent in nodes[id].parents if parent not in seen]
        seen.update(nodes[id].parents)
    return line


def _tiles(
    journal: Journal, task: Task, result: Result | None, nodes: Sequence[Node], incumbents: Sequence[Node]
) -> list[tuple[str, str, str]]:
    tiles = []
    if result and result.estimate is not None:
        ends = [score_text(end, 4) for end in result.interval or ()]
        spread = "95% interval {} to {}, ".format(*ends) if ends else ""
        tiles.append((f"Expected {task.metric}", score_text(result.estimate, 4), f"{spread}on sealed rows"))
    if result and result.test_score is not None:
        place = f"; rank {result.rank}, {result.medal or 'no'} medal" if result.rank else ""
        tiles.append(
            (f"Test {task.metric}", score_text(result.test_score, 4), f"on the task's own answers{place}")
        )
    if incumbents:
        tiles.append(
            (
                "Best program",
                score_text(incumbents[-1].score or 0, 4),
                f"node {incumbents[-1].id}, out of fold, which flatters",
            )
        )
    statuses = Counter(node.status for node in nodes).most_common()
    tiles.append(("Nodes", f"{len(nodes):,}", ", ".join(f"{count:,} {status}" for status, count in statuses)))
    sandbox = duration(sum(node.seconds for node in nodes))
    tiles.append(("Time", duration(journal.elapsed), f"{sandbox} in sandboxes"))
    prompt, completion, dollars = journal.spent()
    if prompt + completion:
        cost = f", ${dollars:,.2f}" if dollars else ""
        tiles.append(("Tokens", f"{prompt + completion:,}", f"{completion:,} written{cost}"))
    return tiles


def _curves(journal: Journal, task: Task, nodes: Sequence[Node], incumbents: Sequence[Node]) -> list[Markup]:
    unit, size = next(((u, s) for u, s in UNITS.items() if nodes[-1].finished > 3 * s), ("seconds", 1))
    consulted: Counter[int] = Counter()
    for answer in journal.answers():
        consulted[answer.after] += answer.tokens
    axes: dict[str, tuple[str, Sequence[float]]] = {
        "time": (unit, [node.finished / size for node in nodes]),
        "nodes": ("nodes", range(1, len(nodes) + 1)),
        "tokens": ("tokens", list(accumulate(node.tokens + consulted[at] for at, node in enumerate(nodes)))),
    }
    place = {node.id: at for at, node in enumerate(nodes)}
    return [
        charts.best_so_far(
            task, name, title, incumbents, [spent[place[node.id]] for node in incumbents], spent[-1]
        )
        for name, (title, spent) in axes.items()
        if spent[-1]
    ]


def _outcomes(nodes: Sequence[Node]) -> list[tuple[str, ...]]:
    """Tabulate the nodes, sandbox time and tokens that went into each status."""
    seconds, tokens = sum(node.seconds for node in nodes), sum(node.tokens for node in nodes)
    rows: list[tuple[str, ...]] = [("outcome", "nodes", "sandbox", "share", "tokens", "share")]
    for status, count in Counter(node.status for node in nodes).most_common():
        time = sum(node.seconds for node in nodes if node.status == status)
        paid = sum(node.tokens for node in nodes if node.status == status)
        shares = f"{time / (seconds or 1):.0%}", f"{paid / (tokens or 1):.0%}"
        rows.append((status, f"{count:,}", duration(time), shares[0], f"{paid:,}", shares[1]))
    return rows


def _has_baseline(node: Node, nodes: Mapping[int, Node]) -> bool:
    """Whether it has a working program to beat, which the repair of a failed draft has not."""
    while node.parents:
        node = nodes[node.parents[0]]
        if node.score is not None:
            return True
    return False


def _yields(field: str, nodes: Mapping[int, Node], incumbents: Sequence[Node]) -> list[tuple[Any, ...]]:
    groups: dict[str, list[Node]] = defaultdict(list)
    for node in nodes.values():
        groups[getattr(node, field)].append(node)
    bests = Counter(getattr(node, field) for node in incumbents)
    rows: list[tuple[Any, ...]] = [
        (field, "nodes", "scored", "failed", "beat parent", "new bests", "sandbox", "tokens")
    ]
    for name, group in sorted(groups.items(), key=lambda pair: -len(pair[1])):
        scored = sum(node.score is not None for node in group)
        failed = sum(node.status in FAILURES or node.status == "no_program" for node in group)
        children = [node for node in group if _has_baseline(node, nodes)]
        gains = sum((node.gain or 0) > 0 for node in children)
        rows.append(
            (
                name,
                f"{len(group):,}",
                f"{scored / len(group):.0%}",
                f"{failed / len(group):.0%}",
                f"{gains / len(children):.0%}" if children else "-",
                bests[name],
                duration(sum(node.seconds for node in group)),
                f"{sum(node.tokens for node in group):,}",
            )
        )
    return rows
