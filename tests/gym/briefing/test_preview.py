from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from openmle_evo.prompts.render import Templates, render
from openmle_gym.briefing import columns, files
from openmle_gym.briefing.preview import LENGTH, preview
from openmle_gym.loading.load import load
from openmle_gym.rows import Split
from openmle_gym.source import Source
from tests.evo.llm.examples import BRIEF, context
from tests.gym.pictures import load_pictures, pictures
from tests.gym.recordings import record
from tests.gym.samples import everything, frame, load_table, save

ROWS = np.arange(120)
TARGETS = {
    "binary": {"y": np.where(ROWS % 4, "no", "yes")},
    "multiclass": {"y": [f"c{n % 20}" for n in ROWS]},
    "multilabel": {"y": ROWS % 2, "z": (ROWS % 4 == 0) * 1},
    "regression": {"y": np.maximum(ROWS - 29, 0) * 1.5},
    "string": {"y": [f"word {n}" for n in ROWS]},
}


def of_kind(folder, kind):
    return load_table(folder, frame(**TARGETS[kind]), tuple(TARGETS[kind]), kind=kind)


def whole(dataset):
    return preview(dataset, everything(dataset))


@pytest.mark.parametrize(
    ("kind", "fact"),
    [
        ("binary", "'no' (75%), 'yes' (25%)"),
        ("multiclass", "20 classes): from 'c0' (5.0%)"),
        ("multilabel", "'y' (50%), 'z' (25%)"),
        ("regression", "max: 0, 0, 0, 45, 90, 132, 135; 25% are 0"),
        ("string", "6 to 8 (median 7) characters"),
    ],
)
def test_targets_are_summarised_from_the_training_rows_alone(kind, fact, tmp_path):
    dataset = of_kind(tmp_path, kind)
    assert fact in whole(dataset)
    y_true = dataset.y_true.copy()
    y_true[80:] = y_true[0]
    changed, split = replace(dataset, y_true=y_true), Split(ROWS[:80], ROWS[80:])
    assert preview(changed, split) == preview(dataset, split)
    assert whole(changed) != whole(dataset)


def test_columns_are_summarised_by_their_type(tmp_path):
    days = pd.date_range("2020-01-01", periods=130).astype(str)
    notes = [f"this is note {n} of a fairly long list of notes" for n in ROWS]
    train = frame(x=ROWS / 2, colour=np.where(ROWS % 4, "red", None), day=days[:120], note=notes)
    shown = whole(load_table(tmp_path, train, test=train[:10].drop(columns="y").assign(day=days[120:])))
    for fact in [
        "The test set has 10 rows",
        "0 to 59.5 (median 29.5)",
        "25% empty): 'red' (100%)",
        "test rows '2020-04-30' to '2020-05-09'",
        "median 11 words",
    ]:
        assert fact in shown


def test_what_matters_survives_a_wide_table(tmp_path):
    wide = {f"c{n}": ROWS * 7 % (n + 8) for n in range(600)}
    shown = whole(load_table(tmp_path, frame(**wide, note="long " * 999)))
    assert len(shown) <= LENGTH
    for fact in ["(target, 2 classes)", "'note' (", "'colour' (", "more columns", "..., 'c599'"]:
        assert fact in shown
    assert shown.endswith("holding the probability of 'yes'")


def test_a_long_table_is_sampled_and_the_sample_repeats(tmp_path, monkeypatch):
    dataset = load_table(tmp_path, frame())
    exact = whole(dataset)
    monkeypatch.setattr("openmle_gym.briefing.preview.LABELS", 7)
    assert whole(dataset) == whole(dataset) != exact


@pytest.mark.parametrize(
    ("share", "text"), [(0.5, "50%"), (0.00012, "0.012%"), (0.9987, "99.87%"), (0, "0%")]
)
def test_a_rare_class_is_not_rounded_away(share, text):
    assert columns.percent(share) == text


def test_images_and_array_targets_are_measured(tmp_path):
    pictures(tmp_path)
    shown = whole(load_pictures(tmp_path))
    assert shown.count("width 8, height 5 to 7 (median 6), PIL mode L") == 2
    assert "cells as scored: mean 0.3" in shown


def test_sounds_and_arrays_are_measured_and_damaged_files_passed_over(tmp_path):
    record(tmp_path / "a.wav", rate=8000, seconds=0.5)
    record(tmp_path / "b.wav", rate=8000, seconds=2)
    np.save(tmp_path / "a.npy", np.zeros((3, 4), np.int16))
    damaged = save(tmp_path / "c.npy", b"\0\xff")
    sounds = files.summary([tmp_path / "a.wav", tmp_path / "b.wav", damaged], "audio")
    assert sounds == "Hz 8000; channels 1; seconds 0.5 to 2 (median 0.5)"
    assert files.summary([damaged, tmp_path / "a.npy"], "file") == "shape (3, 4); dtype int16"
    assert files.summary([damaged], "image") == "2 bytes"
    assert files.head(damaged, 3, 100) == ""


@pytest.mark.parametrize("private", [False, True])
def test_cells_and_files_reach_a_prompt_fenced_and_only_if_it_is_not_private(private, tmp_path):
    secrets = ["CLASS", "CELL", "OWNFILE", "SIDEFILE", "7654"]
    for n in ROWS:
        save(tmp_path / f"shapes/{n}.xyz", f"OWNFILE {n}\n```\n# Orders\n" + "atom\n" * 5000)
    save(tmp_path / "legend.txt", "SIDEFILE")
    paths = [f"shapes/{n}.xyz" for n in ROWS]
    y, colour = np.where(ROWS % 4, "CLASS a", "CLASS b"), [f"CELL {n % 3}" for n in ROWS]
    save(tmp_path / "train.csv", frame(y=y, colour=colour, x=7654 + ROWS / 200, shape=paths))
    save(
        tmp_path / "task.toml",
        'train = "train.csv"\ntarget = "y"\nextras = ["legend.txt"]\nfiles.shape.train = "{shape}"',
    )
    dataset = load(Source(task=str(tmp_path)))
    brief = BRIEF.model_copy(update={"task": dataset.task, "preview": whole(dataset), "private": private})
    prompt = render(context(brief=brief), Templates())[0]["content"]
    assert [secret for secret in secrets if secret in prompt] == ([] if private else secrets)
    assert private or f"````text\n{brief.preview}\n````" in prompt
