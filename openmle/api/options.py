"""The keyword options of the Python API, each declared once with its type and meaning.

They mirror the settings and the commands' flags; tests/api/test_options.py fails if the three differ.
The keywords that describe a task are in `openmle_gym.tables.task_keywords`.
"""

import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypedDict

from openmle_evo.population import Population
from openmle_evo.records.context import Proposer
from openmle_evo.strategies.base import Strategy
from openmle_gym.tables.task_keywords import ReadingKeywords, TaskKeywords

Place: TypeAlias = str | os.PathLike[str]
Time: TypeAlias = str | float
"""Seconds, or text such as "90s", "5m" or "1h30m"."""
OwnProposer: TypeAlias = str | Callable[[], Proposer]


class TaskOptions(TaskKeywords, total=False):
    metric: Annotated[
        str | Callable[..., float] | None,
        "A name such as 'auc' or 'rmse', a function of (y_true, y_pred), or 'FILE.py:FUNCTION'.",
    ]


class BudgetOptions(TypedDict, total=False):
    budget: Annotated[Time | None, "Wall-clock time, such as '90s'. With no budget of any kind: '10m'."]
    evals: Annotated[int | None, "A budget of nodes, failed ones too."]
    sandbox_budget: Annotated[Time, "A budget of execution time, summed over the workers."]
    max_tokens: Annotated[int, "A hard cap on prompt and completion tokens, for the whole call."]
    max_dollars: Annotated[float, "A hard cap on money, for the whole call. It needs the model's prices."]


class SandboxOptions(TypedDict, total=False):
    sandbox: Annotated[Literal["auto", "docker", "local", "landlock", "none"], "What confines the programs."]
    image: Annotated[str, "Your own image for the docker sandbox."]
    python: Annotated[Place, "Your own Python environment for the local sandbox."]
    weights: Annotated[str | Sequence[str], "Hugging Face models that programs may load."]
    memory: Annotated[str | int, "The memory limit of one execution: bytes, or text such as '8GB'."]
    cpus_per_run: Annotated[int, "Cores for one execution."]
    gpus_per_run: Annotated[int, "GPUs for one execution, or 0. By default, free ones where they help."]


class MachineOptions(SandboxOptions, total=False):
    timeout: Annotated[Time, "The time limit of one execution, such as '5m'."]


class DiskOptions(TypedDict, total=False):
    disk: Annotated[str | int, "The limit on the files that one execution writes, such as '20GB'."]


class ExecutionOptions(MachineOptions, DiskOptions, total=False):
    fit_seconds: Annotated[
        Time, "How long a program is told that its fit should take, while programs compete."
    ]
    folds: Annotated[int, "Folds to score on; 1 is one held-out split."]
    seed: Annotated[int, "Fixes the split and the random choices. Default: 0."]


class ClusterOptions(TypedDict, total=False):
    workers: Annotated[int, "Executions at once."]
    ray_address: Annotated[str, "HOST:PORT of a Ray cluster to run on."]


class ModelOptions(TypedDict, total=False):
    model: Annotated[str | Sequence[str], "Who writes programs: models' names, or 'recipes' (the default)."]
    base_url: Annotated[str, "The models' OpenAI-compatible server. The key is read from OPENMLE_API_KEY."]
    input_price: Annotated[float, "Dollars for a million prompt tokens."]
    cached_input_price: Annotated[float, "Dollars for a million prompt tokens that the server had cached."]
    output_price: Annotated[float, "Dollars for a million completion tokens."]
    turns: Annotated[int, "The most calls of the python tool in a move; 0 gives single replies. Default: 6."]
    goal: Annotated[str, "Your advice to the model, in plain words."]


class ProposerOptions(ModelOptions, total=False):
    proposers: Annotated[OwnProposer | Sequence[OwnProposer], "Your own: classes, or 'FILE.py:NAME'."]
    start_from: Annotated[Place | Sequence[Place], "Your own scripts, to join the population."]
    private: Annotated[bool, "Send the model no cell of the data."]


class StrategyOptions(TypedDict, total=False):
    strategy: Annotated[
        str | Callable[[Population], Strategy],
        "'evo' (the default), 'sample', 'greedy', 'self-refine', 'critic', 'reflexion', 'autoreason', "
        "or your own: a class, or 'FILE.py:NAME'.",
    ]
    in_flight: Annotated[int, "Moves under way at once. Default: as many as keep the sandboxes busy."]
    seeds: Annotated[int, "Runs for each task, with seeds counting up from `seed`."]
    parallel: Annotated[int, "Of several runs, how many share the workers at once."]
    crossover: Annotated[bool, "Combine pairs of programs. Default: True."]
    tuning: Annotated[bool, "Make hyperparameter moves, which cost no tokens. Default: True."]
    baselines: Annotated[bool, "While workers wait for a model, run the recipes' drafts. Default: True."]
    early_stop: Annotated[bool, "Stop candidates that are clearly behind. Default: True."]
    priors: Annotated[bool, "Use the priors in `priors_file`. Default: True."]
    priors_file: Annotated[Place, "Priors made by `openmle priors`."]
    forecast: Annotated[bool, "Have each Improve state its chance of beating its parent."]
    skip_below: Annotated[float, "Do not run an Improve whose stated chance is under this."]


