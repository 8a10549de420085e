"""An exported ensemble, as an object and as a command. It runs from a copy inside the export."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from openmle_gym.errors import InputError
from openmle_gym.inference.ensemble import Ensemble
from openmle_gym.inference.fold_replay import FoldReplay
from openmle_gym.inference.input_schema import InputSchema
from openmle_gym.inference.loaded_models import LoadedModels, needs_hash_seed, program_path
from openmle_gym.inference.member import Member, MemberError
from openmle_gym.inference.new_rows import NewRows, read_rows
from openmle_gym.inference.output import check_out, save, typed_frame
from openmle_gym.inference.refitting import Refitting
from openmle_gym.predictions.calibration import Calibration, DecisionRule
from openmle_gym.system.logs import Say, logger, reporting
from openmle_gym.tables.frames import DataFrame, Table, as_frame

VALIDATION = "validation.npz"
"""An export has this file if it has the training data."""
OWN = ("predict.py", "ensemble.json", VALIDATION, "input/*", "members/*", "models/*")
INHERITED = re.compile(
    r"PATH|HOME|USER\w*|TMP\w*|TEMP|SYSTEMROOT|LANG|(DY)?LD_LIBRARY_PATH|(PYTHON|CUDA_|HF_|SSL_|XDG_)\w+"
    r"|\w+_(PROXY|NUM_THREADS|CA_BUNDLE)",
    re.IGNORECASE,
)
"""The variables that programs inherit. As in the search, they are few.

Others can hold keys, or change how libraries round.
"""


class Model:
    """The ensemble of the export in `folder`, with its fitted models loaded."""

    def __init__(self, folder: Path, **reading: str) -> None:
        ensemble = _read(folder, reading)
        if needs_hash_seed(folder, ensemble):
            raise MemberError(
                "A member calls hash(), so start Python with PYTHONHASHSEED=0, as the search did."
            )
        self._folder, self._models = folder, LoadedModels(folder, ensemble)
        failures = self._models.failures
        for node, cause in failures.items():
            problem = f"The fitted model of node {node} cannot be loaded: {cause}"
            if not (folder / VALIDATION).exists():
                raise MemberError(problem, "install the versions in requirements.txt, or export again")
            logger.info(f"{problem}. It is refitted.")
        members = (m.model_copy(update={"models": ()}) if m.node in failures else m for m in ensemble.members)
        self._ensemble = replace(ensemble, members=tuple(members))

    def predict(
        self, new: Table | Mapping[str, Any] | Sequence[Mapping[str, Any]], *, say: Say | None = None
    ) -> DataFrame:
        """Predict new rows.

        Args:
            new: A data frame, a table's path, one row as a dict, or a list of dicts.
            say: Called with each note, such as why a row has no prediction.

        Returns:
            A row of predictions for each new row. A data frame's index is kept.
        """
        rows = Path(new).absolute() if isinstance(new, str | os.PathLike) else as_frame(new)
        with reporting(say):
            return typed_frame(self._ensemble.schema.task, pa.concat_tables(self.chunks(rows)), rows)

    def chunks(self, new: Path | DataFrame) -> Iterator[pa.Table]:
        """Yield the predictions a chunk at a time."""
        with ExitStack() as stack:

            def refitting(rows: NewRows) -> Refitting:
                scratch = stack.enter_context(tempfile.TemporaryDirectory())
                return Refitting(
                    rows,
                    FoldReplay.load(self._folder / VALIDATION),
                    lambda: _stage(self._folder, rows, Path(tempfile.mkdtemp(dir=scratch))),
                    partial(_run, self._folder),
                )

            yield from self._ensemble.predict(new, self._models.predict, refitting)


def main(folder: Path) -> None:
    """Run the command of the export in `folder`."""
    parser = argparse.ArgumentParser(description="Predict new rows with the exported ensemble.")
    parser.add_argument("new", type=Path, help="a table with the columns that the model was trained with")
    wanted = parser.add_mutually_exclusive_group(required=True)
    wanted.add_argument("--out", type=Path, metavar="FILE", help="write the predictions here, as CSV")
    wanted.add_argument(
        "--stage", type=Path, metavar="DIR", help="only write DIR/input, for any program to run on"
    )
    parser.add_argument("--decimal", choices=[".", ","], help="the decimal mark, where 1,234 is ambiguous")
    parser.add_argument("--dates", choices=["dmy", "mdy"], help="day or month first, where that is ambiguous")
    parser.add_argument("--sheet", help="the sheet to read from an Excel file")
    given = parser.parse_args()
    reading = {name: value for name in ("decimal", "dates", "sheet") if (value := getattr(given, name))}
    try:
        ensemble = _read(folder, reading)
        if given.stage:
            if not (folder / VALIDATION).exists():
                raise InputError("--stage needs the training data; export again with --with-data")
            _stage(folder, read_rows(ensemble.schema, given.new), given.stage)
            return
        check_out(given.out, [given.new, *(path for part in OWN for path in folder.glob(part))])
        for name in [name for name in os.environ if not INHERITED.fullmatch(name)]:
            del os.environ[name]
        if needs_hash_seed(folder, ensemble) and os.environ.get("PYTHONHASHSEED") != "0":
            os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
        with reporting(partial(print, file=sys.stderr)), redirect_stdout(sys.stderr):
            save(Model(folder, **reading).chunks(given.new.absolute()), given.out)
    except (InputError, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    except MemberError as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


def _read(folder: Path, reading: Mapping[str, str]) -> Ensemble:
    stored = json.loads((folder / "ensemble.json").read_bytes())
    schema = InputSchema.model_validate(stored["intake"] | reading)
    members = (Member(weight=weight, **stored["fits"][name]) for name, weight in stored["members"].items())
    calibration = stored["calibration"] and Calibration(**stored["calibration"])
    rule = stored["rule"] and DecisionRule(**stored["rule"])
    side_files = {name: folder / "input" / name for name in schema.side_files}
    return Ensemble(schema, tuple(members), calibration, rule, side_files)


def _stage(export: Path, rows: NewRows, folder: Path) -> Path:
    """Make `folder`/input from the export's training files and the new rows.

    File modes are not copied, since an export may be read-only.
    """
    inputs = folder / "input"
    inputs.mkdir(parents=True)
    for path in sorted((export / "input").rglob("*")):
        copy = inputs / path.relative_to(export / "input")
        copy.mkdir() if path.is_dir() else shutil.copyfile(path, copy)
    rows.stage(inputs)
    return inputs


def _run(export: Path, member: Member, inputs: Path) -> bytes:
    """Run a member's program in a subprocess, with no sandbox, and return its submission.csv."""
    program = program_path(export, member)
    logger.info(f"Fitting {program.name}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "input").symlink_to(inputs)
        shutil.copyfile(program, folder / "main.py")
        variables = {"DATA_DIR": str(folder / "input"), "PYTHONHASHSEED": "0", "MPLBACKEND": "Agg"}
        inherited = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
        ended = subprocess.run(
            [sys.executable, "main.py"],
            cwd=folder,
            env=inherited | variables | {"OPENMLE_PURPOSE": "refit"},
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
        )
        if ended.returncode:
            raise MemberError(f"{program.name} ended with exit code {ended.returncode}")
        if not (folder / "submission.csv").is_file():
            raise MemberError(f"{program.name} wrote no submission.csv")
        return (folder / "submission.csv").read_bytes()
