"""What a task that a model's code wrote may not hold."""

import pytest

from openmle_gym.evaluation.built_task import faults

ROWS = "id,x,y,note\n" + "".join(f"{n},{n * 7 % 11},{n % 2},NOTE\n" for n in range(60))
NOTES = '[files.text]\ntrain = "{note}"'


def written(tmp_path, config="", note="note.txt", **files):
    folder = tmp_path / "task"
    folder.mkdir()
    (tmp_path / "private.txt").write_text("not the task's")
    files |= {
        "task.toml": f'target = "y"\n{config}',
        "train.csv": ROWS.replace("NOTE", note),
        "note.txt": "words",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def test_a_sound_task_has_no_faults(tmp_path):
    assert faults(written(tmp_path, NOTES)) == []


@pytest.mark.parametrize(
    ("config", "files", "fault"),
    [
        ("", {"metric.py": "print()"}, "is code"),
        ("", {"more.zip": ""}, "an archive"),
        ("", {".envrc": ""}, "hidden"),
        ('hook = "pets"', {}, "no hook"),
        ('weights = "some/model"', {}, "no weights"),
        ('metric = "../metric.py:score"', {}, "built-in metric"),
        ('test = "../private.txt"', {}, "outside"),
        ('[files.text]\ntrain = "../{note}"', {}, "outside"),
        ('extras = "labels.csv"', {"labels.csv": "y\n1\n"}, "no label is visible"),
        ("not TOML", {}, "task.toml"),
    ],
)
def test_faults_are_named(tmp_path, config, files, fault):
    assert fault in faults(written(tmp_path, config, **files))[0]


@pytest.mark.parametrize("note", ["../private.txt", "{}/private.txt", "../missing.txt"])
def test_a_cell_can_name_no_file_outside_the_folder(tmp_path, note):
    folder = written(tmp_path, NOTES, note.format(tmp_path))
    assert faults(folder) == ["a cell names a file outside the task's folder"]
