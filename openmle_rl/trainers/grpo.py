"""Train with GRPO on the four operators, rewarded by what the model's programs score."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

from openmle_gym.errors import InputError
from openmle_rl.rollouts.manager import RolloutManager
from openmle_rl.rollouts.workers import RolloutWorkers
from openmle_rl.settings import GrpoSettings
from openmle_rl.tasks import TrainingTask
from openmle_rl.trainers import checkpoints
from openmle_rl.trainers.session import MAIN, TrainingSession

import datasets  # isort: skip  (session.py explains a missing library)
import trl  # isort: skip
from openmle_rl.trainers.grpo_trainer import Trainer  # isort: skip

STEPS = 100
OUTPUT_LIMIT = 8192


def train(session: TrainingSession, settings: GrpoSettings, tasks: Sequence[TrainingTask]) -> None:
    config, sketches = configure(session, settings), [task.sketch for task in tasks]
    if not session.begin([sketch.key for sketch in sketches], open_ended=True):
        return

    fits = session.leaves_room(config.max_completion_length)
    with ExitStack() as stack:
        manager = None
        if MAIN:
            workers = stack.enter_context(RolloutWorkers(tasks, session.out / checkpoints.POOL, settings))
            manager = stack.enter_context(
                closing(RolloutManager(workers, settings, session.profile.templates, fits))
            )
        trainer = build(session, settings, config, manager)
        session.train(trainer)
    session.save(trainer, "GRPO", sketches, config.max_completion_length)


def configure(session: TrainingSession, settings: GrpoSettings) -> Any:
    """Make TRL's config for these settings."""
    samples, processes = settings.moves * settings.group, int(os.environ.get("WORLD_SIZE", 1))
    at_once = processes * int(str(settings.trl.get("per_device_train_batch_size", 1)))
    if samples % at_once:
        raise InputError(
            f"A step's {samples} samples cannot be taken {at_once} at a time; change --group or --moves."
        )
    return session.config(
        trl.GRPOConfig,
        max_steps=settings.steps or STEPS,
        learning_rate=settings.learning_rate or (5e-5 if settings.lora else 1e-6),
        num_generations=settings.group,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=samples // at_once,
        max_completion_length=min(session.profile.output_limit or OUTPUT_LIMIT, session.context_size // 2),
        importance_sampling_level="sequence" if settings.sequence_ratio else "token",
        loss_type="grpo",
        # TRL's default multiplies the ratios of all a reply's tokens, which can zero a long reply.
        vllm_importance_sampling_mode="token_truncate",
        lr_scheduler_type="constant",
        disable_dropout=True,
    )


def build(
    session: TrainingSession, settings: GrpoSettings, config: Any, manager: RolloutManager | None
) -> Any:
    """Make the trainer, on a placeholder dataset that only counts the steps."""
    count = config.max_steps * config.generation_batch_size // config.num_generations
    steps = datasets.Dataset.from_dict({"prompt": [""] * count})
    return session.trainer(Trainer, config, manager=manager, tilted=settings.entropic, train_dataset=steps)
