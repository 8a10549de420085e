"""The Gym as a Gymnasium environment. Importing this module registers it as `OpenMLE-v0`."""

import os
import string
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import gymnasium
from gymnasium.spaces import Dict, Space
from gymnasium.vector import AsyncVectorEnv

from openmle_gym.errors import InputError, SandboxError
from openmle_gym.evaluation import staging
from openmle_gym.evaluation.cross_validation import CrossValidation, CVResult, judge
from openmle_gym.evaluation.evaluator import Evaluator
from openmle_gym.loading.load import load
from openmle_gym.sandbox import weights
from openmle_gym.sandbox.base import Limits, SandboxSettings
from openmle_gym.sandbox.choose import open_sandbox, prepare
from openmle_gym.sandbox.cores import claim
from openmle_gym.source import Source
from openmle_gym.splits import plan

ID = "OpenMLE-v0"
Observation = dict[str, str]


class AnyText(Space[str]):
    """Every string. Gymnasium's own `Text` has to list its characters."""

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return "".join(self.np_random.choice(list(string.ascii_letters), size=32))

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AnyText)

    def __repr__(self) -> str:
        return "AnyText()"


class ProgramEnv(gymnasium.Env[Observation, str]):
    """An action is a program, and the reward is its skill. Episodes end only at Gymnasium's step limit.

    The split is fixed by `split_seed` and not by `reset`: an agent reads its programs' output, so a new split
    would score it on labels that it has seen. `source` takes the fields of `Source`, such as `target`.
    """

    def __init__(
        self,
        task: str | os.PathLike[str] = "breast-cancer",
        *,
        sandbox: SandboxSettings | str = "auto",
        timeout: float = 60,
        memory: int = 4 << 30,
        cores: int = 1,
        gpus: Sequence[str] = (),
        folds: int = 1,
        split_seed: int = 0,
        render_mode: None = None,
        **source: Any,
    ) -> None:
        if min(timeout, memory, cores) <= 0:
            raise InputError("timeout, memory and cores must be above zero")
        self.action_space = AnyText()
        self.observation_space = Dict(task=AnyText(), feedback=AnyText())  # type: ignore[assignment]
        self.dataset = load(Source(task=os.fspath(task), **source))
        self._trial = CrossValidation(self.dataset, plan(self.dataset, folds, split_seed))
        self._limits = Limits(seconds=timeout, memory=memory)
        self._cores, self._gpus = cores, gpus
        given = SandboxSettings.model_validate({"backend": sandbox} if isinstance(sandbox, str) else sandbox)
        needs = {
            "gpus_per_run": len(gpus),
            "weights": given.weights or weights.for_task(self.dataset.task),
            "hidden": (*given.hidden, *self.dataset.hidden),
        }
        self._settings = prepare(given.model_copy(update=needs), trusted=False)
        self._resources = ExitStack()
        self._evaluator: Evaluator | None = None
        self._statement = ""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._statement = self._statement or self._state_task()
        return {"task": self._statement, "feedback": ""}, {}

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """A sandbox that dies is replaced once; after that `SandboxError` is raised, and no reward given."""
        if not isinstance(action, str):
            raise InputError(f"an action is a program's text, not {type(action).__name__}")
        try:
            verdict = self._judge(action)
        except SandboxError:
            verdict = self._judge(action)
        info: dict[str, Any] = {"status": verdict.status}
        feedback = f"Status: {verdict.status}\n"
        if verdict.score is not None:
            info["score"] = verdict.score
            feedback += f"{self.dataset.task.metric}: {verdict.score:.6g}\n"
        reward = self.dataset.skill(self._trial.held_out, verdict.score)
        return {"task": self._statement, "feedback": feedback + verdict.log}, reward, False, False, info

    def close(self) -> None:
        self._evaluator = None
        self._resources.close()

    def _open(self) -> Evaluator:
        """Not done on construction, since a vector environment makes a spare copy just to read its spaces."""
        if self._evaluator is None:
            claims = claim(self._cores)
            for file in claims.values():
                self._resources.enter_context(file)
            sandbox = open_sandbox(self._settings, sorted(claims), self._gpus)
            self._evaluator = Evaluator(self._resources.enter_context(closing(sandbox)))
        return self._evaluator

    def _judge(self, program: str) -> CVResult:
        try:
            return judge(self._open(), self.dataset, self._trial.plan, program, self._limits)
        except BaseException:
            self.close()
            raise

    def _state_task(self) -> str:
        task, machine = self.dataset.task, self._open().sandbox.environment
        libraries = ", ".join(f"{name} {version}" for name, version in machine.libraries.items())
        better = "higher" if task.higher_is_better else "lower"
        positive = "" if task.positive is None else f" The positive class is {task.positive!r}."
        sides = "".join(f"\nSide table {table.summary}" for table in task.side_tables)
        return (
            f"{task.description}\n\n"
            "Write one Python script that learns from input/train.csv, predicts each row of input/test.csv, "
            "and writes submission.csv with the columns of input/sample_submission.csv. "
            f"Each prediction is a {task.form}. The metric is {task.metric}, and {better} is better."
            f"{positive}\n\n{staging.preview(self.dataset, self._trial.splits[0])}{sides}\n\n"
            f"Limits: {self._limits.seconds:g} s, {self._limits.memory >> 20} MB, {machine.cores} CPU cores, "
            f"{machine.gpus} GPUs, no network.\nPython {machine.python} with {libraries}.\n"
            f"Pretrained models: {', '.join(machine.weights) or 'none'}."
        )


def make_vector(num_envs: int, **options: Any) -> AsyncVectorEnv:
    """One process for each copy. Text of any length cannot go through shared memory."""
    return AsyncVectorEnv(
        [partial(gymnasium.make, f"{__name__}:{ID}", **options)] * num_envs, shared_memory=False
    )


gymnasium.register(
    ID,
    entry_point=f"{__name__}:ProgramEnv",
    vector_entry_point=f"{__name__}:make_vector",
    max_episode_steps=20,
    nondeterministic=True,  # A program may draw random numbers.
)
