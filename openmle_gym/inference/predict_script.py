"""An exported model's predict.py. It runs from a copy, beside copies of the modules that it imports."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from openmle_gym.errors import InputError
from openmle_gym.inference.fold_replay import FoldReplay
from openmle_gym.inference.new_rows import InputSchema, NewRows, check_out, read_rows, save
from openmle_gym.inference.refitting import Member, MemberError, Refitting
from openmle_gym.predictions.calibration import Calibration
from openmle_gym.system.logs import logger, reporting

HERE = Path(__file__).resolve().parent
INHERITED = re.compile(
    r"PATH|HOME|USER\w*|TMP\w*|TEMP|SYSTEMROOT|LANG|(DY)?LD_LIBRARY_PATH|(PYTHON|CUDA_|HF_|SSL_|XDG_)\w+"
    r"|\w+_(PROXY|NUM_THREADS|CA_BUNDLE)",
    re.IGNORECASE,
)
"""The variables that programs inherit. As in the search, they are few.

Others can hold keys, or change how libraries round.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description="Refit the ensemble on input/, and predict new rows.")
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
    model = json.loads((HERE / "ensemble.json").read_bytes())
    reading = {name: value for name in ("decimal", "dates", "sheet") if (value := getattr(given, name))}
    try:
        rows = read_rows(InputSchema.model_validate(model["intake"] | reading), given.new)
        if given.stage:
            stage(rows, given.stage)
            return
        check_out(given.out, [given.new, HERE / "input" / "train.csv"])
        for note in rows.notes:
            logger.info(note)
        members = [
            Member(weight=weight, **model["checks"][name]) for name, weight in model["members"].items()
        ]
        calibration = model["calibration"] and Calibration(**model["calibration"])
        with tempfile.TemporaryDirectory() as scratch:
            refitting = Refitting(
                rows,
                FoldReplay.load(HERE / "validation.npz"),
                lambda: stage(rows, Path(tempfile.mkdtemp(dir=scratch))),
                run,
            )
            save(refitting.predict(members, calibration), given.out)
    except (InputError, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    except MemberError as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


def stage(rows: NewRows, folder: Path) -> Path:
    """Make `folder`/input from the export's training files and the new rows.

    File modes are not copied, since an export may be read-only.
    """
    inputs = folder / "input"
    inputs.mkdir(parents=True)
    for path in sorted((HERE / "input").rglob("*")):
        copy = inputs / path.relative_to(HERE / "input")
        copy.mkdir() if path.is_dir() else shutil.copyfile(path, copy)
    rows.stage(inputs)
    return inputs


def run(member: Member, inputs: Path) -> bytes:
    """Run a member's program in a subprocess, with no sandbox, and return its submission.csv."""
    program = HERE / "members" / f"node_{member.node}.py"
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
            env=inherited | variables,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
        )
        if ended.returncode:
            raise MemberError(f"{program.name} ended with exit code {ended.returncode}")
        if not (folder / "submission.csv").is_file():
            raise MemberError(f"{program.name} wrote no submission.csv")
        return (folder / "submission.csv").read_bytes()


if __name__ == "__main__":
    with reporting(partial(print, file=sys.stderr)):
        main()
