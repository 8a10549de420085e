"""The program that runs a task's own metric in a sandbox. Like any program, it imports nothing of ours."""

import io
import json
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def main() -> None:
    request = json.loads(Path("input/request.json").read_text())
    module = runpy.run_path("input/metric.py", run_name="metric")
    reply: dict[str, Any] = {}
    if request["function"]:
        keywords = {} if request["weights"] is None else {"sample_weight": np.array(request["weights"])}
        y_true, predictions = (
            list(map(np.array, rows)) if request["ragged"] else np.array(rows)
            for rows in (request["truth"], request["predictions"])
        )
        score = module[request["function"]](y_true, predictions, **keywords)
    else:
        own = [
            value for name, value in module.items() if name.endswith("Metrics") and isinstance(value, type)
        ]
        grader = [value for value in own if value.__module__ == "metric"][-1]()
        reply["higher_is_better"] = getattr(grader, "higher_is_better", None)
        answers, submitted = (pd.read_csv(io.StringIO(request[part])) for part in ("truth", "predictions"))
        if hasattr(grader, "validate_submission"):
            grader.validate_submission(submitted.copy(), answers.copy())
        score = grader.evaluate(y_true=answers, y_pred=submitted)
    Path("submission.csv").write_text(json.dumps({**reply, "score": float(score)}))


if __name__ == "__main__":
    main()
