import tomllib

import pytest

from openmle_evo.experiments.harness_tuning import editors, harness
from openmle_evo.experiments.harness_tuning.harness import Deletion, SettingEdit, TemplateEdit
from openmle_evo.prompts.render import Templates, render
from openmle_evo.settings.policy import Policy
from openmle_gym.errors import InputError
from tests.evo.experiments.harness_tuning.examples import edit_request
from tests.evo.llm.examples import context


def added(text, name="improve"):
    return TemplateEdit(name=name, replace=text)


def replaced(search, text, name="improve"):
    return TemplateEdit(name=name, search=search, replace=text)


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (added("Take the log of Room_Service."), "names 'Room_Service'"),
        (added("ROOM SERVICE matters most."), "names 'Room_Service'"),
        (added("Drop the column `model`."), "names 'model'"),
        (added("On voyage, use trees."), "names 'voyage'"),
        (added("When unsure, answer europa."), "names 'Europa'"),
        (added("{{ brief.preview }}"), "logic"),
        (added("{{ 'a' * 10**10 }}"), "logic"),
        (added("{% for _ in range(99999) %}{% endfor %}"), "logic"),
        (added("{% include 'improve' %}"), "logic"),
        (added("{{ task.metric"), "template is wrong"),
        (replaced('{% import "parts" as parts %}', ""), "logic"),
        (replaced("tail(400)", "tail(4000)"), "logic"),
        (replaced("nowhere", "here"), "occurs 0 times"),
        (replaced("be bolder", "be bolder"), "changes nothing"),
        (added("words " * 300), "longer than"),
        (added("Be brief.", "parts"), "not open"),
        (SettingEdit(name="folds", value=1), "not open"),
        (SettingEdit(name="sandbox", value=0), "not open"),
        (SettingEdit(name="crossover_share", value=1.5), "less than or equal to 1"),
        (SettingEdit(name="crossover_share", value=0.5), "changes nothing"),
        (SettingEdit(name="drafts", value=5), "changes nothing"),
        (SettingEdit(name="drafts", value=True), "takes values such as 3"),
        (Deletion(component="improve prompt"), "changes nothing"),
    ],
)
@pytest.mark.slow
def test_the_screen_refuses(edit, reason):
    with pytest.raises(InputError, match=reason):
        edit_request().screen([edit])


def test_ordinary_words_pass_and_reach_the_prompt():
    edits = [
        added("Try 7 kinds of model that suit {{task.metric}}."),
        replaced('{{ parts.memory("Related attempts", cards, board, detail) }}', "Think first."),
        SettingEdit(name="cards", value=1),
    ]
    edited, move = edit_request().screen(edits), context("improve")
    text = render(move, Templates(**edited.templates))[1]["content"]
    assert (
        text.endswith(f"Try 7 kinds of model that suit {move.brief.task.metric}.") and "Think first." in text
    )
    assert edited.cards == 1 and Policy(**tomllib.loads(harness.as_toml(edited))) == edited


def test_edits_that_cancel_out_or_exceed_the_rounds_budget_are_refused():
    there, back = (SettingEdit(name="cards", value=value) for value in (1, 3))
    with pytest.raises(InputError, match="same harness as start"):
        edit_request().screen([there, back])
    with pytest.raises(InputError, match="allows 1 to 1"):
        edit_request(round=10).screen([there, SettingEdit(name="board", value=False)])


def test_only_settings_that_make_a_difference_are_open():
    def names(**settings):
        record = edit_request(settings=settings).record
        return harness.editable_settings(record.start, record.plan.settings).keys()

    assert names() - names(folds=1, crossover=False) == {
        "early_stop",
        "stop_margin",
        "crossover_share",
        "distance_weight",
    }
    assert "recall" not in names() and "gain_weight" not in names(strategy="greedy")
    assert harness.SETTINGS.keys() == Policy.model_fields.keys() - {"templates"}
    for name, knob in harness.SETTINGS.items():
        assert [getattr(Policy(**{name: value}), name) for value in knob.values] == list(knob.values)


def test_edits_are_read_from_the_last_list_of_a_reply():
    reply = 'See [1] and [a]. Not [{"kind": "deletion", "component": "tuner"}] but\n```json\n[{"kind": "setting", "name": "board", "value": false}]\n``` [2]'
    assert editors.parse(reply) == (SettingEdit(name="board", value=False),)
    for bad in (
        "No edits.",
        '[{"kind": "setting", "name": "drafts", "value": NaN}]',
        '[{"kind": "shell"}]',
        '[{"kind": "template", "name": "draft", "replace": "\\ud800"}]',
    ):
        with pytest.raises(ValueError):
            editors.parse(bad)
