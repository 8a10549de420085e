"""The size of Improve prompts as a run grows, and of edit replies against whole programs.

The real strategy, memory and recipes make the moves on the tuning tables. No program is run: scores and
failures are drawn at random, and plans and logs are as long as a talkative model's, so prompts are full.
The edits are those between each recipe Improve and its parent, each checked by parsing it.

    python scripts/benchmarks/prompts.py
"""

import asyncio
import tempfile
from difflib import SequenceMatcher
from importlib.metadata import version
from pathlib import Path
from random import Random
from statistics import mean, median

from tables import TUNING, Table

from openmle_evo.population import Population
from openmle_evo.prompts.render import Templates, render
from openmle_evo.prompts.replies import parse
from openmle_evo.proposers.recipes.proposer import Recipes
from openmle_evo.records.context import Brief, Context, Parent
from openmle_evo.records.node import Node
from openmle_evo.search import memory, static_checks
from openmle_evo.strategies.evo import Evo
from openmle_gym.briefing.preview import preview
from openmle_gym.loading.load import load
from openmle_gym.sandbox.base import Environment, Limits
from openmle_gym.source import Source
from openmle_gym.splits import plan

WINDOWS = {20: range(10, 30), 2000: range(1950, 2050)}
LIBRARIES = ("numpy", "pandas", "scipy", "scikit-learn", "lightgbm", "pyarrow", "joblib")
PLAN = "Add the ratios of the most related columns, and lower the learning rate to suit. "
LOG = "[100] valid's loss: 0.412345\n" * 100


def brief_for(table: Table) -> Brief:
    with tempfile.TemporaryDirectory() as folder:
        train = table.write(Path(folder)) / "train.csv"
        dataset = load(Source(task=str(train), target=table.target, id="row_id", metric=table.metric))
        return Brief(
            task=dataset.task,
            preview=preview(dataset, plan(dataset, 5, 0).folds[0]),
            environment=Environment(python="3.11", libraries={n: version(n) for n in LIBRARIES}, cores=2),
            limits=Limits(seconds=1800, memory=8 << 30),
            folds=5,
        )


async def improves(brief: Brief) -> list[tuple[Context, str]]:
    """The context of each Improve in a simulated run, with the program that it gave."""
    population, recipes, random = Population(brief.task), Recipes(lambda _: False), Random(0)
    strategy, codes, found = Evo(population), {}, []
    for number in range(WINDOWS[2000].stop):
        move = strategy.ask(recipes.accepts, [], random)
        context = Context(
            id=number,
            brief=brief,
            operator=move.operator,
            parents=[Parent(node=population.nodes[i], code=codes[i], log=LOG) for i in move.parents],
            cards=memory.cards(population, move),
            board=memory.board(population, move),
            drafts=number,
            seconds_left=36_000,
        )
        program = await recipes.propose(context)
        codes[number] = program.code
        score = random.random() if program.code and random.random() > 0.2 else None
        node = Node(
            id=number,
            operator=move.operator,
            parents=move.parents,
            status="ok" if score else "error" if program.code else "no_program",
            score=score,
            gain=score and population.gain(score, move.parents),
            family=static_checks.inspect(program.code).family,
            plan=PLAN * 5,
            signature="" if score else f"ValueError: could not convert column {random.randrange(9)} to float",
            decisions=program.decisions,
            seconds=60,
        )
        population.add(node)
        strategy.tell(node)
        if move.operator == "improve" and program.code:
            found.append((context, program.code))
    return found


def overhead(context: Context) -> int:
    whole = sum(len(message["content"]) for message in render(context, Templates()))
    return whole - len(context.brief.task.description) - len(context.parents[0].code)


def edit_ratio(context: Context, child: str) -> float:
    """Each edit quotes the changed lines, and as many before them as it needs to match only once."""
    old, new = context.parents[0].code.splitlines(), child.splitlines()
    reply = PLAN + "\n"
    for kind, first, last, start, end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind == "equal":
            continue
        # Edits apply in order, so the lines before this one are already the child's.
        before, search, replace = new[:start], old[first:last], new[start:end]
        after = old[last:]
        while not "".join(search).strip() or matches(search, new[:start] + old[first:]) > 1:
            if before:
                search, replace = [before[-1], *search], [before.pop(), *replace]
            else:
                search, replace = [*search, after[0]], [*replace, after.pop(0)]
        reply += "\n".join(["<<<<<<< SEARCH", *search, "=======", *replace, ">>>>>>> REPLACE\n"])
    assert parse(reply, context).code == child
    return len(reply) / len(f"{PLAN}\n```python\n{child}```")


def matches(part: list[str], lines: list[str]) -> int:
    return sum(lines[i : i + len(part)] == part for i in range(len(lines)))


def main() -> None:
    moves = [move for table in TUNING[::2] for move in asyncio.run(improves(brief_for(table)))]
    for node, window in WINDOWS.items():
        sizes = [overhead(context) for context, _ in moves if context.id in window]
        print(
            f"Improve prompts near node {node:,}, less description and code: "
            f"mean {mean(sizes):,.0f} characters, most {max(sizes):,} ({len(sizes)} prompts)"
        )
    ratios = [edit_ratio(*move) for move in moves]
    print(
        f"Edit replies over whole programs: median {median(ratios):.2f}, mean {mean(ratios):.2f} "
        f"({len(ratios):,} changes to programs of {mean(len(code) for _, code in moves):,.0f} characters)"
    )


if __name__ == "__main__":
    main()
