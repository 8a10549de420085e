import numpy as np
import pandas as pd
import pytest

from openmle_evo.journal import Journal
from openmle_evo.proposers import priors
from openmle_evo.records.result import Result
from openmle_evo.settings.search import Settings
from openmle_gym.errors import InputError
from openmle_gym.loading.load import load
from openmle_gym.source import Source
from tests.command import openmle
from tests.evo.nodes import node
from tests.rl.tiny import Record, make_task

pytestmark = pytest.mark.slow


def frame(seed, names=("size", "weight", "colour", "y")):
    random = np.random.default_rng(seed)
    a, b = random.lognormal(size=(2, 1000))
    columns = [a, b, random.choice(["red", "blue"], 1000), a * b + random.normal(size=1000)]
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def saved(folder, table, target="y", **options):
    table.to_csv(folder / "table.csv", index=False, **options)
    return load(Source(task=str(folder / "table.csv"), target=target))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learnt")
    saved(folder, frame(0))
    search = ["--target", "y", "--evals", 14, "--folds", 1, "--workers", 1, "--no-priors"]
    openmle("search", folder / "table.csv", *search, "--out", folder / "run")
    openmle("priors", folder / "run", "--out", folder / "priors.json")
    return folder


def test_a_run_gives_recipes_and_a_note_for_other_data(folder, tmp_path):
    learnt = priors.read(folder / "priors.json")
    starts, (note,) = priors.retrieve(learnt, saved(tmp_path, frame(1, "pqry")))
    assert starts == list(learnt.priors[0].recipes) != []
    assert "regression, rmse, 1,000 rows" in note
    assert "%" in note


COPIES = {
    "the same": lambda table: table,
    "reordered": lambda table: table.sample(frac=1, random_state=0).iloc[:, ::-1],
    "with a column less": lambda table: table.drop(columns="colour").rename(columns={"size": "Size "}),
    "a renamed sample": lambda table: table.sample(60, random_state=0).set_axis(list("pqry"), axis=1),
    "renamed, with more rows": lambda table: pd.concat([frame(1), table]).set_axis(list("pqry"), axis=1),
}


@pytest.mark.parametrize("copy", COPIES)
def test_nothing_comes_from_a_copy_of_the_same_data(folder, tmp_path, copy):
    dataset = saved(tmp_path, COPIES[copy](frame(0)), float_format="%.12g")
    assert priors.retrieve(priors.read(folder / "priors.json"), dataset) == ([], ())


def test_the_nearest_priors_come_first(tmp_path):
    dataset = saved(tmp_path, frame(0))
    near = priors.MetaFeatures.of(dataset.task)
    changes = [{"kind": "binary"}, {"rows": 10**6}, {"columns": {"image": 1}}, {}]
    known = [
        priors.Prior(traits=near.model_copy(update=change), recipes=({"n": n},), note="", names=(1,), rows=())
        for n, change in enumerate(changes)
    ]
    assert priors.retrieve(priors.Priors(priors=known), dataset)[0] == [{"n": 3}, {"n": 0}, {"n": 1}]


@pytest.mark.parametrize("change", [{"kind": "binary"}, {"rows": 10**6}, {"columns": {"text": 1}}, {}])
def test_notes_come_only_from_like_tasks(change, tmp_path):
    dataset = saved(tmp_path, frame(0))
    traits = priors.MetaFeatures.of(dataset.task).model_copy(update=change)
    prior = priors.Prior(traits=traits, recipes=({"n": 1},), note="trees won.", names=(1,), rows=())
    starts, notes = priors.retrieve(priors.Priors(priors=(prior,)), dataset)
    assert starts and bool(notes) == (not change)


def test_a_note_tells_of_recipes_in_plain_words():
    first = {"family": "network", "levels": False, "learning_rate": 0.01, "effort": 1, "seed": 0}
    second = first | {"levels": True, "learning_rate": 0.005, "effort": 2, "seed": 3}
    nodes = {
        2: node(2, 1.0, proposer="recipes", decisions=first),
        3: node(3, 0.5, "improve", (2,), proposer="recipes", decisions=second, gain=0.5),
        4: node(4, 0.4, "improve", (3,), proposer="recipes", decisions={"family": "lightgbm"}, gain=0.1),
    }
    assert priors._note({"lightgbm": 0.75, "network": 0.25}, nodes, private=False) == (
        "the best ensemble gave 75% to LightGBM, 25% to a neural network. The changes that gained most: "
        "a neural network with repeated numbers as categories and with learning rate 0.005 and trained for longer"
        " | LightGBM in place of a neural network"
    )


def test_bad_input_is_refused_and_nothing_is_overwritten(folder, tmp_path):
    before = (folder / "table.csv").read_bytes()
    assert "overwritten" in openmle("priors", folder / "run", "--out", folder / "table.csv", expect=2).err
    assert (folder / "table.csv").read_bytes() == before
    with pytest.raises(InputError, match="holds no run"):
        priors.distil([tmp_path])
    with pytest.raises(InputError, match="not a file of priors"):
        priors.read(folder / "table.csv")
    Journal.create(tmp_path, Source(task="x"), Settings(), saved(tmp_path, frame(0)).task, "")
    with pytest.raises(InputError, match="not finished"):
        priors.distil([tmp_path])


@pytest.mark.parametrize("decisions", [{"count": 3}, {"family": "linear", "count": 3}])
def test_another_proposers_decisions_are_no_recipe(tmp_path, decisions):
    with Record(tmp_path / "run", make_task(tmp_path / "task")) as run:
        run.add("draft", "test.a", 2)
    with Journal.drive(run.folder) as journal:
        own = node(2, 1.0, proposer="neighbours", decisions=decisions, family="knn")
        for one in (own, node(3, 0.5, "improve", (2,), proposer="tuner", family="knn")):
            journal.add_node(one, "", "", b"", ())
        journal.set(state="finished", result=Result(members={2: 0.5, 3: 0.5}, score=0.5, estimate=None))
    (prior,) = priors.distil([run.folder]).priors
    assert prior.recipes == () and "100% to knn" in prior.note


def test_generic_names_do_not_keep_a_prior_from_other_data(tmp_path):
    with Record(tmp_path / "run", make_task(tmp_path / "task")) as run:
        run.add("draft", "test.a", 2)
    with Journal.drive(run.folder) as journal:
        journal.set(state="finished", result=Result(members={1: 1}, score=2, estimate=None))
    assert priors.retrieve(priors.distil([run.folder]), saved(tmp_path, frame(1, "abcy")))[1]
