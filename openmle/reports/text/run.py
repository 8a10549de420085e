"""A run or a batch in words."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from openmle.reports.terminal import table
from openmle_evo import output_folder
from openmle_evo.search.clock import duration
from openmle_evo.storage import summary

Summary = dict[str, Any]


def summarise(folder: Path) -> Summary:
    """Read a run or a batch into the dict that `openmle show --json` prints."""
    return (
        summary.of_run(folder) if output_folder.kind_of(folder) in ("run", None) else summary.of_batch(folder)
    )


def account(folder: Path, found: Summary) -> str:
    """Format a summary as `openmle show` prints it."""
    return _batch(folder, found) if "runs" in found else _run(folder, found)


def _run(folder: Path, run: Summary) -> str:
    nodes = {node["id"]: node for node in run["nodes"]}
    metric, result, quoted = run["metric"], run["result"], shlex.quote(str(folder))
    rows = [("Nodes", _tally(nodes, "status")), ("Moves", _tally(nodes, "operator"))]
    if sum(tokens := run["tokens"].values()):
        cost = f", ${run['dollars']:.2f}" if run["dollars"] else ""
        rows.append(("Tokens", "{:,} prompt, {:,} completion".format(*tokens) + cost))
    if result:
        best = nodes[run["best"]]
        members = [f"{w:.0%} node {id} ({nodes[int(id)]['family']})" for id, w in result["members"].items()]
        rows += [
            ("Best", f"node {best['id']} ({best['family']}), {metric} {best['score']:.5g} out of fold"),
            ("Ensemble", f"{', '.join(members)}; {result['score']:.5g} out of fold"),
            ("Expect", _expectation(metric, result)),
        ]
        if result["test_score"] is not None:
            place = f", rank {result['rank']}, {result['medal'] or 'no'} medal" if result["rank"] else ""
            rows.append(("Test", f"{metric} {result['test_score']:.5g} on the task's own answers{place}"))
        rows += [("Warning", warning) for warning in result["warnings"]]
        rows.append(("Program", str(folder / output_folder.BEST)))
    elif run["state"] == "failed":
        hint = f"; to see why: openmle show {quoted} --node {max(nodes)}" if nodes else ""
        rows.append(("Best", f"none, as no program worked{hint}"))
    if (folder / output_folder.SUBMISSION).exists():
        rows.append(("Submission", f"{folder / output_folder.SUBMISSION} ({provenance(result)})"))
    steps = [(f"openmle resume {quoted}", "carry on")] if run["state"] == "interrupted" else []
    if nodes:
        steps.append((f"openmle report {quoted}", "see how it went"))
    if result and run["state"] != "running":
        steps.append((f"openmle predict {quoted} NEW.csv --out predictions.csv", "apply it to new rows"))
    lines = table([(command, f"# {purpose}") for command, purpose in steps]).splitlines()
    rows += [("" if at else "Next", line) for at, line in enumerate(lines)]
    reason = f": {run['reason']}" if run["reason"] else ""
    return f"{run['task']}: {run['state']} after {duration(run['seconds'])}{reason}\n{table(rows)}"


def _tally(nodes: dict[int, Summary], field: str) -> str:
    counts = Counter(node[field] for node in nodes.values())
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) or "none"


def _expectation(metric: str, result: Summary) -> str:
    if result["estimate"] is None:
        return f"unknown: too few rows are sealed for {metric} to have a value on them"
    spread = " (no interval yet, or too few rows for one)"
    if result["interval"]:
        spread = " (95% interval {:.4g} to {:.4g})".format(*result["interval"])
    return f"{metric} {result['estimate']:.4g}{spread}, from sealed rows that the search never saw"


def provenance(result: Summary | None) -> str:
    """Say how the submission was made: refitted, as validated, or a constant guess."""
    if result is None:
        return "a constant guess"
    refitted, members = len(result["refitted"]), len(result["members"])
    if refitted == members:
        return "refitted on all labelled rows"
    if refitted:
        return f"{refitted} of {members} members refitted, the rest as validated"
    return "as validated, with no refit"


def _batch(folder: Path, batch: Summary) -> str:
    unfinished = any(run["state"] in ("interrupted", "not started") for run in batch["runs"])
    command = "resume" if unfinished and not output_folder.is_locked(folder) else "report"
    lines = table(batch_rows(batch)), medal_rate(batch), f"Next: openmle {command} {shlex.quote(str(folder))}"
    return "\n".join(filter(None, lines))


def batch_rows(batch: Summary) -> list[tuple[str, ...]]:
    """Tabulate a batch, with a heading and then a row for each run."""
    rows: list[tuple[str, ...]] = [("run", "state", "nodes", "metric", "estimate", "test", "medal")]
    for run in batch["runs"]:
        result = run["result"] or {}
        scores = [
            "-" if score is None else f"{score:.5g}" for score in (run["estimate"], result.get("test_score"))
        ]
        medal = result.get("medal") or ("none" if result.get("rank") else "-")
        rows.append(
            (run["folder"], run["state"], run["nodes"], run["metric"] or "-", scores[0], scores[1], medal)
        )
    return rows


def medal_rate(batch: Summary) -> str:
    if not (rate := batch["medal_rate"]):
        return ""
    error = "" if rate["standard_error"] is None else f", standard error {rate['standard_error']:.1%}"
    return f"Medal rate: {rate['mean']:.1%}{error}"
