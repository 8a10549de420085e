import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from openmle_gym.errors import InputError
from openmle_gym.evaluation.task_check import check
from openmle_gym.loading.load import load
from openmle_gym.loading.scaffold import scaffold
from openmle_gym.predictions import cells
from openmle_gym.rows import Split
from openmle_gym.source import Source, TrainingSource
from openmle_gym.splits import plan
from tests.gym.miniatures import build
from tests.gym.pictures import TEST, TRAIN, clean, load_pictures, pictures, put
from tests.gym.samples import everything, save, staged, text_frame

pytestmark = pytest.mark.usefixtures("cache")
TRUE = cells.as_rows(clean(number) / np.float32(255) for number in TEST)


def pixel_lines(first=1, seed=0):
    lines = [
        (f"p{n}_{row + first}_{column + first}", clean(n)[row, column] / 255)
        for n in TEST
        for row, column in np.ndindex(clean(n).shape)
    ]
    return pd.DataFrame(lines, columns=["Id", "Value"]).sample(frac=1, random_state=seed)


def test_a_target_of_image_paths_is_an_array_for_each_row(tmp_path):
    dataset = load_pictures(pictures(tmp_path))
    task = dataset.task
    assert (task.kind, task.metric, [column.name for column in task.columns]) == ("array", "rmse", ["image"])
    assert (task.array.largest, task.array.varies) == ((7, 8), True)
    for number in TRAIN:
        np.testing.assert_allclose(dataset.y_true[number], clean(number) / 255, rtol=1e-6)
    assert all(finding.holds for finding in check(dataset))
    assert dataset.grade(TRUE).score == 0
    submission = text_frame(dataset.submission(TRUE))
    assert list(submission["id"]) == [f"p{number}" for number in TEST]
    np.testing.assert_array_equal(cells.from_text(submission["out"][1]), TRUE[1])


@pytest.mark.parametrize(
    "way", ["folder", "bare names", "ids", "toml with paths", "toml with folders", "copy"]
)
def test_every_way_to_declare_it_gives_the_same_labels_and_no_answer_as_a_feature(way, tmp_path):
    folder, options = pictures(tmp_path / "task"), {}
    for path in folder.glob("*.csv"):
        if way == "bare names":
            path.write_text(path.read_text().replace("inputs/", "").replace("out/", ""))
        elif way == "ids":
            table = pd.read_csv(path).drop(columns="image", errors="ignore")
            save(path, table.assign(id=table["id"].str[1:]))
    if way == "toml with paths":
        save(
            folder / "task.toml",
            'test="test.csv"\nanswers="answers.csv"\ntarget="out"\nfiles.image.train="{image}"',
        )
    elif way == "toml with folders":
        for number in TEST:
            put(folder / f"new/{number}.png", clean(number) + 50)
            (folder / f"inputs/{number}.png").unlink()
        toml = """train = "inputs"\ntest = "new"\ntarget = "out"
            files.image = {train = "inputs/{id}.png", test = "new/{id}.png"}
            files.out = {train = "out/{id}.png", test = "out/{id}.png"}"""
        save(folder / "task.toml", toml)
    elif way == "copy":
        scaffold(Source(task=str(folder)), tmp_path / "copy")
        shutil.rmtree(folder)
        folder = tmp_path / "copy"
    dataset = load(Source(task=str(folder), **options))
    assert dataset.grade(TRUE).score == 0
    assert len(dataset.task.columns) == 1
    labels = [*dataset.y_true, *TRUE]
    for copy, label in zip(dataset.features[dataset.task.columns[0].name], labels, strict=True):
        np.testing.assert_allclose(
            np.asarray(Image.open(dataset.files[copy.as_py()])) - 50, label * 255, atol=1e-3
        )


def test_only_the_training_rows_answers_are_staged(tmp_path):
    dataset = load_pictures(pictures(tmp_path))
    files = staged(dataset, Split(np.arange(10), np.arange(10, 34)))
    assert [n for n in (*TRAIN, *TEST) if (tmp_path / f"out/{n}.png").read_bytes() in files.values()] == [
        *range(10)
    ]
    row = text_frame(files["train.csv"]).iloc[0]
    image, out = (np.asarray(Image.open(io.BytesIO(files[row[name]]))) for name in ("image", "out"))
    assert (image - out == 50).all()
    assert "out" not in text_frame(files["test.csv"])


def test_rows_with_one_answer_stay_together_unless_it_is_blank(tmp_path):
    dataset = load_pictures(pictures(tmp_path, lambda n: clean(n % 10) * (n < 20)))
    assert len(set(dataset.units[:20])) == 10
    assert len(set(dataset.units[20:])) == 10
    for fold in plan(dataset, 3, seed=0).folds:
        assert not {n % 10 for n in fold.train if n < 20} & {n % 10 for n in fold.query if n < 20}


