"""Recipes for text: stacked n-gram models, with or without embeddings, and a fine-tuned encoder."""

import re

from openmle_evo.proposers.recipes import backbones
from openmle_evo.proposers.recipes.blocks import BlockOptions, when
from openmle_evo.proposers.recipes.costs import MEMORY_SHARE
from openmle_evo.proposers.recipes.families import Choices, rough
from openmle_evo.proposers.recipes.modalities import SIZES, Source
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.records.node import Decisions

NGRAMS, ENCODER = "ngrams", "encoder"
MOST_OUTPUTS = 500
MOST_LANGUAGE_MODELS = 20
FEW_ROWS = 500
"""With fewer, an encoder does better frozen than fine-tuned."""
MANY_ROWS = 100_000
"""With more, words alone are tried first: letters cost ten times as much."""
TOO_MANY_FOR_LETTERS = 1_000_000
USUAL_TOKENS = 32
"""A task does not say how long its texts are."""
MEGAFLOPS = {r"MiniLM-L6": 21, r"MiniLM|small": 42, r"distil": 85, r"large": 600, r"Modern": 220, r"": 170}
"""By the first pattern in an encoder's name, roughly what a token costs."""


def families(profile: DataProfile) -> list[str]:
    """These read little but the text, so they are for tasks that have little else."""
    task = profile.task
    if task.kind == "string" or task.array or not 2 * len(profile.texts) >= len(profile.columns) > 0:
        return []
    ngrams = profile.has("scikit-learn") and _outputs(profile) <= MOST_OUTPUTS
    return [NGRAMS] * ngrams + [ENCODER] * bool(_encoders(profile))


def options(profile: DataProfile, family: str) -> dict[str, BlockOptions]:
    own: dict[str, BlockOptions]
    if family == ENCODER:
        own = {
            "encoder": _encoders(profile)[::-1],
            "max_length": (256, 64, 128, 512) if profile.environment.gpus else (128, 64, 256),
            "learning_rate": (5e-5, 1e-5, 2e-5, 3e-5, 1e-4),
            "epochs": (3, 2, 4, 6),
        }
    else:
        classes = profile.task.kind in ("binary", "multiclass") and profile.classes <= MOST_LANGUAGE_MODELS
        own = {
            "word_order": (3, 1, 2),
            "letter_order": (6, 0, 3, 4, 5, 7) if profile.task.rows < TOO_MANY_FOR_LETTERS else (0,),
            "lowercase": (True, False),
            "discount": when(classes, 0.75, False, 0.5, 0.9, 0.97),
            "smoothing": (0.1, 0.01, 0.03, 0.3),
            "penalty": (3.0, 0.3, 1.0, 10.0),
            "bayes_scaling": (True, False),
            "meanings": when(_frozen(profile), False, *_frozen(profile)),
        }
    own["target"] = when(profile.regression and profile.task.metric != "rmsle", "plain", "log", "sqrt")
    return {name: values for name, values in own.items() if values} | SIZES


def drafts(profile: DataProfile) -> list[Decisions]:
    """An encoder is drafted only if a fit has time for an epoch."""
    words: Decisions = {"family": NGRAMS, "letter_order": 0}
    both: Decisions = {"family": NGRAMS}
    first, second = (words, both) if profile.task.rows > MANY_ROWS else (both, words)
    frozen = [first | {"meanings": name} for name in _frozen(profile)]
    tuned: list[Decisions] = [
        {"family": ENCODER, "encoder": name, "learning_rate": 3e-5 if _flops(name) > 1e8 else 5e-5}
        for name in _encoders(profile)
        if profile.task.rows >= FEW_ROWS
        and 3 * _seconds(profile, name) * min(profile.task.rows, MANY_ROWS) < profile.limits.aim
    ]
    varied = first | {"lowercase": False, "discount": 0.9, "bayes_scaling": False, "smoothing": 0.03}
    return [first, *tuned[:1], *frozen[:1], second, *tuned[1:3], varied, *frozen[1:2]]


