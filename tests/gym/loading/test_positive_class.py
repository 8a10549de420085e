import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score

from openmle_evo.prompts.render import Templates, render
from openmle_gym.errors import InputError
from tests.evo.llm.examples import BRIEF, context
from tests.gym.samples import frame, load_table, text_frame

ROWS = np.arange(120)
RARE = ROWS % 10 == 0
FRAUD = frame(y=np.where(RARE, "fraud", "ok"))


def prompt(dataset, **brief):
    brief = BRIEF.model_copy(update={"task": dataset.task, **brief})
    return render(context(brief=brief), Templates())[0]["content"]


def test_f1_and_average_precision_are_about_the_rarer_class(tmp_path):
    dataset, flagged = load_table(tmp_path, FRAUD, metric="f1"), ROWS % 4 == 0
    labels = np.array([dataset.task.classes.index("fraud" if each else "ok") for each in flagged])
    assert dataset.score(ROWS, labels) == pytest.approx(f1_score(RARE, flagged))
    assert any("positive class is 'fraud', the rarer" in note for note in dataset.notes)
    assert "The positive class is `fraud`" in prompt(dataset)
    dataset = load_table(tmp_path, FRAUD, metric="average_precision", test=FRAUD)
    expected = pytest.approx(average_precision_score(RARE, flagged))
    assert dataset.score(ROWS, flagged * 1.0) == expected and dataset.grade(flagged * 1.0).score == expected


@pytest.mark.parametrize(
    ("rare", "common", "options", "positive"),
    [
        (0, 1, {}, "1"),
        ("FALSE", "TRUE", {}, "TRUE"),
        ("no", "Yes", {}, "Yes"),
        (1, 2, {}, "1"),
        ("fraud", "ok", {"positive": "OK"}, "ok"),
        (0, 1, {"positive": 0}, "0"),
        ("fraud", "ok", {"metric": "auc"}, "ok"),
        ("fraud", "ok", {"metric": "auc", "positive": "fraud"}, "fraud"),
        ("fraud", "ok", {"reading_version": 1}, "ok"),
    ],
)
def test_the_positive_class_is_last_and_named(rare, common, options, positive, tmp_path):
    table = frame(y=np.where(RARE, rare, common))
    dataset = load_table(tmp_path, table, test=table.drop(columns="y"), **{"metric": "f1"} | options)
    assert dataset.task.classes[-1] == positive
    assert any(f"positive class is {positive!r}" in note for note in dataset.notes)
    if dataset.task.form == "label":
        assert list(text_frame(dataset.submission(dataset.y_true)).y) == list(table.y.astype(str))


def test_several_targets_share_their_rarer_class(tmp_path):
    table = FRAUD.assign(z=np.where(ROWS % 7, "ok", "fraud"))
    assert load_table(tmp_path, table, target=("y", "z"), metric="f1_micro").task.classes == ("ok", "fraud")


@pytest.mark.parametrize(("rare", "common", "number"), [("fraud", "ok", 1), ("spam", "ok", 2), (9, 10, 1)])
def test_a_private_prompt_numbers_the_positive_class_by_where_it_sorts(rare, common, number, tmp_path):
    dataset = load_table(tmp_path, frame(y=np.where(RARE, rare, common)), metric="average_precision")
    text = prompt(dataset, private=True)
    assert f"the probability that the class is `<class {number}>`" in text and f"`{rare}`" not in text


@pytest.mark.parametrize(("target", "cause"), [("y", "there are 'fraud', 'ok'"), ("colour", "two classes")])
def test_a_positive_class_that_cannot_be_is_refused(target, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        load_table(tmp_path, FRAUD, target=target, positive="red")
