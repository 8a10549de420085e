"""Feature blocks: the decisions on features. Their code is in library/features/."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import JsonValue

from openmle_evo.proposers.recipes import backbones, sound_models
from openmle_evo.proposers.recipes.profile import WIDE, DataProfile

FeatureView = Literal["boosted", "trees", "linear", "smooth", "distances"]
"""How a family wants its columns. The last three need them scaled, and `linear` takes a sparse matrix."""
TREES = ("boosted", "trees")
Need = Literal["learnt", "goal", "prepare"]
"""Beyond the rows: what a block learnt in training; that and the target; or its `prepare_NAME` stage."""
BlockOptions = Sequence[JsonValue]
HANDMADE = ("edges", "pixels")
"""The options for images that need no pretrained model."""


@dataclass(frozen=True)
class Block:
    """One step of feature engineering: its options, what it needs and gives, and its cost.

    `options` puts the default first, and is empty where the block does not apply. False leaves it out.
    """

    options: Callable[[DataProfile, FeatureView], BlockOptions]
    summary: str = ""
    """What a program's header calls it."""
    needs: tuple[Need, ...] = ()
    gives: Literal["numbers", "categories"] = "numbers"
    """With `categories`, a program encodes categories even if the task has none."""
    seconds: Callable[[DataProfile, JsonValue], float] = lambda profile, choice: 0.0
    """What each row costs in `fit`."""
    columns: int = 0
    """How many columns it adds, where that is enough to matter for memory."""


def when(condition: object, *options: JsonValue) -> BlockOptions:
    """Give the options if the condition holds, and otherwise none."""
    return options if condition else ()


def _supervised(profile: DataProfile) -> bool:
    """Whether there is one target, and rows enough to cross-fit an encoding of it."""
    return profile.targets == 1 and profile.task.rows >= max(100, 10 * profile.classes)


def _encodings(profile: DataProfile, view: FeatureView) -> BlockOptions:
    """List the category encodings. `both` (ordinal) and `mixed` (one-hot) target-encode the many-valued."""
    if not _supervised(profile):
        return ("native", "ordinal") if view == "boosted" else ("one-hot",)
    if view == "boosted":
        return ("both", "ordinal", "native") if profile.classes <= 4 else ("ordinal", "native", "both")
    return ("mixed", "one-hot", "target") if view != "trees" else ("target", "mixed", "ordinal")


def _dates(profile: DataProfile, view: FeatureView) -> BlockOptions:
    plain = ("numbers", "levels")
    return when(profile.dates, *(plain[::-1] if view in ("linear", "smooth") else plain))


def _scalings(profile: DataProfile, view: FeatureView) -> BlockOptions:
    if view in TREES:
        return ("raw",) if view == "boosted" else ("filled",)
    plain, spread = ("unskewed", "standard", "ranks"), when(profile.steps > 2, "steps", "splines")
    return (*plain, *spread) if profile.unstructured or view == "distances" else (*spread, *plain)


def _words(view: FeatureView) -> BlockOptions:
    return ("sparse",) if view == "linear" else ("scores", "scores and odds", "topics", "scores and topics")


def _word_seconds(profile: DataProfile) -> float:
    return 4e-5 + 2e-6 * profile.classes * profile.targets


def _meanings(profile: DataProfile, view: FeatureView) -> BlockOptions:
    models = when(profile.can_prepare(0.01 * len(profile.texts)), *profile.weights(image=False))
    return when(profile.texts and models, False, *models)


def _images(profile: DataProfile, view: FeatureView) -> BlockOptions:
    return when(profile.images, *backbones.frozen(profile), *HANDMADE)


BLOCKS = {
    "screen": Block(
        lambda p, view: when(len(p.numbers) > WIDE, WIDE // 2, WIDE // 30, WIDE // 8, WIDE),
        "the numbers that move most with the target",
        needs=("goal",),
    ),
    "dates": Block(_dates, "calendar parts", seconds=lambda p, _: 1.5e-6 * len(p.dates)),
    "codes": Block(
        lambda p, view: when(p.many_valued or (p.texts and not p.unstructured), True, False),
        "pieces of codes",
        needs=("learnt",),
        gives="categories",
        seconds=lambda p, _: 2e-6 * len(p.many_valued + p.texts),
    ),
    "totals": Block(lambda p, view: when(len(p.numbers) > 2, False, True), "row totals", needs=("learnt",)),
    "gaps": Block(
        lambda p, view: when(sum(column.missing > 0 for column in p.columns) > 1, False, True),
        "counts of gaps",
    ),
    "pairs": Block(
        lambda p, view: when(len(p.numbers) > 1, False, "differences", "ratios"),
        "pairs of numbers",
        needs=("goal",),
        columns=30,
    ),
    "groups": Block(
        lambda p, view: when(p.numbers and p.categories, False, True),
        "means of numbers by category",
        needs=("goal",),
        seconds=lambda p, _: 1e-6,
        columns=24,
    ),
    "related": Block(
        lambda p, view: when(p.side_tables, True, False),
        "aggregates of side tables",
        needs=("prepare", "goal"),
    ),
    "levels": Block(
        lambda p, view: when(0 < len(p.numbers) <= 100, False, True),
        "repeated numbers as categories",
        needs=("learnt",),
        gives="categories",
    ),
    "crosses": Block(
        lambda p, view: when(len(p.categories) > 1 and p.classes <= 8, False, True),
        "pairs of categories",
        needs=("learnt",),
        gives="categories",
        columns=10,
    ),
    "counts": Block(lambda p, view: when(p.many_valued, True, False), "value counts", needs=("learnt",)),
    "sizes": Block(
        lambda p, view: when(p.files, *((False, True) if p.images or p.sounds else (True,))),
        "file sizes",
        needs=("prepare",),
    ),
    "images": Block(_images, "image features", needs=("prepare",)),
    "sounds": Block(
        lambda p, view: when(p.sounds, *sound_models.frozen(p), 24, 12, 48),
        "sound features",
        needs=("prepare",),
    ),
    "lengths": Block(lambda p, view: when(p.texts, True), "text lengths"),
    "meanings": Block(_meanings, "sentence embeddings", needs=("prepare",), columns=400),
    "grams": Block(lambda p, view: when(p.texts, "auto", "words", "word pairs", "letters")),
    "words": Block(
        lambda p, view: when(p.texts, *_words(view), False),
        "TF-IDF of text",
        needs=("goal",),
        seconds=lambda p, _: len(p.texts) * _word_seconds(p),
    ),
    "names": Block(
        lambda p, view: when(p.names, False, *_words(view)),
        "TF-IDF of names",
        needs=("goal",),
        seconds=lambda p, _: len(p.names) * _word_seconds(p),
    ),
    "categories": Block(_encodings, needs=("goal",), seconds=lambda p, _: 4e-7 * len(p.categories)),
    "numbers": Block(
        _scalings,
        needs=("learnt",),
        seconds=lambda p, choice: (6e-7 if choice in ("splines", "steps") else 3e-8) * len(p.numbers),
    ),
}
LESSER_NEEDS: dict[JsonValue, tuple[Need, ...]] = {
    "raw": (),
    **dict.fromkeys(("sparse", "topics", "native", "ordinal", "one-hot"), ("learnt",)),
}
"""The options that need less than their block."""
