"""Sample and run the model's programs during SFT: a low loss does not say that they work."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from openmle_evo.llm.local import weights
from openmle_evo.llm.local.client import TEMPERATURE
from openmle_evo.llm.local.engine import Engine, Request
from openmle_gym.errors import InfrastructureError, InputError
from openmle_gym.system.logs import logger, reporting
from openmle_rl.rollouts.manager import Rollout, RolloutManager
from openmle_rl.rollouts.workers import RolloutWorkers
from openmle_rl.settings import RewardSettings, SftSettings
from openmle_rl.tasks import of_run
from openmle_rl.trainers.session import TrainingSession

import transformers  # isort: skip  (session.py explains a missing library)


class Probe(transformers.TrainerCallback):  # type: ignore[misc]
    """Halfway and at the end, samples moves on the tasks of `runs`, and logs each operator's figures."""

    def __init__(
        self, session: TrainingSession, trainer: Any, settings: SftSettings, runs: Sequence[Path], limit: int
    ) -> None:
        self._student, self._trainer, self._settings, self._runs = session, trainer, settings, runs
        self._limit = min(limit, session.context_size // 2)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step not in (state.max_steps // 2, state.max_steps):
            return
        due = control.should_log
        try:
            self._trainer.log(self._figures())
        except (InputError, InfrastructureError) as error:
            logger.info(f"No programs were sampled, since they cannot be run: {error}")
        control.should_log = due  # Logging cancels the step's own entry.

    def _figures(self) -> dict[str, float]:
        session, tasks = self._student, [of_run(run) for run in self._runs]
        with (
            tempfile.TemporaryDirectory() as folder,
            reporting(None),
            RolloutWorkers(tasks, Path(folder), self._settings) as workers,
            closing(
                RolloutManager(
                    workers, RewardSettings(), session.profile.templates, session.leaves_room(self._limit)
                )
            ) as manager,
        ):
            prompts = manager.pose(self._settings.seed, self._settings.probe, group=1)
            requests = [
                Request(session.tokens(prompt), self._limit, TEMPERATURE, top_p=1, seed=seed)
                for seed, prompt in enumerate(prompts)
            ]
            engine = Engine(self._trainer.model.eval(), session.tokenizer, session.context_size)
            try:
                for request in requests:
                    engine.submit(request)
                cut = [request.finish.result() == "length" for request in requests]
            finally:
                for request in requests:  # After an interrupt, the engine's thread would write them all.
                    request.abandoned = True
            self._trainer.model.train()
            texts = session.tokenizer.batch_decode([one.tokens for one in requests], skip_special_tokens=True)
            texts = [weights.whole_reply(session.tokenizer, text) for text in texts]
            return manager.judge(list(map(Rollout, texts, (len(one.tokens) for one in requests), cut)))[1]
