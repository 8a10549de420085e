"""Reinforcement learning on the four operators, rewarded by what their programs really score."""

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
from openmle_rl.trainers.grpo_trainer import Trainer
from openmle_rl.trainers.session import MAIN, TrainingSession

import datasets  # isort: skip  (`student` explains a missing library)
import trl  # isort: skip

STEPS = 100
OUTPUT_LIMIT = 8192


def train(student: TrainingSession, settings: GrpoSettings, subjects: Sequence[TrainingTask]) -> None:
    config, tasks = configure(student, settings), [subject.sketch for subject in subjects]
    if not student.begin([task.key for task in tasks], open_ended=True):
        return

    fits = student.leaves_room(config.max_completion_length)
    with ExitStack() as stack:
        coach = None
        if MAIN:
            grounds = stack.enter_context(RolloutWorkers(subjects, student.out / checkpoints.POOL, settings))
            coach = stack.enter_context(
                closing(RolloutManager(grounds, settings, student.profile.templates, fits))
            )
        trainer = build(student, settings, config, coach)
        student.train(trainer)
    student.save(trainer, "GRPO", tasks, config.max_completion_length)


def configure(student: TrainingSession, settings: GrpoSettings) -> Any:
    samples, processes = settings.moves * settings.group, int(os.environ.get("WORLD_SIZE", 1))
    at_once = processes * int(str(settings.trl.get("per_device_train_batch_size", 1)))
    if samples % at_once:
        raise InputError(
            f"A step's {samples} samples cannot be taken {at_once} at a time; change --group or --moves."
        )
    return student.config(
        trl.GRPOConfig,
        max_steps=settings.steps or STEPS,
        learning_rate=settings.learning_rate or (5e-5 if settings.lora else 1e-6),
        num_generations=settings.group,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=samples // at_once,
        max_completion_length=min(student.profile.output_limit or OUTPUT_LIMIT, student.context_size // 2),
        importance_sampling_level="sequence" if settings.sequence_ratio else "token",
        loss_type="grpo",
        lr_scheduler_type="constant",
        disable_dropout=True,
    )


def build(student: TrainingSession, settings: GrpoSettings, config: Any, coach: RolloutManager | None) -> Any:
    count = config.max_steps * config.generation_batch_size // config.num_generations
    steps = datasets.Dataset.from_dict({"prompt": [""] * count})
    return student.trainer(Trainer, config, coach=coach, tilted=settings.entropic, train_dataset=steps)
