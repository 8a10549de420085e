"""Train with GRPO on the four operators, rewarded by what the model's programs score."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

from openmle_gym.errors import InputError
from openmle_gym.system.logs import logger
from openmle_rl.rollouts.manager import RolloutManager
from openmle_rl.rollouts.workers import RolloutWorkers
from openmle_rl.settings import GrpoSettings
from openmle_rl.tasks import TrainingTask
from openmle_rl.trainers import checkpoints
from openmle_rl.trainers.session import MAIN, TrainingSession

import datasets  # isort: skip  (session.py explains a missing library)
import trl  # isort: skip
from openmle_rl.trainers.grpo_trainer import SKILL, Managers, Trainer  # isort: skip

STEPS = 100
OUTPUT_LIMIT = 8192
DEV = "dev"


def train(
    session: TrainingSession,
    settings: GrpoSettings,
    tasks: Sequence[TrainingTask],
    dev: Sequence[TrainingTask],
) -> None:
    """Train on `tasks`. With `dev` tasks, save the checkpoint that does best on them."""
    config = configure(session, settings)
    sketches, held_out = [task.sketch for task in tasks], [task.sketch for task in dev]
    learnt = session.ancestry.data(session.ancestry.trained_on)
    if any(sketch.shares_data(*learnt) for sketch in held_out):
        raise InputError(f"{settings.model} was trained on the data of a --dev task. Give --dev other tasks.")
    data = [sketch.key for sketch in sketches] + [f"dev {sketch.key}" for sketch in held_out]
    if not session.begin(data, config.max_steps):
        return
    session.ancestry = session.ancestry.noting("chosen_on", held_out)

    pool, fits = session.out / checkpoints.POOL, session.leaves_room(config.max_completion_length)
    with ExitStack() as stack:

        def manage(part: RolloutWorkers) -> RolloutManager:
            manager = RolloutManager(part, settings, session.profile.templates, fits)
            return stack.enter_context(closing(manager))

        def manage_dev() -> RolloutManager:
            """Begin with empty pools, so that every evaluation poses the same moves."""
            shutil.rmtree(pool / DEV, ignore_errors=True)
            return manage(workers.on(dev, DEV))

        managers = None
        if MAIN:
            workers = stack.enter_context(RolloutWorkers([*tasks, *dev], pool, settings))
            managers = Managers(manage(workers.on(tasks)), manage_dev)
        trainer = build(session, settings, config, managers)
        session.train(trainer)
    session.save(trainer, "GRPO", sketches, config.max_completion_length)
    if trainer.state.best_global_step:
        logger.info(_choice(trainer.state))


def configure(session: TrainingSession, settings: GrpoSettings) -> Any:
    """Make TRL's config for these settings."""
    samples, processes = settings.moves * settings.group, int(os.environ.get("WORLD_SIZE", 1))
    at_once = processes * int(str(settings.trl.get("per_device_train_batch_size", 1)))
    if samples % at_once:
        raise InputError(
            f"A step's {samples} samples cannot be taken {at_once} at a time; change --group or --moves."
        )
    evaluation = {
        "eval_strategy": "steps",
        "eval_steps": settings.trl.get("save_steps", settings.save_every),
        "eval_on_start": not checkpoints.latest(session.out),
        "num_generations_eval": 1,
        "metric_for_best_model": SKILL,
        "greater_is_better": True,
    }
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
        **(evaluation if settings.dev else {}),
    )


def build(session: TrainingSession, settings: GrpoSettings, config: Any, managers: Managers | None) -> Any:
    """Make the trainer, on a placeholder dataset that only counts the steps."""
    count = config.max_steps * config.generation_batch_size // config.num_generations
    steps = datasets.Dataset.from_dict({"prompt": [""] * count})
    return session.trainer(
        Trainer,
        config,
        managers=managers,
        tilted=settings.entropic,
        dev_moves=settings.dev_moves,
        train_dataset=steps,
        eval_dataset=steps if settings.dev else None,  # Required, though `Trainer.evaluate` never reads it.
    )


def _choice(state: Any) -> str:
    """Say which checkpoint was saved, and how it compares with the starting model."""
    start = next(entry[SKILL] for entry in state.log_history if SKILL in entry)
    return (
        f"Saved step {state.best_global_step}, the best checkpoint: its skill on the --dev tasks is "
        f"{state.best_metric:.3f}, against {start:.3f} before training."
    )
