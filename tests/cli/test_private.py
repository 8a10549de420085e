"""What reaches a model's server under --private, --goal and --dry-run. Every cell of the data is marked."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from openmle_evo.journal import Journal
from openmle_evo.prompts.render import Templates, render
from openmle_evo.records.move import Move
from openmle_evo.strategies.evo import Evo
from tests.command import openmle
from tests.scripted import Scripted, program

MARK = re.compile(r"Zqx|77317")
GOAL = "Mind the {{ rare }} colours."
WORKS = """\
import pandas as pd
train, test = pd.read_csv("input/train.csv"), pd.read_csv("input/test.csv")
print(train.to_string())
out = pd.read_csv("input/sample_submission.csv")
shares = pd.crosstab(train.colour, train.kind) + {}
out[shares.columns] = shares.div(shares.sum(axis=1), axis=0).loc[test.colour].to_numpy()
{}
out.to_csv("submission.csv", index=False)
"""
FAULTS = [
    "float(train.colour[0])",
    "raise type(train.colour[0], (Exception,), {})(train.weight[0])",
    "print(f'File \"/sandbox/program.py\", line {train.weight[0]}', flush=True); raise SystemExit(train.kind[0])",
    "out = out.drop(columns=out.columns[1])",
]


class Thorough(Evo):
    """Leaves no operator to chance: each proposer improves, and then crosses, as soon as it can."""

    def __init__(self, population):
        super().__init__(population, drafts=3)

    def _build(self, accepts, rng):
        elite = [node.id for node in self.population.elite() if accepts("crossover", [node])]
        made = {node.operator for node in self.population.nodes.values() if accepts("crossover", [node])}
        for operator, count in (("improve", 1), ("crossover", 2)):
            if operator not in made and len(elite) >= count:
                return Move(operator=operator, parents=elite[:count])
        return super()._build(accepts, rng)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("task")
    rng = np.random.default_rng(0)
    colours = rng.integers(3, size=150)
    kinds = np.where(rng.random(150) < 0.8, colours, rng.integers(3, size=150))
    columns = {
        "id": [f"Zqx{row}" for row in range(150)],
        "colour": [f"Zqx{colour}Error" for colour in colours],
        "weight": 773170 + rng.integers(10, size=150) + 1_000_000 * rng.integers(1, 99, size=150),
        "kind": [f"ZqxKind{kind}" for kind in kinds],
    }
    pd.DataFrame(columns).to_csv(folder / "train.csv", index=False)
    (folder / "description.md").write_text("One row is Zqx1Error.")
    return [folder, "--target", "kind", "--sandbox", "local", "--folds", 1, "--workers", 1, "--goal", GOAL]


@pytest.fixture(scope="module")
def searched(task, tmp_path_factory):
    home = tmp_path_factory.mktemp("private")
    (home / "own.py").write_text(WORKS.format(40, "assert 'ZqxKind0' in out"))
    (home / "settings.toml").write_text('start_from = "own.py"\nprivate = true\nbandit = false\n')
    faults = iter(FAULTS)

    def script(request):
        fault = "" if request.operator == "debug" else next(faults, "")
        return program(WORKS.format(1 + request.number, fault))

    with Scripted(script) as server:
        flags = [*task, "--model", "scripted", "--base-url", server.url, "--model", "recipes", "--evals", 24]
        own = ["--config", home / "settings.toml", "--strategy", f"{__file__}:Thorough"]
        openmle(
            "search", *flags, *own, "--out", home / "run", env={"PYTHONPATH": str(Path(__file__).parents[2])}
        )
        sent = list(server.requests)
        dry = openmle("search", *flags, "--private", "--dry-run", "--out", home / "dry")
        assert server.requests == sent and not (home / "dry").exists()
    with Journal.read(home / "run") as journal:
        yield journal, sent, dry.out


def test_no_marked_cell_is_sent_by_any_operator(searched):
    journal, sent, _ = searched
    assert {request.operator for request in sent} == {"draft", "improve", "debug", "crossover"}
    assert not [request.prompt for request in sent if MARK.search(str(request.body))]
    nodes = list(journal.nodes())
    assert {node.proposer for node in nodes} >= {"user", "recipes", "scripted"}
    for node in nodes:  # The marks were there to be leaked.
        assert MARK.search(journal.log(node.id) if node.proposer == "scripted" else journal.code(node.id))


def test_debug_still_learns_the_kind_and_line_of_a_failure(searched):
    prompts = "\n".join(request.prompt for request in searched[1] if request.operator == "debug")
    assert "Line 7: float(train.colour[0])\nValueError: could not convert string to float" in prompts
    assert "Invalid submission: its columns are not those of sample_submission.csv" in prompts


def test_a_journalled_move_renders_as_it_was_sent(searched):
    journal, sent, _ = searched
    moves = [journal.move(node.id) for node in journal.nodes() if node.proposer == "scripted"]
    assert [render(journal.context(move), Templates()) for move in moves] == [
        r.body["messages"] for r in sent
    ]


def test_templates_that_print_everything_find_no_cell_whoever_wrote_the_parents(searched):
    journal = searched[0]
    greedy = Templates(system="{{ brief }}", guidance="{{ brief }} {{ parents }} {{ cards }} {{ board }}")
    for node in journal.nodes():
        move = journal.move(node.id).model_copy(update={"operator": "debug", "parents": (node.id,)})
        context = journal.context(move)
        assert not MARK.search(str(render(context, greedy)))
        public = context.model_copy(update={"brief": context.brief.model_copy(update={"private": False})})
        assert MARK.search(str(render(public, greedy)))


def test_the_goal_is_in_every_prompt_as_it_was_typed(searched):
    assert all(GOAL in request.prompt for request in searched[1])


def test_a_dry_run_prints_the_prompt_that_a_search_sends(searched):
    _, sent, printed = searched

    def steady(text):  # Ray's share of memory follows what is free when it starts.
        return re.sub(r"[\d.]+ GiB", "", text)

    assert steady(sent[0].body["messages"][0]["content"]) in steady(printed)
    assert "# Your move: Draft" in printed
