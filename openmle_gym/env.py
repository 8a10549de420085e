"""The Gym as a Gymnasium environment. Importing this module registers it as `OpenMLE-v0`."""

import string
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import gymnasium
from gymnasium.spaces import Dict, Space
from gymnasium.vector import AsyncVectorEnv
from pydantic import ByteSize, Field, NonNegativeInt, PositiveInt

from openmle_gym.briefing.description import abridged
from openmle_gym.briefing.preview import preview
from openmle_gym.errors import InputError, SandboxError
from openmle_gym.evaluation.cross_validation import CrossValidation, CVResult, cross_validate
from openmle_gym.evaluation.evaluator import Evaluator
from openmle_gym.loading.load import load
from openmle_gym.record import Record
from openmle_gym.sandbox import cuda, weights
from openmle_gym.sandbox.base import Limits, SandboxSettings
from openmle_gym.sandbox.choose import open_sandbox, prepare
from openmle_gym.sandbox.cores import claim
from openmle_gym.source import Names
from openmle_gym.splits import plan
from openmle_gym.system.config import validated
from openmle_gym.system.durations import Duration
from openmle_gym.system.keywords import keywords
from openmle_gym.tables.frames import Table
from openmle_gym.tables.task_keywords import TaskKeywords, source_of

ID = "OpenMLE-v0"
Observation = dict[str, str]


class AnyText(Space[str]):
    """The space of all strings. Gymnasium's own `Text` has to list its characters."""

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


class _Execution(Record):
    """The environment's numeric arguments, parsed and checked as the commands' flags are."""

    timeout: Duration
    memory: ByteSize = Field(gt=0)
    cores: PositiveInt
    gpus: Names
    folds: PositiveInt
    split_seed: NonNegativeInt


