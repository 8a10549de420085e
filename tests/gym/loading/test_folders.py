import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from openmle_gym.errors import InputError
from openmle_gym.evaluation import staging
from openmle_gym.loading.load import load
from openmle_gym.rows import Split
from openmle_gym.source import Source
from tests.gym.miniatures import image, sound
from tests.gym.samples import everything, frame, save, staged, text_frame

pytestmark = pytest.mark.usefixtures("cache")
ROWS = np.arange(60)


def kaggle(folder, y=ROWS % 2, guess=0):
    table = frame(60, Id=ROWS + 1, y=y)
    save(folder / "train.csv", table[:50])
    save(folder / "test.csv", table[50:].drop(columns="y"))
    save(folder / "sample_submission.csv", table[50:][["Id"]].assign(y=guess))
    return table


def load_folder(folder, **options):
    return load(Source(task=str(folder), **options))


def test_a_kaggle_folder_takes_its_target_from_the_sample_and_asks_for_the_metric(tmp_path):
    kaggle(tmp_path)
    save(tmp_path / "data_description.txt", "What x means.")
    with pytest.raises(InputError, match="give --metric"):
        load_folder(tmp_path)
    task = load_folder(tmp_path, metric="auc").task
    assert (task.id, task.targets, task.test_rows, task.description) == ("Id", ("y",), 10, "What x means.")


@pytest.mark.parametrize("packing", ["zip", "gztar"])
def test_an_archive_gives_the_same_task_and_is_unpacked_once(packing, tmp_path, cache):
    kaggle(tmp_path / "in" / "contest")
    plain = load_folder(tmp_path / "in" / "contest", metric="auc")
    shutil.make_archive(tmp_path / "in/contest/train.csv", "zip", tmp_path / "in/contest", "train.csv")
    (tmp_path / "in/contest/train.csv").unlink()
    archive = shutil.make_archive(tmp_path / "contest", packing, tmp_path / "in")
    assert load_folder(archive, metric="auc").fingerprint == plain.fingerprint
    before = {path: path.stat().st_ctime_ns for path in cache.glob("archives/*/**/*.csv")}
    load_folder(archive, metric="auc")
    assert {path: path.stat().st_ctime_ns for path in cache.glob("archives/*/**/*.csv")} == before


def test_an_archive_cannot_write_outside_its_folder(tmp_path, cache):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr("../escaped.csv", "x")
    with pytest.raises(InputError, match="leads out of the archive"):
        load_folder(tmp_path / "bad.zip")
    assert not list(cache.rglob("escaped.csv"))


def test_look_up_tables_are_passed_on_and_copies_of_labels_withheld(tmp_path):
    table = kaggle(tmp_path)
    save(tmp_path / "colours.csv", "colour,warm\nred,1\nblue,0\n")
    save(tmp_path / "train_folds.csv", table[:50])
    save(tmp_path / "annotations.csv", table[["Id", "y"]].rename(columns={"y": "verdict"})[:20])
    dataset = load_folder(tmp_path, metric="auc")
    assert sorted(staged(dataset)) == [
        "colours.csv",
        "description.md",
        "sample_submission.csv",
        "test.csv",
        "train.csv",
    ]
    for name in ("annotations.csv", "train_folds.csv"):
        assert any(f"Withheld {name!r}" in note for note in dataset.notes)


def test_labels_in_a_table_of_their_own_are_joined(tmp_path):
    table = kaggle(tmp_path)
    expected = load_folder(tmp_path, metric="auc").fingerprint
    save(tmp_path / "train.csv", table[:50].drop(columns="y"))
    save(tmp_path / "train_labels.csv", table[:50][["Id", "y"]][::-1])
    assert load_folder(tmp_path, metric="auc").fingerprint == expected


def test_ids_find_their_images_even_when_train_and_test_share_them(tmp_path):
    save(tmp_path / "train.csv", pd.DataFrame({"id": range(20), "y": ROWS[:20] % 2}))
    save(tmp_path / "sample_submission.csv", pd.DataFrame({"id": range(5), "y": 0.5}))
    for n in range(20):
        save(tmp_path / f"train_images/{n}.png", image(n, 2, "a.png"))
        save(tmp_path / f"test_images/{n}.png", image(100 + n, 2, "a.png"))
    files = staged(load_folder(tmp_path, metric="auc"))
    assert {files[path] for path in text_frame(files["test.csv"]).image} == {
        image(100 + n, 2, "a.png") for n in range(5)
    }
    labels = {files[row.image]: int(row.y) for row in text_frame(files["train.csv"]).itertuples()}
    assert labels == {image(n, 2, "a.png"): n % 2 for n in range(20)}


