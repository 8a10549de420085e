"""The recipes for text."""

from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from openmle_evo.proposers.recipes.drafts import drafts
from openmle_evo.proposers.recipes.library.features import ngrams
from openmle_evo.proposers.recipes.library.models import scorers
from openmle_evo.proposers.recipes.library.stages import stacking
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.proposers.recipes.recipe import complete, families, options
from openmle_evo.proposers.recipes.script import render
from openmle_gym.staged import source
from tests.evo.proposers.recipes.bench import (
    AWKWARD,
    TORCH,
    WEIGHTS,
    brief,
    dataset,
    frame_of,
    holdout,
    imported,
    lint,
    predict,
    program,
    skill,
)
from tests.evo.proposers.recipes.test_library import differences
from tests.gym.sandbox.boxes import require_deep

MOODS = [["awful", "dull"], ["fair", "passable"], ["superb", "lovely"]]
DEEP = {"libraries": TORCH, "weights": WEIGHTS, "seconds": 600}
KINDS = ("binary", "multiclass", "multilabel", "regression", "two numbers")


def reviews(folder, kind="binary", rows=240, **more):
    """The first review is missing, and the second is blank."""
    random = np.random.default_rng(0)
    mood = random.integers(3, size=rows)
    texts = [
        f"film {random.integers(999)} was {random.choice(MOODS[m])}{' yes' * (i % 5)}"
        for i, m in enumerate(mood)
    ]
    noise = random.normal(0, 0.1, rows)
    targets = {
        "binary": {"y": mood == 2},
        "multiclass": {"y": np.array([*"abc"])[mood]},
        "multilabel": {"y": 1 * (mood > 0), "z": 1 * (mood == 1)},
        "regression": {"y": mood + noise},
        "two numbers": {"y": mood + noise, "z": 50 * (noise - mood)},
    }[kind]
    frame = pd.DataFrame({AWKWARD: [None, " ", *texts[2:]], **targets, **more})
    return dataset(folder, frame, [*targets], **({"weight": "w"} if "w" in more else {}))


def letters(*texts):
    return ngrams.tokenise(pd.DataFrame({"text": texts}), ["text"], list)


def test_ngrams_are_counted_within_a_row_and_only_if_seen_in_training():
    known, texts = {}, ["abab", "", "bba"]
    for n, counts in enumerate(ngrams.count_ngrams(letters(*texts), 3, known, True), 1):
        for text, row in zip(texts, counts.toarray(), strict=True):
            expected = Counter(f"^{text}$"[at : at + n] for at in range(len(text) + 3 - n))
            assert sorted(row[row > 0]) == sorted(expected.values())
    assert [counts.sum() for counts in ngrams.count_ngrams(letters("abc"), 3, known, False)] == [4, 2, 1]


@pytest.mark.parametrize("order", [1, 2, 4])
def test_the_language_models_are_interpolated_kneser_ney(order):
    random = Random(0)
    texts = ["".join(random.choices("abc", k=random.randrange(9))) for _ in range(30)]
    labels, share, known = np.arange(30) % 2, 1.0 * (np.arange(30) < 24), {}

    def matrix(tokens, training):
        counts = ngrams.count_ngrams(tokens, order, known, training)
        return sparse.hstack([sparse.csr_matrix(tokens.getnnz(axis=1)[:, None]), *counts])

    def probability(gram, own):
        """By the definition, from the texts of one class."""
        if not gram:
            return 1 / 5

        def count(gram):
            places = [(text, at) for text in own for at in range(len(text)) if text.startswith(gram, at)]
            before = {text[at - 1] for text, at in places if at}
            return len(before) if before and len(gram) < order else len(places)

        counts, lower = [count(gram[:-1] + last) for last in "^abc$"], probability(gram[1:], own)
        if not sum(counts):
            return lower
        spare = scorers.DISCOUNT * np.count_nonzero(counts)
        return (max(count(gram) - scorers.DISCOUNT, 0) + spare * lower) / sum(counts)

    coefficients = scorers.kneser_ney(known, matrix(letters(*texts), True), np.eye(2)[labels], share)
    for text in [*texts[24:], "abzab"]:
        grams = [f"^{text}$"[max(0, end - order) : end] for end in range(1, len(text) + 3)]
        classes = [[f"^{text}$" for text in texts[label:24:2]] for label in (0, 1)]
        expected = [sum(np.log(probability(gram, own)) for gram in grams) for own in classes]
        assert (matrix(letters(text), False) @ coefficients)[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "regression"])
