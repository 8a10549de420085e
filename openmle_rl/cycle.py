"""Alternate search, SFT, GRPO and evaluation, round after round.

Each stage is a command of its own, which frees the GPU as it ends.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from openmle_evo import output_folder
from openmle_evo.experiments.statistics import Effect
from openmle_evo.journal import Journal
from openmle_evo.llm import profile
from openmle_evo.settings.model import LOCAL
from openmle_evo.settings.search import Settings
from openmle_evo.storage.batch import Batch
from openmle_gym.errors import InfrastructureError, InputError
from openmle_gym.source import Source
from openmle_gym.system import atomic
from openmle_gym.system.config import read
from openmle_gym.system.logs import logger
from openmle_rl.settings import CycleSettings, EvalSettings, GrpoSettings, SftSettings
from openmle_rl.tasks import runs_named, sketches
from openmle_rl.trainers import checkpoints

BEST = "best"


class Cycle:
    """Trains a model in rounds, and promotes it only if it does better on the development tasks."""

    def __init__(
        self,
        settings: CycleSettings,
        tasks: Sequence[str],
        dev: Sequence[str],
        out: Path,
    ) -> None:
        self._settings, self._out = settings, out.absolute()
        self._tasks, self._dev = ([Source(task=task).task for task in given] for given in (tasks, dev))

    def run(self) -> str:
        """Run the rounds, resuming any earlier call, and return a summary of them."""
        settings = self._settings
        # A mistake in a late stage's settings must not cost the hours before it.
        read(Settings, settings.search)
        read(SftSettings, settings.sft | {"model": settings.model})
        read(GrpoSettings, settings.grpo | {"model": settings.model})
        read(EvalSettings, settings.eval | {"model": [LOCAL + settings.model]})
        trained, self._chosen_on = sketches(self._tasks), sketches(self._dev)
        start = profile.named(profile.origin(settings.model))
        if any(task.shares_data(*trained, *start.data(start.trained_on)) for task in self._chosen_on):
            raise InputError(
                "A development task has the same data as a training task. Give --dev other tasks."
            )
        tasks, dev = (sorted({task.key for task in given}) for given in (trained, self._chosen_on))
        order = {"model": settings.model, "tasks": tasks, "dev": dev}
        incumbent, lines = settings.model, []
        with checkpoints.claim(self._out, order):
            for number in range(1, settings.rounds + 1):
                challenger, effect = self._round(number, incumbent)
                if promoted := effect.verdict == "better":
                    incumbent = self._promote(challenger)
                lines.append(
                    f"Round {number}: {'' if promoted else 'not '}promoted (development: {effect.verdict})."
                )
                logger.info(lines[-1])
        best = self._out / BEST if incumbent != settings.model else f"still {incumbent}"
        return "\n".join([*lines, f"The best model is {best}."])

    def _round(self, number: int, incumbent: str) -> tuple[Path, Effect]:
        folder, config = self._folder(number), partial(self._config, number)
        runs, sft, grpo, report = (folder / name for name in ("runs", "sft", "grpo", "development.json"))
        folder.mkdir(exist_ok=True)
        if not report.exists():
            if not (sft / checkpoints.ORDER).exists():
                self._search(number, incumbent)
            if not checkpoints.finished(sft):
                self._openmle("train", "sft", runs, "--model", incumbent, "--out", sft, *config("sft"))
            if not checkpoints.finished(grpo):
                self._openmle("train", "grpo", runs, "--model", sft, "--out", grpo, *config("grpo"))
            rivals = ["--model", LOCAL + incumbent, "--model", grpo, "--development", "--json"]
            atomic.write(report, self._openmle("train", "eval", *self._dev, *rivals, *config("eval")))
        return grpo, Effect.model_validate(json.loads(report.read_bytes())["overall"][0]["skill"])

    def _folder(self, number: int) -> Path:
        return self._out / f"round-{number}"

    def _config(self, number: int, stage: str, **changes: Any) -> list[object]:
        path, settings = self._folder(number) / f"{stage}.toml", self._settings
        values = getattr(settings, stage) | changes | {"seed": settings.seed + number - 1}
        atomic.write(path, tomli_w.dumps(values).encode())
        return ["--config", path]

    def _search(self, number: int, incumbent: str) -> None:
        """Run or resume a round's searches. A task may end with no working program, but not in errors."""
        settings, runs, own = self._settings, self._folder(number) / "runs", LOCAL + incumbent
        if output_folder.kind_of(runs):
            words: list[object] = ["resume", runs]
        else:
            described: Any = settings.search.get("models", [])
            # A money cap needs every model's prices. Of two descriptions the later counts.
            models = [{"name": own, "input_price": 0, "output_price": 0}, *described]
            evals = settings.search.get("evals", settings.evals)
            words = ["search", *self._tasks, "--out", runs]
            words += [word for name in (own, *settings.teacher) for word in ("--model", name)]
            words += self._config(number, "search", evals=evals, models=models)
        try:
            self._openmle(*words, *self._caps(number))
        except InfrastructureError:
            if not _only_lacks_programs(runs):
                raise

    def _caps(self, number: int) -> list[object]:
        """Return the flags that give this round an equal share of what earlier rounds left of the caps."""
        tokens, dollars = 0, 0.0
        for run in (
            run for earlier in range(1, number) for run in runs_named(self._folder(earlier) / "runs")
        ):
            with Journal.read(run) as journal:
                prompt, completion, cost = journal.spent()
            tokens, dollars = tokens + prompt + completion, dollars + cost
        search, rounds = read(Settings, self._settings.search), self._settings.rounds - number + 1
        shares: dict[str, float] = {}
        if cap := self._settings.max_tokens or search.max_tokens:
            shares["--max-tokens"] = (cap - tokens) // rounds
        if money := self._settings.max_dollars or search.max_dollars:
            shares["--max-dollars"] = (money - dollars) / rounds
        for flag, share in shares.items():
            if share <= 0:
                raise InputError(f"{flag} leaves nothing for round {number}. Raise it: it is the total.")
        return [word for pair in shares.items() for word in pair]

    def _promote(self, model: Path) -> str:
        own = profile.named(str(model)).noting("chosen_on", self._chosen_on)
        atomic.write(model / profile.FILE, own.model_dump_json(indent=2).encode())
        with atomic.replacing(self._out / BEST) as link:
            link.symlink_to(model.relative_to(self._out))
        return str(model)

    def _openmle(self, *arguments: object) -> bytes:
        words = [str(argument) for argument in arguments]
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "openmle", *words], stdout=subprocess.PIPE
        ) as stage:
            try:
                printed, _ = stage.communicate()
            finally:
                stage.terminate()
                stage.wait()
        if stage.returncode:
            kind = InputError if stage.returncode == 2 else InfrastructureError
            raise kind(f"The cycle stopped at `openmle {' '.join(words[:2])}`, for the reason above.")
        return printed


def _only_lacks_programs(runs: Path) -> bool:
    """Whether a search that exited with 1 ran to its end, and some task had no working program."""
    states = []
    for order in Batch.open(runs).orders if output_folder.kind_of(runs) else ():
        if not output_folder.kind_of(runs / order.folder):
            return False
        with Journal.read(runs / order.folder) as journal:
            if journal.cut_short or journal.state not in ("finished", "failed"):
                return False
            states.append(journal.state)
    return "failed" in states
