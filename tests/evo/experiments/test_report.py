"""From cells to findings, with values that can be worked out by hand."""

import re

import pytest

from openmle.reports.html.ablation import page
from openmle.reports.text import ablation
from openmle_evo.experiments.ablation import pairs, sampling
from openmle_evo.experiments.ablation.cells import Cell, Cost, CurvePoint
from openmle_evo.experiments.ablation.design import design
from openmle_evo.experiments.ablation.presets import PRESETS
from openmle_evo.experiments.ablation.report import report
from openmle_evo.settings.model import ModelSettings
from openmle_evo.settings.search import Settings
from openmle_gym.errors import InputError
from openmle_gym.source import Source

MODEL = {"recipes": False, "models": (ModelSettings(name="m"),)}


def cell(arm, skills, price=10, task="a", seed=0, split="", **fired):
    """Each node costs `price` tokens and a second, and leads the run unless its skill is None."""

    def cost(nodes):
        return Cost(nodes=nodes, tokens=nodes * price, sandbox_seconds=nodes, wall_seconds=nodes)

    steps = [CurvePoint(skill=skill, cost=cost(n)) for n, skill in enumerate(skills, 1) if skill is not None]
    best = steps[-1].skill if steps else -1
    return Cell(
        arm=arm, task=task, seed=seed, folder=f"{arm}/{task}.seed{seed}", split=split, rows=9, best=best,
        ensemble=best, cost=cost(len(skills)), completion_tokens=0, fired=fired, steps=steps,
    )  # fmt: skip


def batch(arms, contrasts=None):
    return design(
        [Source(task="a")], {name: Settings(**MODEL | changes) for name, changes in arms.items()}, contrasts
    )


def found(designed, cells, longer=()):
    return report(designed, pairs.complete(cells, designed.arms), {one.folder: one for one in longer}, {})


def effects(made):
    return {one.measure: one.effect and round(one.effect.difference, 9) for one in made.comparisons}


CROSSOVER = batch({"off": {"crossover": False}, "on": {}})
SAMPLING = batch({"sample": {"strategy": "sample"}, "critic": {"strategy": "critic"}})


def test_a_gain_that_was_only_bought_vanishes_at_equal_cost():
    made = found(
        CROSSOVER, [cell("off", [0.1, 0.2, 0.3, 0.4]), cell("on", [0.1, 0.3, 0.5, 0.7], 20, crossover=2)]
    )
    assert effects(made) == {"best": 0.3, "ensemble": 0.3, "equal_cost": -0.1}
    assert made.comparisons[-1].unit == "tokens"


def test_an_arm_whose_mechanism_never_fired_is_no_result():
    made = found(CROSSOVER, [cell("off", [0.1]), cell("on", [0.9], revision=5)])
    assert [arm.degenerate for arm in made.arms] == [False, True]
    assert set(effects(made).values()) == {None}
    assert "on is degenerate: crossover never fired" in ablation.account(made)
    assert "degenerate" in page(made)


def test_a_run_that_one_arm_lacks_is_left_out_of_all_and_tasks_weigh_the_same():
    cells = [cell(arm, [0.2], seed=seed, crossover=1) for arm in ("off", "on") for seed in (0, 1)]
    cells += [cell("off", [0.8], task="b"), cell("on", [None], task="b"), cell("on", [1.0], task="c")]
    made = found(CROSSOVER, cells)
    assert (made.tasks, made.pairs) == (("a", "b"), 3)
    assert [(arm.best, arm.failures) for arm in made.arms] == [
        (pytest.approx(0.5), 0),
        (pytest.approx(-0.4), 1),
    ]


def test_cells_on_different_splits_are_not_paired():
    with pytest.raises(InputError, match="split a differently"):
        found(CROSSOVER, [cell("off", [0.1], split="x"), cell("on", [0.1], split="y")])


def test_sampling_is_given_as_many_drafts_as_the_method_cost():
    cells = [cell("sample", [0.1, 0.2]), cell("critic", [0.1, 0.3], price=27, critique=1)]
    assert sampling.shortfalls(SAMPLING, pairs.complete(cells, SAMPLING.arms)) == {"sample/a.seed0": 5}
    made = found(SAMPLING, cells, [cell("sample", [0.1, 0.2, 0.3, None, 0.6])])
    assert effects(made) == {"best": 0.1, "ensemble": 0.1, "matched_sampling": -0.3}
    (critic,) = made.sampling
    assert (critic.cost, critic.drafts, critic.short, critic.reached) == (54, 5, 0, True)
    assert (critic.equivalent, critic.efficiency) == pytest.approx((30, 30 / 54), rel=0.02)


def test_where_sampling_fell_short_the_method_is_stopped_at_its_cost():
    made = found(SAMPLING, [cell("sample", [0.1, 0.2]), cell("critic", [0.1, 0.3], price=20, critique=1)])
    assert (made.sampling[0].short, made.sampling[0].reached) == (1, False)
    assert effects(made)["matched_sampling"] == -0.1
    assert re.search(r"fell short.*needs over 20\.0", ablation.account(made))


def test_two_by_two_gives_each_effect_and_their_interaction():
    preset = PRESETS["model-crossover"](["base", "tuned"])
    designed = batch(
        {name: {"crossover": c["crossover"]} for name, c in preset.arms.items()}, preset.contrasts
    )
    made = found(
        designed,
        [cell(arm, [s], crossover=1) for arm, s in zip(preset.arms, (0.1, 0.3, 0.4, 0.9), strict=True)],
    )
    best = [one.effect.difference for one in made.comparisons if one.measure == "best"]
    assert best == pytest.approx([0.2, 0.5, 0.3, 0.6, 0.3])


def test_names_stay_text_on_the_page_which_needs_nothing_else():
    name = "</script><img src=x onerror=alert(1)>"
    cells = [cell(arm, [0.1, n / 9], task=f"{name}{n}") for arm in ("plain", name) for n in range(3)]
    own = page(found(batch({"plain": {}, name: {}}), cells)).partition("<body>")[2]
    assert "<img" not in own and "&lt;img" in own
    assert "\\u003cimg" not in own  # Plotly would read that as a tag.
    assert own.count("Plotly.newPlot") == own.count("</script>") == 5
    assert not re.search(r'<[^<>]* (src=|href=(?!"\./[^"<>]*/report.html"))', own)