@pytest.mark.parametrize(
    ("suffix", "saved"),
    [
        (".png", lambda mask: mask),
        (".png", lambda mask: mask.astype(np.uint8)),
        (".png", lambda mask: mask.astype(np.uint16) * 65535),
        (".gif", lambda mask: mask.astype(np.uint8) * 255),
        (".png", lambda mask: np.dstack([mask * 128, mask * 0, mask * 0, mask * 0 + 255]).astype(np.uint8)),
        (".npy", lambda mask: mask * 7),
    ],
)
def test_masks_are_recognised_however_they_are_saved(suffix, saved, tmp_path):
    dataset = load_pictures(pictures(tmp_path, lambda n: saved(clean(n) > 120), suffix))
    assert dataset.task.metric == "dice"
    np.testing.assert_array_equal(dataset.y_true[3], clean(3) > 120)
    soft = cells.as_rows(np.where(clean(n) > 120, 0.6, 0.4) for n in TEST)
    assert dataset.grade(soft).score == 1
    written = cells.from_text(text_frame(dataset.submission(soft))["out"][0])
    np.testing.assert_array_equal(written, clean(TEST[0]) > 120)


def test_npy_files_keep_their_scale_and_a_changed_one_changes_the_fingerprint(tmp_path):
    dataset = load_pictures(pictures(tmp_path, lambda n: np.arange(n + 2) * -100.0, ".npy"), metric="mae")
    assert dataset.y_true[1].tolist() == [0, -100, -200]
    put(tmp_path / "out/1.npy", np.array([0, -100, -201.0]))
    assert load_pictures(tmp_path, metric="mae").fingerprint != dataset.fingerprint


@pytest.mark.parametrize("first", [0, 1])
def test_a_sample_with_a_line_for_each_pixel_is_followed_and_graded(first, tmp_path, cache):
    wanted = pixel_lines(first)
    sample = save(tmp_path / "sample.csv", wanted.assign(Value=1))
    save(
        pictures(tmp_path) / "answers.csv", pixel_lines(first, seed=1)[["Value", "Id"]].assign(Usage="Public")
    )
    dataset = load_pictures(tmp_path, sample=sample)
    assert dataset.grade(TRUE).score < 1e-7
    constant = dataset.constant(everything(dataset))
    assert dataset.grade(constant).score == pytest.approx(np.sqrt(np.mean((wanted.Value - constant[0]) ** 2)))
    scaffold(Source(task=str(tmp_path), target="out", metric="rmse", sample=sample), tmp_path / "copy")
    shutil.rmtree(cache)
    for each in (dataset, load(Source(task=str(tmp_path / "copy")))):
        submission = pd.read_csv(io.BytesIO(each.submission(TRUE)))
        pd.testing.assert_frame_equal(submission, wanted.reset_index(drop=True), rtol=1e-6)
    assert load(TrainingSource(task=str(tmp_path / "copy"))).task.rows == len(TRAIN)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[lines.Id != "p30_2_2"], "39 lines for 'p30', not one for each cell of"),
        (lambda lines: lines.replace("p30_2_2", "p30_2_3"), "repeats some ids"),
        (lambda lines: lines.replace("p30_2_2", "p30_2_x"), "'p30_2_x' is not like"),
        (lambda lines: lines[~lines.Id.str.startswith("p30")], "has 3 rows, but there are 4 test rows"),
        (
            lambda lines: lines[~lines.Id.str.startswith("p30_5")],
            r"\(4, 8\) in the sample submission, but \(5, 8\)",
        ),
    ],
)
def test_a_faulty_sample_of_pixels_is_refused(change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_pictures(pictures(tmp_path), sample=save(tmp_path / "sample.csv", change(pixel_lines())))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda path: path.unlink(), {}, "1 train rows name missing files in 'out'"),
        (lambda path: path.write_bytes(b"no array"), {}, "cannot read 'out' of training row 5"),
        (lambda path: put(path, np.array([{}])), {}, "cannot read 'out' of training row 5"),
        (lambda path: put(path, np.array([1, np.nan])), {}, "training row 5 holds NaN"),
        (lambda path: None, {"metric": "dice"}, "masks must hold 0 and one other value"),
        (lambda path: None, {"metric": "auc"}, "choose from rmse, mse, mae, dice"),
        (lambda path: None, {"metric": "dice", "target": "id"}, "must hold paths of existing images"),
        (lambda path: None, {"target": ("out", "id")}, "must be the only target"),
    ],
)
def test_a_faulty_target_is_refused(change, options, message, tmp_path):
    change(pictures(tmp_path, lambda n: clean(n) % 3, ".npy") / "out/4.npy")
    with pytest.raises(InputError, match=message):
        load_pictures(tmp_path, **options)


def test_a_stored_run_keeps_its_row_for_each_pixel(tmp_path):
    root = str(build("denoising-dirty-documents", tmp_path))
    old, new = (load(Source(task=root, reading_version=version)) for version in (1, 2))
    assert (old.task.kind, old.task.rows, new.task.kind, new.task.rows) == ("regression", 324, "array", 12)
    assert old.fingerprint.startswith("507e7ca7bed23851")  # as release 0.1 computes it
    scores = [each.grade(each.constant(everything(each))).score for each in (old, new)]
    assert scores[0] == pytest.approx(scores[1])
