"""One node in words, as `openmle show --node` prints it."""

from typing import Any

from openmle.reports.terminal import table
from openmle_evo.search.clock import duration
from openmle_gym.system.digits import score_text


def describe(node: dict[str, Any]) -> str:
    """Format what `summary.of_node` gives: a heading, its fits, turns, plan, code and each fold's log."""
    parents = f" from node {' and '.join(map(str, node['parents']))}" * bool(node["parents"])
    score = "" if node["score"] is None else f", score {score_text(node['score'])}"
    heading = f"Node {node['id']}: {node['operator']} by {node['proposer']}{parents}, {node['status']}{score}"
    turns = (
        f"Tool call {number}, {turn['seconds']:.1f} s:\n{turn['code'].rstrip()}"
        f"\n\nIts output:\n{turn['output']}"
        for number, turn in enumerate(node["turns"], 1)
    )
    return "\n\n".join(
        part.strip("\n")
        for part in (f"{heading}\n{table(facts(node))}", *turns, node["plan"], node["code"], *_logs(node))
        if part.strip()
    )


def facts(node: dict[str, Any]) -> list[tuple[str, str]]:
    """List the node's fold scores, its time by stage, and what came of its promotion and long fit."""
    rows = []
    if node["fold_scores"]:
        rows.append(("Folds", ", ".join(map(fold_score, node["fold_scores"]))))
    if node["seconds"]:
        stages = ", ".join(f"{name} {_seconds(spent)}" for name, spent in node["times"].items() if spent)
        rows.append(("Time", _seconds(node["seconds"]) + f": {stages}" * bool(stages)))
    if node["promotion"]:
        rows.append(("Promotion", promotion(node["promotion"])))
    if node["long_fit"]:
        rows.append(("Long fit", f"given {duration(node['long_fit'])}"))
    return rows


def promotion(record: dict[str, Any]) -> str:
    """Say what a node scored with more time."""
    if record["score"] is None:
        return f"failed with fits of {duration(record['seconds'])}"
    verdict = "" if record["kept"] else ", which is no better"
    return f"{score_text(record['score'])} with fits of {duration(record['seconds'])}{verdict}"


def _logs(node: dict[str, Any]) -> list[str]:
    """Title each fold's log, and add what the node's own log says beyond them."""
    logs, own = node["fold_logs"], node["log"]
    if not logs:
        return [f"==== log ====\n{own}" if own else ""]
    rest = "" if own in logs else own.removeprefix(logs[0].lstrip()).strip()
    return [
        *(f"==== fold {number} ====\n{log or '(It printed nothing.)'}" for number, log in enumerate(logs, 1)),
        rest and f"==== after the folds ====\n{rest}",
    ]


def fold_score(score: float | None) -> str:
    """A metric may have no value on one fold's rows."""
    return "none" if score is None else score_text(score)


def _seconds(seconds: float) -> str:
    return f"{seconds:.2f}s" if seconds < 1 else duration(seconds)
