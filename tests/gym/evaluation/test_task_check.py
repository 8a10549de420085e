import pytest
from click.testing import CliRunner

from openmle.cli.commands.task import task
from openmle_gym.errors import InputError
from openmle_gym.loading.importers import builtin
from openmle_gym.loading.load import load
from openmle_gym.source import Source
from tests.gym.miniatures import build
from tests.gym.samples import everything, frame, save

pytestmark = pytest.mark.usefixtures("cache")


def run(*arguments):
    return CliRunner().invoke(task, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("name", builtin.names())
@pytest.mark.slow
def test_built_in_tasks_are_listed_with_credit_and_are_sound(name):
    credit = builtin.task_config(name).credit
    assert credit
    assert credit in run("list").output
    result = run("check", name)
    assert (result.exit_code, result.output.count("\nok ")) == (0, 5)


def test_check_fails_on_a_column_that_gives_the_target_away(tmp_path):
    table = save(tmp_path / "t.csv", frame(paid=frame().y == "yes"))
    result = run("check", table, "--target", "y")
    assert result.exit_code == 1
    assert "FAIL  no column gives the target away: 'paid'" in result.output
    assert run("check", table, "--target", "y", "--drop", "paid").exit_code == 0


@pytest.mark.parametrize("column", ["Y", "verdict"])
def test_check_fails_on_an_extra_file_that_repeats_the_labels(column, tmp_path):
    save(tmp_path / "train.csv", frame())
    save(tmp_path / "notes.csv", frame().rename(columns={"y": column}))
    save(tmp_path / "task.toml", 'target = "y"\nextras = "notes.csv"')
    assert (
        f"FAIL  no label is visible: notes.csv has the labels in {column!r}" in run("check", tmp_path).output
    )


def test_check_fails_on_a_metric_that_a_shuffle_beats(tmp_path):
    code = "import numpy as np\n\ndef score(y_true, y_pred):\n    return y_pred.std() + np.abs(y_true - y_pred).mean() / 9"
    own = save(tmp_path / "own.py", code)
    result = run(
        "check",
        save(tmp_path / "t.csv", frame()),
        "--target",
        "x",
        "--metric",
        own,
        "--direction",
        "maximize",
    )
    assert "FAIL  the true answers score best" in result.output


@pytest.mark.parametrize(
    "name", ["births", "mlsp-2013-birds", "dog-breed-identification", "denoising-dirty-documents", "table"]
)
def test_new_writes_a_folder_that_is_the_same_task(name, tmp_path):
    options = {}
    if name == "table":
        name, options = save(tmp_path / "t.csv", frame().to_csv(sep=";", decimal=",")), {"target": "y"}
    elif name not in builtin.names():
        name = build(name, tmp_path)
    run("new", name, "--out", tmp_path / "new", *(["--target", "y"] if options else []))
    original, copy = load(Source(task=str(name), **options)), load(Source(task=str(tmp_path / "new")))
    assert copy.fingerprint == original.fingerprint
    if original.task.test_rows:
        guess = original.constant(everything(original))
        assert (copy.submission(guess), copy.grade(guess)) == (
            original.submission(guess),
            original.grade(guess),
        )


def test_new_overwrites_nothing(tmp_path):
    mine = save(tmp_path / "train.csv", "mine")
    with pytest.raises(InputError, match="already holds something"):
        run("new", "wells", "--out", tmp_path)
    assert mine.read_text() == "mine"
