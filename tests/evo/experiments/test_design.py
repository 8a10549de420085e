"""From the command's words to arms. Nothing is run."""

import pytest

from openmle.api.arms import arms_of
from openmle_evo.experiments.ablation.design import design
from openmle_gym.errors import InputError
from openmle_gym.source import Source

TASKS = [Source(task="wells"), Source(task="births")]


def designed(preset, *arms, tasks=TASKS, **flags):
    return design(tasks, *arms_of(preset, arms, {"model": ()} | flags, None))


def cells(batch):
    return [batch.settings_for(order) for order in batch.orders]


def differences(one, other):
    return {name for name, value in one if getattr(other, name) != value}


@pytest.mark.parametrize(
    ("preset", "setting"),
    [("crossover", "crossover"), ("memory", "recall"), ("priors", "priors"), ("ensemble", "ensemble")],
)
def test_a_preset_changes_one_thing(preset, setting):
    off, on = cells(designed(preset))[:2]
    assert differences(off, on) == {setting} and getattr(on, setting)


def test_crossover_is_tested_bare_interleaved_and_one_move_at_a_time():
    batch = designed("crossover", seeds="2")
    assert {(s.priors, s.tuning, s.bandit, s.in_flight, s.evals, s.wall) for s in cells(batch)} == {
        (False, False, False, 1, 50, None)
    }
    assert [order.folder for order in batch.orders[:5]] == [
        "no-crossover/wells.seed0",
        "crossover/wells.seed0",
        "no-crossover/births.seed0",
        "crossover/births.seed0",
        "no-crossover/wells.seed1",
    ]


def test_refinement_loops_are_compared_only_where_there_is_a_model(caplog):
    assert list(designed("strategies").arms) == ["sample", "greedy", "evo"]
    assert "need a language model" in caplog.text
    assert len(designed("strategies", model=("m",)).arms) == 7


def test_a_model_can_be_crossed_with_the_recipes():
    batch = designed("model-crossover", model=("recipes", "m"), base_url="http://127.0.0.1:1/v1")
    assert [(s.recipes, len(s.models), s.crossover) for s in cells(batch)[:4]] == [
        (True, 0, False),
        (True, 0, True),
        (False, 1, False),
        (False, 1, True),
    ]


def test_any_setting_can_make_an_arm(tmp_path):
    (tmp_path / "filed.toml").write_text("early_stop = false")
    batch = designed(
        "custom",
        "plain",
        "cool: temperature=0.2 strategy=critic",
        "model=b:7",
        str(tmp_path / "filed.toml"),
        model=("a",),
    )
    plain, cool, other, filed = cells(batch)[:4]
    assert (cool.strategy, cool.models[0].temperature, other.models[0].name) == ("critic", 0.2, "b:7")
    assert differences(plain, filed) == {"early_stop"}
    assert list(batch.contrasts) == ["cool vs plain", "model=b:7 vs plain", "filed vs plain"]


@pytest.mark.parametrize(
    ("words", "flags", "cause"),
    [
        (["crosover"], {}, "no preset crosover"),
        (["crossover"], {"priors": True}, "sets priors itself"),
        (["crossover", "a"], {}, "--arm goes with"),
        (["crossover"], {"tasks": TASKS * 2}, "named twice"),
        (["model-crossover"], {"model": ("a",)}, "give --model twice"),
        (["custom", "a"], {}, "at least two"),
        (["custom", "a", "b", "a"], {}, "different names"),
        (["custom", "a b", "a/b"], {}, "names that differ"),
        (["custom", "a", "b: tuning"], {}, "SETTING=VALUE"),
        (["custom", "a", "b: tunning=false"], {}, "Did you mean tuning"),
        (["custom", "a", "b: evals=9"], {}, "share evals"),
        (["custom", "a", "b: folds=2"], {}, "share folds"),
        (["custom", "a", "b: sandbox=none"], {}, "share sandbox"),
        (["custom", "a", "b: temperature=0"], {}, "this arm has none"),
        (["custom", "a", "b: strategy=reflexion"], {}, "reflexion needs a language model"),
    ],
)
def test_a_design_that_would_mislead_is_refused(words, flags, cause):
    with pytest.raises(InputError, match=cause):
        designed(*words, **flags)
