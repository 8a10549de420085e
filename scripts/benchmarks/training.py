"""Train a 135M model on search traces, and measure it on tables that it has not seen.

    python -m scripts.benchmarks.training FOLDER [STAGE...]

Every stage keeps its work in FOLDER, so the same command carries on after a kill.
"""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import tomli_w

from openmle.cli.commands.train import comparison
from openmle_evo.experiments.statistics import Effect, paired
from openmle_evo.journal import Journal
from openmle_evo.output_folder import kind_of
from openmle_evo.storage.batch import runs_in
from openmle_evo.storage.reopening import stored_plan
from openmle_gym.loading.load import load
from openmle_rl.evaluation.compare import MoveResult, summarise
from scripts.benchmarks.tables import CHECKING, Table

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = ("base", "sft", "grpo")
ALONE = ("--folds", 3, "--no-tuning", "--no-priors")
ROWS = 600
OUTPUT_LIMIT = 300
TRAINING = (
    Table("AER", "CASchools", "math", "rmse", ("district", "school", "read")),
    Table("AER", "CollegeDistance", "score", "mae"),
    Table("AER", "CreditCard", "card", "auc", ("share", "expenditure")),
    Table("AER", "HMDA", "deny", "auc"),
    Table("AER", "HousePrices", "price", "rmse"),
    Table("AER", "PSID1976", "participation", "logloss", ("hours", "wage", "repwage")),
    Table("AER", "SwissLabor", "foreign", "accuracy"),
    Table("AER", "TeachingRatings", "eval", "rmse"),
    Table("AER", "DoctorVisits", "visits", "rmse"),
    Table("AER", "BankWages", "job", "logloss"),
    Table("ISLR", "Carseats", "Sales", "rmse"),
    Table("ISLR", "Credit", "Balance", "mae", ("ID",)),
    Table("ISLR", "Hitters", "Salary", "rmse"),
    Table("ISLR", "OJ", "Purchase", "auc"),
    Table("MASS", "Pima.te", "type", "auc"),
    Table("MASS", "crabs", "sp", "logloss", ("index",)),
    Table("MASS", "biopsy", "class", "accuracy", ("ID",)),
    Table("carData", "BEPS", "vote", "logloss"),
    Table("carData", "Chile", "vote", "accuracy"),
    Table("carData", "Cowles", "volunteer", "auc"),
    Table("carData", "Salaries", "rank", "logloss"),
    Table("carData", "Womenlf", "partic", "logloss"),
    Table("DAAG", "ais", "pcBfat", "rmse", ("ssf",)),
    Table("DAAG", "frogs", "pres.abs", "auc"),
    Table("Ecdat", "Computers", "price", "rmse"),
    Table("Ecdat", "Fishing", "mode", "logloss", ("price", "catch")),
    Table("Ecdat", "HI", "whi", "auc"),
    Table("Ecdat", "Mode", "choice", "logloss"),
    Table("Ecdat", "Star", "tmathssk", "rmse"),
    Table("mosaicData", "Whickham", "outcome", "auc"),
    Table("openintro", "bdims", "wai_gi", "rmse"),
    Table("openintro", "email", "spam", "auc", ("time",)),
    Table("openintro", "hsb2", "prog", "logloss", ("id",)),
    Table("datasets", "quakes", "stations", "rmse"),
    Table("datasets", "iris", "Species", "logloss"),
    Table("Ecdat", "Yogurt", "choice", "logloss", ("id",)),
    Table("Ecdat", "Cracker", "choice", "logloss", ("id",)),
    Table("Ecdat", "Catsup", "choice", "logloss", ("id",)),
    Table("carData", "WVS", "poverty", "logloss"),
    Table("dslabs", "olive", "area", "logloss", ("region",)),
)
DEVELOPMENT = (
    Table("ISLR", "College", "Private", "auc"),
    Table("AER", "SmokeBan", "smoker", "auc"),
    Table("Ecdat", "Benefits", "ui", "auc"),
    Table("AER", "GSOEP9402", "school", "logloss"),
    Table("AER", "NMES1988", "health", "logloss"),
    Table("ISLR", "Wage", "wage", "rmse", ("logwage",)),
    Table("ISLR", "Auto", "mpg", "rmse", ("name",)),
    Table("mosaicData", "SaratogaHouses", "price", "rmse"),
)
"""The programs' form and the training settings were chosen on these, which no stage below uses."""
HELD_OUT = CHECKING[:6]
EXECUTION = ("--timeout", "30m", "--workers", "1", "--cpus-per-run", "1")
"""Budgets are in nodes and the time limit is out of reach, so a busy machine changes no result."""
ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
"""Otherwise glibc hands each large tensor back to the kernel, and page faults take a fifth of the time."""


