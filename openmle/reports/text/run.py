"""A run or a batch in words."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

from openmle.reports.terminal import table
from openmle.reports.text.node import fold_score, promotion
from openmle_evo import output_folder
from openmle_evo.search.clock import duration
from openmle_evo.storage import summary
from openmle_gym.system.digits import score_text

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
    if run["time"]:
        rows += _time(run["time"])
    if result:
        best = nodes[run["best"]]
        members = [f"{w:.0%} node {id} ({nodes[int(id)]['family']})" for id, w in result["members"].items()]
        rows += [
            (
                "Best",
                f"node {best['id']} ({best['family']}), {metric} {score_text(best['score'])} out of fold",
            ),
            *[("Folds", ", ".join(map(fold_score, best["fold_scores"])))] * (len(best["fold_scores"]) > 1),
            *(
                ("" if at else "Promoted", f"node {id}: {promotion(record)}")
                for at, (id, record) in enumerate(run["promotions"].items())
            ),
            ("Ensemble", f"{', '.join(members)}; {score_text(result['score'])} out of fold"),
            ("Expect", _expectation(metric, result)),
        ]
        if result["test_score"] is not None:
            place = f", rank {result['rank']}, {result['medal'] or 'no'} medal" if result["rank"] else ""
            rows.append(
                ("Test", f"{metric} {score_text(result['test_score'])} on the task's own answers{place}")
            )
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


def worker_time(time: dict[str, float]) -> dict[str, float]:
    """Give the workers' seconds by use, most first. The models' overlap these, and are left out."""
    uses = (use for use, seconds in time.items() if seconds and use != "model")
    return {use: time[use] for use in sorted(uses, key=time.__getitem__, reverse=True)}


def _time(time: dict[str, float]) -> list[tuple[str, str]]:
    uses = worker_time(time)
    total, lines = sum(uses.values()), []
    if total:
        shares = ", ".join(f"{spent / total:.0%} {use}" for use, spent in uses.items() if spent > total / 200)
        lines.append(f"{duration(total)} of the workers': {shares}")
    if time["model"]:
        lines.append(f"{duration(time['model'])} in calls to models, meanwhile")
    return [("" if at else "Time", line) for at, line in enumerate(lines)]


def _tally(nodes: dict[int, Summary], field: str) -> str:
    counts = Counter(node[field] for node in nodes.values())
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) or "none"


def _expectation(metric: str, result: Summary) -> str:
    if result["estimate"] is None:
        return f"unknown: too few rows are sealed for {metric} to have a value on them"
    spread = " (no interval yet, or too few rows for one)"
    if result["interval"]:
        spread = " (95% interval {} to {})".format(*(score_text(end, 4) for end in result["interval"]))
    # Only a fit on the sealed rows takes the place of the one that was measured on them.
    itself = result["refitted"] and {*result["refitted"]} <= {*result["unsealed"]}
    source = "the submitted model itself, on " if itself else ""
    estimate = score_text(result["estimate"], 4)
    return f"{metric} {estimate}{spread}, from {source}sealed rows that the search never saw"


def provenance(result: Summary | None) -> str:
    """Say how the submission was made: by long fits or refits, as validated, or a constant guess."""
    if result is None:
        return "a constant guess"
    ways = Counter(final_fit(result, int(member)) for member in result["members"])
    if len(ways) > 1:
        return "; ".join(f"{count} {way}" for way, count in ways.most_common()).replace(" ", " member(s) ", 1)
    return next(iter(ways)) + ("" if result["refitted"] else ", with no refit")


def final_fit(result: Summary, member: int) -> str:
    """Say what gave a member's part of the submission. `result` is as in JSON."""
    if member not in result["refitted"]:
        return "as validated"
    rows = "all but the sealed rows" if member in result["unsealed"] else "all labelled rows"
    if sample := result["samples"].get(str(member)):
        rows = f"a sample of {sample:,} rows"
    return f"from a long fit on {rows}" if str(member) in result["long_fits"] else f"refitted on {rows}"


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
            "-" if score is None else score_text(score)
            for score in (run["estimate"], result.get("test_score"))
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
