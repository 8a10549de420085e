"""Experiments whose true effect is known."""

import numpy as np

from openmle_evo.experiments.statistics import paired

SEEDS = 5


def experiment(rng, tasks, effect=0.0):
    """Tasks differ far more than arms do, and some are noisier than others.

    Each arm also suits each task a little better or worse, by nothing on average. Seeds cannot average that
    away, so a test that took them for independent would cry wolf.
    """
    levels, noise = rng.uniform(0, 0.9, (tasks, 1)), 0.02 * rng.lognormal(0, 0.3, (tasks, 1))
    arms = levels + rng.normal(0, 0.01, (2, tasks, 1)) + noise * rng.normal(size=(2, tasks, SEEDS))
    return [
        {f"task {task}": seeds for task, seeds in enumerate(arm.tolist())}
        for arm in (arms[0] + effect, arms[1])
    ]


def called_different(tasks, experiments, effect=0.0):
    rng = np.random.default_rng(tasks)
    verdicts = [paired(*experiment(rng, tasks, effect)).verdict for _ in range(experiments)]
    return (verdicts.count("better") + verdicts.count("worse")) / experiments