def tasks(folder: Path, tables: tuple[Table, ...]) -> list[Path]:
    """A task folder for each table, with a sample of its rows."""
    for table in tables:
        task = folder / "tasks" / table.name
        if not (task / "task.toml").exists():
            task.mkdir(parents=True, exist_ok=True)
            table.read().sample(frac=1, random_state=0)[:ROWS].to_csv(task / "train.csv", index=False)
            (task / "task.toml").write_text(tomli_w.dumps({"target": table.target, "metric": table.metric}))
    return [folder / "tasks" / table.name for table in tables]


def openmle(*arguments: object) -> str:
    command = [sys.executable, "-m", "openmle", *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=os.environ | ENVIRONMENT)
    if done.returncode and not done.stdout:  # A search in which nothing worked exits with 1, and is a result.
        sys.exit(done.returncode)
    return done.stdout


def search(out: Path, *arguments: object) -> None:
    openmle(*(("resume", out) if kind_of(out) else ("search", *arguments, "--out", out, *EXECUTION)))


def teach(folder: Path) -> None:
    options = ("--model", "primer", "--evals", 18, "--folds", 1, "--no-tuning", "--no-priors")
    search(folder / "teacher", *tasks(folder, TRAINING), *options)


def traces(folder: Path) -> None:
    if not (folder / "traces.jsonl").exists():
        options = ("--prompts", "compact", "--folds", 1, "--validation", 0, *EXECUTION)
        print(openmle("traces", folder / "teacher", "--out", folder / "traces.jsonl", *options))


def sft(folder: Path) -> None:
    options = ("--steps", 240, "--batch", 1, "--learning-rate", 1.2e-3, "--save-every", 30, "--probe", 0)
    openmle("train", "sft", folder / "traces.jsonl", "--model", BASE, "--out", folder / "sft", *options)


def grpo(folder: Path) -> None:
    options = ("--steps", 48, "--group", 8, "--learning-rate", 3e-5, "--save-every", 3, *EXECUTION)
    openmle(
        "train", "grpo", folder / "teacher", "--model", folder / "sft", "--out", folder / "grpo", *options
    )


def config(folder: Path, name: str) -> tuple[str, Path]:
    """Every model gets the same prompts, temperature and room."""
    weights = BASE if name == "base" else folder / name
    model = {
        "name": f"local:{weights}",
        "prompts": "compact",
        "temperature": 0.7,
        "output_limit": OUTPUT_LIMIT,
    }
    (folder / f"{name}.toml").write_text(tomli_w.dumps({"models": [model]}))
    return "--config", folder / f"{name}.toml"


def parents(folder: Path) -> None:
    """The teacher's programs for the held-out tasks, so that every model builds on the same ones."""
    search(folder / "parents", *tasks(folder, HELD_OUT), "--model", "primer", "--evals", 4, *ALONE)


def evaluate(folder: Path, name: str) -> None:
    if not (folder / f"{name}.json").exists():
        options = ("--drafts", 24, "--moves", 2, "--json", *config(folder, name), *EXECUTION)
        (folder / f"{name}.json").write_text(openmle("train", "eval", folder / "parents", *options))


def propose(folder: Path, name: str) -> None:
    options = ("--evals", 4, "--in-flight", 4, "--parallel", 6, *ALONE, *config(folder, name))
    search(folder / f"search-{name}", *tasks(folder, HELD_OUT), *options)


def report(folder: Path) -> None:
    sheets = {name: json.loads((folder / f"{name}.json").read_text())["marks"] for name in MODELS}
    marks = [
        MoveResult.model_validate(mark | {"model": name}) for name, sheet in sheets.items() for mark in sheet
    ]
    summary = summarise(marks)
    print(comparison(summary))
    for row in summary["overall"]:
        print(f"All moves, {row['model']} less {row['against']}:", Effect.model_validate(row["skill"]))
    skills: dict[str, dict[str, list[float]]] = {"search-base": {}, "search-grpo": {}, "parents": {}}
    for name, found in skills.items():
        for run in runs_in([folder / name]):
            with Journal.read(run) as journal:
                sealed, result = stored_plan(journal).sealed, journal.result
                found[journal.task.name] = [load(journal.source).skill(sealed, result and result.estimate)]
        print(
            f"{name}, skill on the sealed rows:", {task: round(skill, 3) for task, (skill,) in found.items()}
        )
    print("Searches, grpo less base:", paired(skills["search-grpo"], skills["search-base"]))
    steps = pd.DataFrame(json.loads((folder / "grpo/trainer_state.json").read_text())["log_history"])
    print("Mean seconds of a GRPO step:", steps.filter(regex="seconds|step_time").mean().round(2).to_dict())


STAGES = {
    **{stage.__name__: stage for stage in (teach, traces, sft, grpo, parents)},
    **{f"evaluate-{name}": partial(evaluate, name=name) for name in MODELS},
    **{f"search-{name}": partial(propose, name=name) for name in ("base", "grpo")},
    "report": report,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or STAGES:
        STAGES[name](Path(sys.argv[1]).absolute())