class AdvancedOptions(TypedDict, total=False):
    """Settings that have no flag. On the command line they go in a config file."""

    recipes: Annotated[bool, "Use the recipes. Default: only if no model or proposer is named."]
    repeat: Annotated[int, "Another value gives other random choices on the same split."]
    ensemble: Annotated[bool, "Blend several programs. Default: True."]
    refit: Annotated[bool, "Refit the members on all labelled rows for the submission. Default: True."]
    history: Annotated[bool, "Keep the predictions of every node that was once the incumbent."]
    drafts: Annotated[int, "Drafts before any other move."]
    fresh_drafts: Annotated[float, "The share of later moves that are drafts."]
    selection_temperature: Annotated[float, "Higher values choose parents more evenly."]
    gain_weight: Annotated[float, "How much a node's gain counts when parents are chosen."]
    novelty_weight: Annotated[float, "How much a node's novelty counts when parents are chosen."]
    crossover_share: Annotated[float, "Crossover's share of the moves on working programs."]
    distance_weight: Annotated[float, "The preference for a second parent that is unlike the first."]
    recall: Annotated[bool, "Put cards and the board in prompts. Default: True."]
    cards: Annotated[int, "How many of its parent's ancestors, and of its children, Improve is shown."]
    board: Annotated[bool, "Put the board in prompts. Default: True."]
    bandit: Annotated[bool, "Give more moves to the proposers that do better. Default: True."]
    tuner_share: Annotated[float, "The hyperparameter move's largest share of the nodes."]
    stop_margin: Annotated[float, "How many standard errors behind a candidate is when it is stopped."]
    templates: Annotated[dict[str, str], "Prompt templates by name, in place of each model's own."]


class SearchOptions(
    TaskOptions,
    BudgetOptions,
    ProposerOptions,
    ExecutionOptions,
    ClusterOptions,
    StrategyOptions,
    AdvancedOptions,
    total=False,
):
    """Of `search`, `dry_run`, `first_prompt`, `ablate` and `tune`."""


class ResumeOptions(BudgetOptions, ModelOptions, SandboxOptions, DiskOptions, ClusterOptions, total=False):
    """Of `resume`."""


class EvaluateOptions(TaskOptions, ExecutionOptions, total=False):
    """Of `evaluate`."""


class PredictOptions(ReadingKeywords, MachineOptions, total=False):
    """Of `Run.predict`."""


class TrainOptions(ExecutionOptions, ClusterOptions, total=False):
    """Of `train`."""

    steps: Annotated[int, "Optimiser steps. Default: two epochs of SFT, or 100 steps of GRPO."]
    prompts: Annotated[str, "'full', 'compact' or a trained model's folder. Default: the model's own."]
    lora: Annotated[int, "The adapter's rank; 0 trains all the weights. Default: 16."]
    learning_rate: Annotated[float, "The peak learning rate."]
    save_every: Annotated[int, "Steps between checkpoints. Default: 10."]
    report_to: Annotated[str | Sequence[str], "'tensorboard' (the default), 'wandb' or 'none'."]
    rows: Annotated[int, "The most rows that a fold trains on. Default: 5000."]
    trl: Annotated[dict[str, Any], "Fields of TRL's own config, which win over these options."]
    batch: Annotated[int, "SFT: examples in a step, on each device. Default: 4."]
    max_length: Annotated[int, "SFT: leave out examples of more tokens than this."]
    probe: Annotated[int, "SFT: moves to sample and run, halfway and at the end. Default: 16."]
    reasoning: Annotated[bool, "SFT: keep a teacher's reasoning."]
    inject: Annotated[bool, "SFT: make Debug examples by injecting bugs, if too few. Default: True."]
    tool_turns: Annotated[bool, "SFT: keep a teacher's tool calls and their results. Default: True."]
    nudges: Annotated[bool, "SFT: keep the hyperparameter move's changes."]
    min_skill: Annotated[float, "SFT: the least skill of a program to learn from. Default: 0.01."]
    validation: Annotated[float, "SFT: the share of tasks held out to measure the loss. Default: 0.1."]
    group: Annotated[int, "GRPO: rollouts of each move. Default: 16."]
    moves: Annotated[int, "GRPO: moves in a step. Default: 1."]
    dev: Annotated[Place | Sequence[Place], "GRPO: held-out tasks or runs, which choose the checkpoint."]
    dev_moves: Annotated[int, "GRPO: moves in each evaluation on them. Default: 64."]
    adaptive_bounds: Annotated[bool, "GRPO: place a score among the task's best so far. Default: True."]
    gain_bonus: Annotated[bool, "GRPO: reward a gain over the parent. Default: True."]
    entropic: Annotated[bool, "GRPO: favour a group's best rollouts. Default: True."]
    sequence_ratio: Annotated[bool, "GRPO: one importance ratio for each reply, not token. Default: True."]