def test_the_stackers_gradient_is_that_of_its_loss(monkeypatch, kind):
    monkeypatch.setattr(stacking, "KIND", kind)
    monkeypatch.setattr(stacking, "REGRESSION", kind == "regression")
    random, losses = np.random.default_rng(0), []
    minimize = stacking.minimize
    monkeypatch.setattr(stacking, "minimize", lambda f, x, **more: losses.append(f) or minimize(f, x, **more))
    Y = np.eye(3)[random.integers(3, size=9)]
    point = (
        stacking.fit_stacker(random.normal(size=(9, 3, 4)), random.normal(size=(9, 2)), Y, random.random(9))
        + 1
    )
    assert losses[0](point)[1] == pytest.approx(
        differences(lambda: losses[0](point)[0], point, 1e-5), abs=1e-5
    )


@pytest.mark.parametrize("kind", KINDS)
def test_stacked_ngrams_learn_every_kind_of_target(tmp_path, kind):
    data = reviews(tmp_path, kind)
    recipes = [
        recipe for recipe in drafts(DataProfile.of(brief(data.task)), []) if recipe["family"] == "ngrams"
    ]
    assert len(recipes) == 3
    for recipe in [*recipes, {"family": "ngrams", "discount": False, "word_order": 1, "target": "log"}]:
        assert skill(data, recipe) > 0.6, recipe


def test_the_stacker_is_not_misled_by_models_that_memorise_their_rows(tmp_path):
    random = np.random.default_rng(0)
    texts = [" ".join(map(str, random.integers(300, size=12))) for _ in range(400)]
    data = dataset(
        tmp_path, pd.DataFrame({"text": texts, "y": random.integers(2, size=400)}), metric="log_loss"
    )
    assert skill(data, {"family": "ngrams"}) > -0.1


def test_rows_count_by_their_weight(tmp_path):
    """Most rows are wrongly labelled, and weigh next to nothing."""
    right, good = np.arange(300) % 3 == 0, np.random.default_rng(0).random(300) < 0.5
    texts = [f"film {i} was {MOODS[2 * g][0]}" for i, g in enumerate(good)]
    frame = pd.DataFrame(
        {"text": texts, "y": good == right, "w": np.where(right, 1, np.arange(300) % 2 / 100)}
    )
    assert skill(dataset(tmp_path, frame, weight="w"), {"family": "ngrams"}) > 0.9


@pytest.mark.parametrize("clue", ["overlap", "column", "number", "category"])
def test_several_columns_are_told_apart_and_compared(tmp_path, clue):
    random = np.random.default_rng(0)
    y = random.integers(2, size=200)
    one, other = (
        np.array([" ".join(map(str, row)) for row in random.integers(9999, size=(200, 4))], object)
        for _ in "ab"
    )
    columns = {
        "overlap": {"b": np.where(y, one, other)},
        "column": {"a": one + np.where(y, " x", " z"), "b": other + np.where(y, " z", " x")},
        "number": {"b": np.where(random.random(200) < 0.02, np.nan, y + random.random(200) - 1)},
        "category": {"b": np.where(y, "north", "south")},
    }[clue]
    assert skill(dataset(tmp_path, pd.DataFrame({"a": one, **columns, "y": y})), {"family": "ngrams"}) > 0.9