def test_a_table_may_name_sounds_and_texts_beside_it(tmp_path):
    clips, notes = [f"clips/{n % 2}/{n}.wav" for n in range(20)], [f"{n}.txt" for n in range(20)]
    for n in range(20):
        save(tmp_path / clips[n], sound(n))
        save(tmp_path / "notes" / notes[n], f"a note about clip {n}")
    table = save(tmp_path / "t.csv", frame(20, clip=clips, note=notes))
    dataset = load_folder(table, target="y")
    assert [column.type for column in dataset.task.columns][2:] == ["audio", "text"]
    assert "a note about clip 7" in set(text_frame(staged(dataset)["train.csv"]).note)
    (tmp_path / clips[19]).unlink()
    with pytest.raises(InputError, match=r"'clips/1/19\.wav'"):
        load_folder(table, target="y")


def class_folders(folder, count, start=0):
    for label, name in enumerate(("cat", "dog")):
        for n in range(start + label, start + count, 2):
            save(folder / name / f"{name}.{n}.PNG", image(n, 2, "a.png")).chmod(0o600)


def test_nothing_about_a_staged_file_tells_its_class(tmp_path):
    class_folders(tmp_path / "pets", 400)
    (tmp_path / "pets/cat/loop").symlink_to(tmp_path / "pets")
    (tmp_path / "pets/cat/dangling").symlink_to("nowhere")
    original = tmp_path / "pets/cat/cat.0.PNG"
    before = original.stat()
    dataset = load_folder(tmp_path / "pets")
    assert (dataset.task.rows, dataset.task.classes) == (400, ("cat", "dog"))
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        folder.mkdir()
        staging.stage(dataset, Split(np.arange(0, 400, 4), np.flatnonzero(np.arange(400) % 4)), folder)
    assert b"cat" not in (folders[0] / "test.csv").read_bytes()
    paths = [Path(entry.path) for entry in os.scandir(folders[0] / "test")]
    dogs = {image(n, 2, "a.png") for n in range(1, 400, 2)}
    labels = [path.read_bytes() in dogs for path in paths]
    clues = [(path.name, path.stat().st_ino, path.stat().st_mtime_ns, n) for n, path in enumerate(paths)]
    for clue in zip(*clues, strict=True):
        assert abs(np.corrcoef(pd.Series(clue).rank(), labels)[0, 1]) < 0.35
    assert paths[0].samefile(folders[1] / "test" / paths[0].name)
    assert paths[0].stat().st_mode & 0o777 == 0o444
    after = original.stat()
    assert (after.st_mode, after.st_nlink, after.st_ctime_ns) == (before.st_mode, 1, before.st_ctime_ns)


def test_class_folders_with_test_images(tmp_path):
    class_folders(tmp_path / "train", 20)
    class_folders(tmp_path / "test", 6, start=20)
    shutil.copy(tmp_path / "train/cat/cat.0.PNG", tmp_path / "train/cat/copy.png")
    dataset = load_folder(tmp_path, metric="accuracy")
    assert dataset.units.max() + 1 == 20
    guess = dataset.constant(everything(dataset))
    assert dataset.grade(guess).score == 0.5
    assert dataset.submission(guess).startswith(b"file,label\ncat/cat.20.PNG,cat\n")
    assert b"cat" not in staged(dataset)["test.csv"]
    save(tmp_path / "train/dog/dog.1.PNG", image(99, 2, "a.png"))
    assert load_folder(tmp_path, metric="accuracy").fingerprint != dataset.fingerprint