def source(profile: DataProfile, recipe: Decisions) -> Source:
    return _fine_tuned(profile, recipe) if recipe["family"] == ENCODER else _stacked(profile, recipe)


def _stacked(profile: DataProfile, recipe: Choices) -> Source:
    language_models, outputs = bool(recipe.get("discount")), _outputs(profile)
    wanted = {"words": recipe["word_order"], "letters": recipe["letter_order"]}
    orders = {name: order for name, order in wanted.items() if order}
    tfidf = {name: min(order, 2 if name == "words" else 4) for name, order in orders.items()}
    models = "Kneser-Ney language models, " * language_models + "naive Bayes and ridge regression"
    embeddings = f", with ridge regression on {recipe['meanings']}" if recipe.get("meanings") else ""
    effort, ngram_bytes = recipe["effort"], 60 + outputs * (20 if language_models else 8)
    return Source(
        f"{models[0].upper()}{models[1:]} on n-grams of {' and '.join(orders)}{embeddings}, stacked.",
        [
            "devices",
            "features/ngrams",
            "features/prepared",
            "stages/targets",
            "models/scorers",
            "stages/stacking",
        ],
        {
            "RECIPE": recipe,
            "TEXTS": profile.texts,
            "CATEGORIES": profile.categories,
            "NUMBERS": profile.numbers,
            "TEXT_MODEL": recipe.get("meanings"),
            "ORDERS": orders if language_models else tfidf,
            "TFIDF_ORDERS": tfidf,
            "LANGUAGE_MODELS": language_models,
            "DISCOUNT": recipe.get("discount"),
            "SMOOTHING": recipe["smoothing"],
            "PENALTY": recipe["penalty"],
            "FOLDS": 8 if effort <= 1 else 12,
            "PASS_SECONDS": rough((2e-8 + 1.2e-8 * outputs) / min(effort, 2)),
            "MAX_NGRAMS": int(rough(MEMORY_SHARE * profile.limits.memory * min(2 * effort, 1) / ngram_bytes)),
        },
        [*orders, "measures", *(["meanings"] if embeddings else [])],
    )


def _fine_tuned(profile: DataProfile, recipe: Choices) -> Source:
    effort = recipe["effort"]
    batch = 32 if profile.environment.gpus and profile.task.rows > 10_000 else 16
    return Source(
        f"{recipe['encoder']}, fine-tuned.",
        ["devices", "stages/targets", "models/training", "stages/encoder"],
        {
            "RECIPE": recipe,
            "TEXTS": profile.texts,
            "ENCODER": recipe["encoder"],
            "MAX_LENGTH": recipe["max_length"],
            "LEARNING_RATE": recipe["learning_rate"],
            "EPOCHS": max(1, round(recipe["epochs"] * min(effort, 2))),
            "BATCH_SIZE": batch if effort >= 0.5 else batch // 4,
            "TIME_SHARE": min(effort, 1),
        },
        ["tokens"],
    )


def _outputs(profile: DataProfile) -> int:
    return 2 if profile.task.kind == "binary" else profile.classes * profile.targets


def _flops(name: str) -> float:
    return 1e6 * next(cost for pattern, cost in MEGAFLOPS.items() if re.search(pattern, name))


def _seconds(profile: DataProfile, name: str) -> float:
    """Estimate what an encoder takes to read one row."""
    return len(profile.texts) * USUAL_TOKENS * _flops(name) / backbones.speed(profile)


def _encoders(profile: DataProfile) -> list[str]:
    """List the pretrained models at hand, the largest first."""
    return sorted(profile.weights(image=False), key=_flops, reverse=True)


def _frozen(profile: DataProfile) -> list[str]:
    """List those that there is time to run on every row."""
    rows = profile.task.rows + profile.task.test_rows
    allowed = 0.8 * (profile.limits.prepare_seconds or profile.limits.seconds)
    return [name for name in _encoders(profile) if rows * _seconds(profile, name) < allowed]