class ProgramEnv(gymnasium.Env[Observation, str]):
    """An environment in which an action is a program, and the reward is the program's skill on a task.

    Episodes end only at Gymnasium's step limit. The split is fixed by `split_seed` and not by `reset`: an
    agent reads its programs' output, so a new split would score it on labels that it has seen.
    """

    @keywords
    def __init__(
        self,
        task: Table = "breast-cancer",
        *,
        metric: str | None = None,
        sandbox: SandboxSettings | str = "auto",
        timeout: str | float = 60,
        memory: str | int = 4 << 30,
        cores: int = 1,
        gpus: str | Sequence[str] = (),
        folds: int = 1,
        split_seed: int = 0,
        render_mode: None = None,
        **options: Unpack[TaskKeywords],
    ) -> None:
        """Load the task. The sandbox starts at the first `reset`.

        Args:
            task: A data frame, a table, a folder or a built-in name.
            metric: A name such as "auc" or "rmse", or "FILE.py:FUNCTION".
            sandbox: "auto", "docker", "local", "landlock" or "none"; or settings that name an image, Python
                or weights.
            timeout: The time limit of one execution: seconds, or text such as "5m".
            memory: The memory limit of one execution: bytes, or text such as "8GB".
            cores: Cores for one execution.
            gpus: The ids of the GPUs that programs may use, such as "0".
            folds: Folds to score on; 1 is one held-out split.
            split_seed: Chooses the split.
            render_mode: Must be None, as there is nothing to draw.

        Example:
            >>> env = gymnasium.make("openmle_gym.env:OpenMLE-v0", task=frame, target="y", timeout="5m")
        """
        if render_mode is not None:
            raise InputError("This environment has nothing to render. Leave out render_mode.")
        limits = {"timeout": timeout, "memory": memory, "cores": cores, "gpus": gpus}
        execution = validated(_Execution, limits | {"folds": folds, "split_seed": split_seed})
        chosen = validated(
            SandboxSettings, {"backend": sandbox} if isinstance(sandbox, str) else dict(sandbox)
        )
        self.action_space = AnyText()
        self.observation_space = Dict(task=AnyText(), feedback=AnyText())  # type: ignore[assignment]
        with tempfile.TemporaryDirectory() as scratch:
            self.dataset = load(source_of(task, {**options, "metric": metric}, partial(_save, scratch)))
        splits = plan(self.dataset, execution.folds, execution.split_seed)
        self._validation = CrossValidation(self.dataset, splits)
        self._limits = Limits(seconds=execution.timeout, memory=int(execution.memory))
        self._cores, self._gpus = execution.cores, execution.gpus
        needs = {
            "gpus_per_run": len(self._gpus),
            "weights": chosen.weights or weights.for_task(self.dataset.task),
            "hidden": (*chosen.hidden, *self.dataset.hidden),
        }
        self._settings = prepare(chosen.model_copy(update=needs), trusted=False)
        self._resources = ExitStack()
        self._evaluator: Evaluator | None = None
        self._statement = ""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Begin an episode, and return the task's statement. `seed` does not change the split."""
        if options:
            raise InputError("reset takes no options. Give them to gymnasium.make.")
        super().reset(seed=seed)
        self._statement = self._statement or self._state_task()
        return {"task": self._statement, "feedback": ""}, {}

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Run and score one program.

        A sandbox that dies is replaced once. After that `SandboxError` is raised, and no reward is given.
        """
        if not isinstance(action, str):
            raise InputError(f"an action is a program's text, not {type(action).__name__}")
        try:
            result = self._judge(action)
        except SandboxError:
            result = self._judge(action)
        info: dict[str, Any] = {"status": result.status}
        feedback = f"Status: {result.status}\n"
        if result.score is not None:
            info["score"] = result.score
            feedback += f"{self.dataset.task.metric}: {result.score:.6g}\n"
        reward = self.dataset.skill(self._validation.held_out, result.score)
        return {"task": self._statement, "feedback": feedback + result.log}, reward, False, False, info

    def close(self) -> None:
        self._evaluator = None
        self._resources.close()

    def _open(self) -> Evaluator:
        """Start the sandbox on first use: a vector environment makes a spare copy to read its spaces."""
        if self._evaluator is None:
            with ExitStack() as stack:
                cores = claim(stack, self._cores)
                sandbox = stack.enter_context(closing(open_sandbox(self._settings, cores, self._gpus)))
                cuda.prove(sandbox)
                self._evaluator = Evaluator(sandbox)
                self._resources.enter_context(stack.pop_all())
        return self._evaluator

    def _judge(self, program: str) -> CVResult:
        try:
            return cross_validate(self._open(), self.dataset, self._validation.plan, program, self._limits)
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
            f"{abridged(task.description)}\n\n"
            "Write one Python script that learns from input/train.csv, predicts each row of input/test.csv, "
            "and writes submission.csv with the columns of input/sample_submission.csv. Or write a module "
            "with fit(rows, features, seconds), which gets train.csv as a data frame and returns a model to "
            "pickle, and predict(model, rows, features), which returns an entry for each row. Each "
            "prepare_NAME(rows) that it defines is computed once for each row, and passed as features[NAME]. "
            f"Each prediction is {task.prediction}. The metric is {task.metric}, and {better} is better."
            f"{positive}\n\n{preview(self.dataset, self._validation.splits[0])}{sides}\n\n"
            f"Limits: {self._limits.seconds:g} s, {self._limits.memory >> 20} MB, {machine.cores} CPU cores, "
            f"{machine.gpus} GPUs, no network.\nPython {machine.python} with {libraries}.\n"
            f"Pretrained models: {', '.join(machine.weights) or 'none'}."
        )


def _save(scratch: str, name: str, content: bytes) -> str:
    path = Path(tempfile.mkdtemp(dir=scratch), name)
    path.write_bytes(content)
    return str(path)


def make_vector(num_envs: int, **options: Any) -> AsyncVectorEnv:
    """Run each copy in its own process, without shared memory, which cannot hold text of any length."""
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
