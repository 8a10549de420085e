import asyncio

import pytest

from openmle_evo.proposers.recipes.modalities.tables import TABLES
from openmle_evo.proposers.recipes.proposer import Recipes
from openmle_evo.records.context import Context, Parent
from openmle_evo.records.node import Node
from openmle_evo.settings.search import Settings
from openmle_gym.task import Column
from tests.evo.proposers.recipes.bench import FAMILIES, LIBRARIES, TORCH, WEIGHTS, brief, dataset, table


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    frame, signal = table()
    return dataset(tmp_path_factory.mktemp("table"), frame.assign(y=signal)).task


def ask(task, operator="draft", parents=(), seen=lambda code: False, starts=(), libraries=LIBRARIES, **more):
    context = Context(id=9, brief=brief(task, libraries), operator=operator, parents=parents, **more)
    return asyncio.run(Recipes(seen, starts).propose(context))


def parent(program, status="ok", log=""):
    node = Node(id=1, operator="draft", status=status, proposer="recipes", decisions=program.decisions)
    return Parent(node=Node.model_validate_json(node.model_dump_json()), code=program.code, log=log)


def test_the_first_drafts_cover_the_families(task):
    families = [ask(task, drafts=count).decisions["family"] for count in range(len(TABLES))]
    assert families[0] == "lightgbm"
    assert set(families) == set(FAMILIES)


def test_only_installed_libraries_are_used(task):
    without = [name for name in LIBRARIES if name != "lightgbm"]
    for count in range(14):
        code = ask(task, drafts=count, seed=count, libraries=without).code
        assert code
        assert "lightgbm" not in code
    assert "need numpy, pandas and scikit-learn" in ask(task, libraries=["numpy"]).plan


def test_a_priors_recipe_is_drafted_early_less_what_the_task_does_not_allow(task):
    start = {"family": "forest", "splits": "best", "max_features": "os.system('x')", "images": "edges"}
    programs = [
        ask(task, drafts=count, starts=[start, {"family": "unknown"}])
        for count in range(Settings().first_drafts)
    ]
    (program,) = [program for program in programs if program.decisions.get("splits") == "best"]
    assert "os.system" not in program.code
    assert "images" not in program.decisions


def test_improve_changes_a_few_decisions_and_names_them(task):
    first = ask(task)
    children = [ask(task, "improve", (parent(first),), seed=seed) for seed in range(30)]
    assert len({child.code for child in children} - {first.code}) > 20
    for child in children:
        if child.decisions["family"] == "lightgbm":
            changed = {name for name, value in child.decisions.items() if value != first.decisions[name]}
            assert 1 <= len(changed - {"seed"}) <= 3
            assert all(name in child.plan for name in changed)


def test_crossover_takes_decisions_from_both_parents(task):
    drafted = (ask(task, drafts=count) for count in range(Settings().first_drafts))
    one, two, *_ = (program for program in drafted if program.decisions["family"] == "lightgbm")
    child = ask(task, "crossover", (parent(one), parent(two)))
    assert child.code not in (one.code, two.code, "")
    assert all(value in (one.decisions[name], two.decisions[name]) for name, value in child.decisions.items())


@pytest.mark.parametrize(
    ("status", "log", "name", "value"),
    [
        ("timeout", "", "effort", 0.1),
        ("out_of_memory", "", "effort", 0.1),
        ("error", 'File "sklearn/feature_extraction/text.py"\nValueError: empty vocabulary', "words", False),
        ("error", "OSError: libgomp.so.1: cannot open shared object file", "family", "forest"),
        ("error", "KeyError: 3", "codes", False),
    ],
)
def test_debug_answers_the_error(task, status, log, name, value):
    first = ask(task)
    assert first.decisions[name] != value
    assert ask(task, "debug", (parent(first, status, log),)).decisions[name] == value


def test_a_move_repeats_but_avoids_what_was_tried(task):
    first = ask(task)
    assert ask(task) == first
    assert ask(task, seen=first.code.__eq__).code not in (first.code, "")
    assert ask(task, seen=lambda code: True).code == ""


def test_programs_written_by_others_are_declined():
    recipes, node = Recipes(lambda code: False), Node(id=1, operator="draft", status="ok")
    assert recipes.accepts("draft", [])
    assert not recipes.accepts("improve", [node])
    own = node.model_copy(update={"proposer": "recipes", "decisions": {"family": "linear"}})
    assert recipes.accepts("improve", [own])
    for decisions in ({"count": 5}, own.decisions):
        other = node.model_copy(update={"proposer": "neighbours", "decisions": decisions})
        assert not recipes.accepts("improve", [other])
        assert not recipes.accepts("crossover", [own, other])


def test_debug_gives_up_a_backbone_that_is_too_slow(task):
    photos = task.model_copy(
        update={"columns": (Column(name="photo", type="image", distinct=300, missing=0),)}
    )
    context = Context(id=9, brief=brief(photos, TORCH, WEIGHTS), operator="draft")
    recipes = Recipes(lambda code: False)
    first = asyncio.run(recipes.propose(context))
    slow = {"operator": "debug", "parents": (parent(first, "timeout", "[In prepare_images]"),)}
    child = asyncio.run(recipes.propose(context.model_copy(update=slow)))
    assert first.decisions["images"] == WEIGHTS[0]
    assert child.decisions == first.decisions | {"images": "edges"}
