import numpy as np
import pytest

from openmle_evo.ensemble.calibration import calibrate
from openmle_evo.experiments.ablation.cells import UnseenRows
from openmle_evo.prompts.render import Templates, render
from openmle_gym.errors import InputError
from openmle_gym.loading.load import load
from openmle_gym.metrics.builtin import METRICS
from openmle_gym.predictions.arrays import perfect
from openmle_gym.rows import Split
from openmle_gym.source import Source
from tests.evo.llm.examples import BRIEF, context
from tests.gym.metrics.test_scores import REFERENCES, ROWS, TARGETS, WORST, guesses
from tests.gym.samples import frame, load_table, save, staged, text_frame

WEIGHTS = np.random.default_rng(3).choice([0, 0.5, 1, 20], 120)


def reference(metric, y_true, predictions):
    """Whole weights are the same as repeated rows."""
    repeated = ROWS.repeat((2 * WEIGHTS).astype(int))
    return REFERENCES[metric](y_true[repeated], predictions[repeated])


@pytest.mark.parametrize(
    ("metric", "kind"),
    [
        (name, kind)
        for name, each in METRICS.items()
        for kind in each.kinds
        if kind in TARGETS and name in REFERENCES
    ],
)
@pytest.mark.slow
def test_every_metric_and_its_constant_guess_are_weighted(metric, kind, tmp_path):
    table, options = frame(**TARGETS[kind], w=WEIGHTS), {"target": tuple(TARGETS[kind]), "metric": metric}
    dataset = load_table(tmp_path, table, weight="w", **options)
    predictions = guesses(dataset)
    assert dataset.score(ROWS, predictions) == pytest.approx(reference(metric, dataset.y_true, predictions))
    repeated = load_table(tmp_path, table.loc[ROWS.repeat((2 * WEIGHTS).astype(int))], **options)
    rows = np.arange(repeated.task.rows)
    assert dataset.score(ROWS, dataset.constant(Split(ROWS, ROWS))) == pytest.approx(
        repeated.score(rows, repeated.constant(Split(rows, rows)))
    )
    assert dataset.skill(ROWS, dataset.score(ROWS, perfect(dataset.task, dataset.y_true))) == 1


def test_programs_get_the_weights_with_their_training_rows_and_are_told(tmp_path):
    train = frame(w=WEIGHTS)
    dataset = load_table(tmp_path, train, target=(), test=frame(5, w=1).drop(columns="y"), weight="W")
    files = staged(dataset)
    given = text_frame(files["train.csv"]).astype({"x": float, "w": float})
    assert dataset.task.sample_weight == "w" and "w" not in text_frame(files["test.csv"])
    assert sorted(zip(given.x, given.w, strict=True)) == sorted(zip(train.x, train.w, strict=True))
    assert "'w', each row's sample weight" in files["description.md"].decode()
    for private in (False, True):
        brief = BRIEF.model_copy(update={"task": dataset.task, "private": private})
        assert (
            "`w` of the training rows holds those sample weights"
            in render(context(brief=brief), Templates())[0]["content"]
        )
    other = load_table(tmp_path, frame(w=WEIGHTS[::-1]), test=frame(5).drop(columns="y"), weight="w")
    assert other.fingerprint != dataset.fingerprint


@pytest.mark.parametrize(("holder", "error"), [("test", 1), ("answers", 1), (None, 2)])
def test_answers_are_weighted_where_they_or_the_test_rows_have_the_column(holder, error, tmp_path):
    tables = {
        "test": frame(2, id=[7, 8]).drop(columns="y"),
        "answers": frame(2, id=[7, 8], y=[0, 4])[["id", "y"]],
    }
    if holder:
        tables[holder]["w"] = [3, 1]
    tables["answers"] = tables["answers"][::-1]
    dataset = load_table(tmp_path, frame(y=ROWS / 7, w=2, id=ROWS + 9), metric="mae", weight="w", **tables)
    assert dataset.grade(np.zeros(2)).score == error
    assert any("their score is not" in note for note in dataset.notes) == (holder is None)
    assert len(UnseenRows(dataset, ROWS[:10]).rows) == (12 if holder else 10)
    assert UnseenRows(dataset, ROWS[:10]).score(np.array([*dataset.y_true[:10], 0, 4])) == 0


def test_calibration_follows_the_rows_that_count(tmp_path):
    rows = np.arange(600)
    x, heavy = np.random.default_rng(0).normal(size=600), rows % 5 == 0
    dataset = load_table(tmp_path, frame(600, y=np.where(heavy, x, -x), w=1 + 19 * heavy), weight="w")
    assert calibrate(dataset, rows, x).scale == pytest.approx(0.67, abs=0.1)
    labels = np.where(heavy, x > 0, x < 0) * 1
    dataset = load_table(tmp_path, frame(600, y=labels, w=1 + 19 * heavy), weight="w", metric="logloss")
    assert calibrate(dataset, rows, 1 / (1 + np.exp(-x / 5))).scale > 1


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (WEIGHTS - 1, "cannot be negative"),
        (np.where(ROWS < 3, np.nan, 1), "empty or infinite in 3 rows"),
        ("heavy", "must hold numbers, but holds 'heavy'"),
        (0, "0 in every row"),
    ],
)
def test_bad_weights_are_refused(weights, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        load_table(tmp_path, frame(w=weights), weight="w")


def test_ones_own_metric_gets_the_weights_or_is_refused(tmp_path):
    def scored_by(code):
        metric = f"{save(tmp_path / 'own.py', code)}:worst"
        return load_table(
            tmp_path, frame(y=ROWS / 7, w=WEIGHTS), metric=metric, direction="minimize", weight="w"
        )

    code = (
        "def worst(y_true, y_pred, sample_weight):\n    return (abs(y_true - y_pred) * sample_weight).max()"
    )
    assert scored_by(code).score(ROWS, ROWS / 7 + 1) == pytest.approx(20)
    with pytest.raises(InputError, match="to take the weights"):
        scored_by(WORST)


@pytest.mark.slow
def test_a_tasks_confined_metric_gets_the_weights(tmp_path):
    save(tmp_path / "train.csv", frame(y=ROWS / 7, w=WEIGHTS))
    save(
        tmp_path / "own.py", "def score(y, guess, sample_weight):\n    return abs(y - guess) @ sample_weight"
    )
    save(tmp_path / "task.toml", 'target = "y"\nweight = "w"\nmetric = "own.py"\ndirection = "minimize"')
    assert load(Source(task=str(tmp_path))).score(ROWS, ROWS / 7 + 1) == pytest.approx(WEIGHTS.sum())


@pytest.mark.parametrize(
    ("name", "tested", "pointed_out"),
    [
        ("sample_weight", True, True),
        ("Weight", False, True),
        ("Weight", True, False),
        ("net_weight", False, False),
    ],
)
def test_a_likely_weight_column_is_pointed_out(name, tested, pointed_out, tmp_path):
    test = frame(5, **({name: 1} if tested else {})).drop(columns="y")
    dataset = load_table(tmp_path, frame(**{name: WEIGHTS}), test=test)
    assert any(f"--weight {name}" in note for note in dataset.notes) == pointed_out