def test_a_short_fit_holds_out_fewer_folds_and_then_takes_fewer_rows(tmp_path):
    data = reviews(tmp_path, rows=800)
    rows, sizes = frame_of(data, np.arange(800), True), []
    with imported(program(data.task, {"family": "ngrams", "letter_order": 0})) as module:
        features = {"words": module.prepare_words(rows), "measures": module.prepare_measures(rows)}
        module.PASS_SECONDS = 10 / (9 * features["words"].nnz)
        module.fit_stacker = lambda scores, *_: sizes.append(len(scores))
        for seconds in (1000, 55, 25, 10.01):
            module.fit(rows, features, seconds)
    assert sizes == [800, 200, 100, 50]


def test_text_recipes_are_for_tasks_that_are_mostly_text(tmp_path):
    assert {"ngrams", "encoder"} <= set(families(DataProfile.of(brief(reviews(tmp_path).task, **DEEP))))
    assert "encoder" not in families(DataProfile.of(brief(reviews(tmp_path).task, TORCH)))
    table = reviews(tmp_path, a=np.arange(240) % 7, b=np.arange(240) % 11)
    assert not {"ngrams", "encoder"} & set(families(DataProfile.of(brief(table.task, **DEEP))))


def test_the_drafts_suit_the_rows_and_the_hardware(tmp_path):
    cpu = DataProfile.of(brief(reviews(tmp_path).task.model_copy(update={"rows": 2_000_000}), **DEEP))
    assert drafts(cpu, [])[0]["letter_order"] == 0
    assert not any(recipe["family"] == "encoder" or recipe.get("meanings") for recipe in drafts(cpu, []))
    gpu = replace(cpu, environment=cpu.environment.model_copy(update={"gpus": 1}))
    _, tuned, frozen, *_ = drafts(gpu, [])
    assert tuned["encoder"] == frozen["meanings"] == WEIGHTS[1]


def test_every_program_passes_ruff_and_shares_its_features(tmp_path):
    random, folder = Random(0), tmp_path / "programs"
    folder.mkdir()
    titles = [f"a title of {i}" for i in range(240)]
    for kind in KINDS:
        for place, more in enumerate(
            [{}, {"w": np.arange(240) % 3, "title": titles, "n": np.arange(240) % 7}]
        ):
            profile, letters = DataProfile.of(brief(reviews(tmp_path, kind, **more).task, **DEEP)), set()
            for count, family in enumerate(["encoder", "ngrams", "ngrams", "ngrams"]):
                wanted = {name: random.choice(values) for name, values in options(profile, family).items()}
                code = render(profile, complete(profile, wanted | {"family": family}))
                (folder / f"{kind[:7]}{place}{count}.py").write_text(code)
                letters.add(source.parse(code).prepare.get("letters"))
            assert len(letters - {None}) <= 1
    assert not lint(folder)


@pytest.mark.slow
def test_embeddings_carry_over_to_words_that_training_never_had(tmp_path):
    require_deep()
    animals = "dog cat horse cow sheep goat lion tiger wolf bear fox rabbit zebra camel deer monkey".split()  # noqa: SIM905
    cities = "paris rome tokyo cairo madrid berlin moscow lima oslo dublin vienna sydney seoul athens lisbon prague".split()  # noqa: SIM905
    texts = [
        f"{start} {word}" for start in ("I like the", "we saw a", "look at that") for word in animals + cities
    ]
    data = dataset(tmp_path, pd.DataFrame({"text": texts, "y": np.arange(96) % 32 < 16}))
    split, code = holdout(data), program(data.task, {"family": "ngrams", "meanings": WEIGHTS[1]}, **DEEP)
    assert data.score(split.query, predict(data, code, split)) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "regression"])
def test_a_fine_tuned_encoder_learns_and_keeps_the_rows_in_order(tmp_path, kind):
    require_deep()
    more = {"w": 1 + np.arange(120) % 3, "title": [f"a title of {i}" for i in range(120)]}
    data = reviews(tmp_path, kind, 120, **(more if kind == "multilabel" else {}))
    split, code = holdout(data), program(data.task, {"family": "encoder", "learning_rate": 1e-4}, **DEEP)
    # The epochs end the fit, and not the clock.
    assert data.skill(split.query, data.score(split.query, predict(data, code, split, 1e9))) > 0.5
