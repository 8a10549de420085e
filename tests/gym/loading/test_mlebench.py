import json

import numpy as np
import pandas as pd
import pytest

from openmle_gym.briefing.preview import preview
from openmle_gym.errors import InputError
from openmle_gym.evaluation.task_check import check
from openmle_gym.grade import medal_ranks, mlebench_lines
from openmle_gym.loading.importers.listing import open_table
from openmle_gym.loading.load import load
from openmle_gym.predictions.arrays import perfect
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits
from openmle_gym.source import Source
from openmle_gym.splits import plan
from openmle_gym.system import paths
from tests.gym.miniatures import BUILDERS, build
from tests.gym.samples import everything, save, staged, text_frame

pytestmark = pytest.mark.usefixtures("cache")
LIMITS = Limits(seconds=60, memory=2 << 30)
SPOOKY = "spooky-author-identification"

SNOOP = """
import csv, hashlib, os, shutil, sys

seen = []
for top in ["input", *PLACES]:
    for folder, inner, names in os.walk(top):
        if folder in (sys.prefix, sys.base_prefix):  # Python itself may be installed under one of the places
            inner.clear()
            continue
        for name in names:
            with open(os.path.join(folder, name), "rb") as file:
                content = file.read()
            if folder == "input" and name.endswith(".csv"):  # without the ids, which are dealt out at random
                content = repr(sorted(row[1:] for row in csv.reader(content.decode().splitlines(True)))).encode()
            seen.append((os.path.join(folder, name), content))
print(len(seen), hashlib.sha256(repr(sorted(seen)).encode()).hexdigest())
shutil.copy("input/sample_submission.csv", "submission.csv")
"""


def rows_by_features(dataset):
    columns = [column[: dataset.task.rows].to_pylist() for column in dataset.features.values()]
    return np.array(sorted(range(dataset.task.rows), key=lambda row: repr([cells[row] for cells in columns])))


def test_every_competition_has_a_miniature():
    assert sorted(BUILDERS) == sorted(
        path.stem for path in (paths.bundled("tasks") / "mlebench").glob("*.toml")
    )
    assert len(BUILDERS) == 22


@pytest.mark.parametrize("id", BUILDERS)
@pytest.mark.slow
def test_a_competition_is_sound_and_submits_in_its_own_form(id, tmp_path, confined):
    root = build(id, tmp_path)
    dataset = load(Source(task=str(root)))
    assert [finding for finding in check(dataset) if not finding.holds] == []
    assert plan(dataset, 5, seed=0).folds
    assert "The original description." in dataset.task.description

    outcome = confined.run(f"PLACES = []\n{SNOOP}", dataset, everything(dataset), LIMITS)
    assert outcome.status == "ok", outcome.log
    assert np.isfinite(dataset.grade(outcome.predictions).score)

    predictions = outcome.predictions.copy()
    predictions[dataset.answers.places] = perfect(dataset.task, dataset.answers.y_true)
    submission = text_frame(dataset.submission(predictions))
    sample = open_table(next((root / "prepared/public").glob("*ample*"))).to_pandas().fillna("")
    key = "Comment" if "Comment" in sample else sample.columns[0]
    assert list(submission.columns) == list(sample.columns)
    assert list(submission[key]) == list(sample[key])
    private = root / "prepared/private"
    answers = text_frame(
        next(path for name in ("answers.csv", "test.csv") if (path := private / name).exists()).read_bytes()
    )
    answers = answers[~(answers == "-1").any(axis=1)].set_index(key)
    for name in sample.columns.drop([key, "Date"], errors="ignore"):
        given, wanted = submission.set_index(key).loc[answers.index, name], answers[name]
        if dataset.task.kind == "string":
            assert list(given) == list(wanted)
        else:
            np.testing.assert_allclose(given.astype(float), wanted.astype(float), rtol=1e-6)


@pytest.mark.parametrize("id", BUILDERS)
@pytest.mark.slow
def test_all_that_a_program_can_read_is_the_same_whatever_the_held_out_labels(id, tmp_path, cache, confined):
    first, second = (load(Source(task=str(build(id, tmp_path / str(each), each)))) for each in (False, True))
    orders = rows_by_features(first), rows_by_features(second)
    pairs = zip(first.y_true[orders[0]], second.y_true[orders[1]], strict=True)
    changed = np.array([not np.array_equal(*pair) for pair in pairs])
    assert 0 < changed.sum() < first.task.rows / 2

    def view(dataset, order, held):
        split = Split(np.sort(order[~held]), np.concatenate([order[held], dataset.test]))
        places = [str(tmp_path), str(cache), "/tmp", "/home"]
        outcome = confined.run(f"PLACES = {places}\n{SNOOP}", dataset, split, LIMITS)
        assert outcome.status == "ok", outcome.log
        return outcome.log

    assert view(first, orders[0], changed) == view(second, orders[1], changed)
    changed[changed.argmax()] = False  # one changed label among the training rows must show
    assert view(first, orders[0], changed) != view(second, orders[1], changed)


def test_the_preview_names_the_files_that_are_staged(tmp_path):
    dataset = load(Source(task=str(build("mlsp-2013-birds", tmp_path))))
    split = everything(dataset)
    files, shown = staged(dataset, split), preview(dataset, split)
    assert all(name in shown for name in files if not name.startswith(("train/", "test/")))
    assert any(path in shown for path in text_frame(files["train.csv"]).audio)
    assert "rec_labels" not in shown


@pytest.mark.parametrize("inside", ["prepared", "prepared/public"])
def test_any_level_of_the_prepared_folder_names_the_competition(inside, tmp_path):
    root = build(SPOOKY, tmp_path)
    dataset = load(Source(task=str(root / inside)))
    assert (dataset.competition, dataset.task.metric) == (SPOOKY, "logloss")
    assert root in dataset.hidden


def test_another_competition_needs_its_metric(tmp_path):
    root = build(SPOOKY, tmp_path).rename(tmp_path / "another")
    with pytest.raises(InputError, match="--metric"):
        load(Source(task=str(root)))
    dataset = load(Source(task=str(root), metric="logloss"))
    assert dataset.task.outputs == ("EAP", "HPL", "MWS")
    assert dataset.grade(dataset.constant(everything(dataset))).score == pytest.approx(np.log(3))


def test_a_leaderboard_gives_rank_and_medal_and_a_tie_wins(tmp_path):
    root = build(SPOOKY, tmp_path)
    scores = [0.5, round(np.log(3), 5), *np.linspace(1.2, 2, 8)]
    save(root / "leaderboard.csv", pd.DataFrame({"teamId": range(10), "score": scores}))
    dataset = load(Source(task=str(root)))
    grade = dataset.grade(dataset.constant(everything(dataset)))
    assert (grade.rank, grade.teams, grade.medal) == (2, 10, "silver")


@pytest.mark.parametrize(
    ("teams", "ranks"),
    [(3, (1, 1, 1)), (99, (9, 19, 39)), (100, (10, 20, 40)), (999, (11, 50, 100)), (3000, (16, 150, 300))],
)
def test_medal_ranks(teams, ranks):
    assert tuple(medal_ranks(teams).values()) == ranks


def test_lines_for_mlebench_grade(tmp_path):
    lines = mlebench_lines({SPOOKY: tmp_path / "a.csv", "other": tmp_path / "b.csv"}).splitlines()
    assert json.loads(lines[0]) == {"competition_id": SPOOKY, "submission_path": str(tmp_path / "a.csv")}
    assert len(lines) == 2
