"""Run a call of the `python` tool on one split's training rows. No other row of the task is staged."""

import json
import os
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from pathlib import Path

from openmle_gym.dataset import Dataset
from openmle_gym.evaluation import staging
from openmle_gym.evaluation.input_folders import InputFolders
from openmle_gym.evaluation.staged_run import StagedRun
from openmle_gym.rows import Rows, Split
from openmle_gym.sandbox.base import Execution, Limits, Sandbox
from openmle_gym.staged.source import parse
from openmle_gym.tool.turn import Turn, TurnOutput, execute, read

EXAMPLE_ROWS = 20
"""test.csv repeats this many training rows, to show the form of the rows to predict."""


def run_turn(
    sandbox: Sandbox, inputs: InputFolders, dataset: Dataset, rows: Rows, turn: Turn, limits: Limits
) -> TurnOutput:
    """Run the code on these rows, with those of the parents' features that the cache has for them."""
    arrow, seconds = "pyarrow" in sandbox.environment.libraries, 0.0
    programs = [parse(code) for code in turn.parents]
    links: dict[str, Path] = {}

    def run(folder: Path) -> Execution:
        own = folder / staging.FOLDER
        listing = own / "features.json"
        try:
            listing.write_text(json.dumps([list(one.prepare) if one else [] for one in programs]))
            listing.chmod(0o644)
            for name, path in links.items():
                os.link(path, own / name)
            return execute(sandbox, folder, turn, limits, [] if arrow else staging.text_columns(dataset))
        finally:
            for name in (listing.name, *links):
                (own / name).unlink(missing_ok=True)

    with ExitStack() as stack:
        for number, program in enumerate(programs, 1):
            if program:
                staged = stack.enter_context(closing(StagedRun(sandbox, inputs, dataset, program, limits)))
                links |= {f"{number}.{name}": path for name, path in staged.cached_features(rows).items()}
                seconds += staged.times.total
        # The key is the tool's own, so no scored program is ever given this folder.
        key = "tool", blake2b(rows.tobytes()).digest()
        output = read(inputs.run(dataset, key, partial(_stage, dataset, rows, arrow), run), turn)
    return replace(output, seconds=output.seconds + seconds)


def _stage(dataset: Dataset, rows: Rows, arrow: bool, folder: Path) -> None:
    staging.stage(dataset, Split(rows, dataset.first_staged(rows, EXAMPLE_ROWS)), folder)
    staging.write_rows(dataset, rows, folder, labelled=True, arrow=arrow)