def test_a_folder_with_no_task_says_what_it_lacks(tmp_path):
    with pytest.raises(InputError, match=r"no task\.toml, no table"):
        load_folder(tmp_path)


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ('traget = "y"', "no setting traget. Did you mean target"),
        ("target = ", r"task\.toml: Invalid value"),
        ('target = "y"\nkind = "other"', "kind: Input should be"),
        ('target = "y"\nextras = "../secret"', "outside the task's folder"),
        ('target = "y"\nfiles.key.train = "../{colour}"', "outside the task's folder"),
        ('target = "y"\nfiles.image.train = "images/{Id}.png"', r"images/1\.png: No such file"),
        ('target = "y"\nfiles.image.train = "images/{Id.png"', "file pattern"),
    ],
)
def test_a_faulty_task_toml_is_refused(toml, cause, tmp_path):
    kaggle(tmp_path)
    save(tmp_path / "task.toml", toml)
    with pytest.raises(InputError, match=cause):
        load_folder(tmp_path)


GRADER = """
import numpy as np
from sklearn.metrics import *
try:
    open({trace!r}, "w").close()
except OSError:
    pass

class ContestMetrics:
    def __init__(self):
        self.higher_is_better = {higher}

    def validate_submission(self, submission, ground_truth):
        assert list(submission.columns) == list(ground_truth.columns)

    def evaluate(self, y_true, y_pred):
        return {score}(y_true.iloc[:, 1:].squeeze(), y_pred.iloc[:, 1:].squeeze())
"""


def package(folder, y, score, higher=True):
    table = kaggle(folder / "data/public", y)
    save(folder / "data/private/test_answer.csv", table[50:][["Id", "y"]])
    if score:
        save(
            folder / "utils/metric.py", GRADER.format(trace=str(folder / "trace"), score=score, higher=higher)
        )


@pytest.mark.parametrize(
    ("y", "score", "higher", "form", "constant"),
    [
        (ROWS % 2, "roc_auc_score", True, "probability", 0.5),
        (ROWS % 2, "accuracy_score", True, "label", 0.5),
        (ROWS % 5, "mean_squared_error", False, "number", 2),
        (ROWS % 12, "accuracy_score", True, "label", 0),
    ],
)
@pytest.mark.slow
def test_a_packages_grader_runs_confined_and_decides_what_is_predicted(
    y, score, higher, form, constant, tmp_path
):
    package(tmp_path, y, score, higher)
    dataset = pickle.loads(pickle.dumps(load_folder(tmp_path)))
    assert (dataset.task.form, dataset.task.higher_is_better) == (form, higher)
    assert dataset.grade(dataset.constant(everything(dataset))).score == pytest.approx(constant)
    assert not (tmp_path / "trace").exists()


@pytest.mark.slow
def test_a_package_may_want_a_column_for_each_class(tmp_path):
    package(tmp_path, np.array(["a", "b", "c"])[ROWS % 3], "log_loss", higher=False)
    one_hot = pd.DataFrame(
        np.eye(3, dtype=int)[ROWS[50:] % 3], pd.Index(ROWS[50:] + 1, name="Id"), ["a", "b", "c"]
    )
    for path in ("public/sample_submission.csv", "private/test_answer.csv"):
        save(tmp_path / "data" / path, one_hot.reset_index())
    assert load_folder(tmp_path).grade(np.full((10, 3), 1 / 3)).score == pytest.approx(np.log(3))


@pytest.mark.parametrize(
    ("score", "higher", "cause"),
    [
        ("missing", True, "NameError.*--metric"),
        ("accuracy_score", None, "--direction"),
        (None, True, "give --metric"),
    ],
)
def test_a_package_whose_metric_is_unusable_asks_for_one(score, higher, cause, tmp_path):
    package(tmp_path, ROWS % 2, score, higher)
    with pytest.raises(InputError, match=cause):
        load_folder(tmp_path)
    assert load_folder(tmp_path, metric="f1").task.metric == "f1"


def test_a_package_with_no_grader_and_a_sample_of_labels_is_scored_by_accuracy(tmp_path):
    package(tmp_path, ROWS % 2, None)
    kaggle(tmp_path / "data/public", guess=ROWS[:10] % 2)
    assert load_folder(tmp_path).task.metric == "accuracy"


def test_a_metric_that_comes_in_a_task_folder_runs_confined(tmp_path):
    kaggle(tmp_path)
    code = GRADER.format(trace=str(tmp_path / "trace"), score="None", higher=None)
    save(tmp_path / "metric.py", code)
    save(tmp_path / "task.toml", 'target = "y"\nmetric = "metric.py:f1_score"\ndirection = "maximize"')
    assert load_folder(tmp_path).score(ROWS[:4], np.ones(4, int)) == pytest.approx(2 / 3)
    assert not (tmp_path / "trace").exists()
