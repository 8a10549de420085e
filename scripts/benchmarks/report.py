"""How long the report of a very large run takes to write and to open, and how large it is.

The journal is synthetic: the real strategy and memory choose the moves of a real task, and the real templates
make their prompts, but each program is its parent with a few numbers changed, and scores are drawn at random.
It needs Chromium on the PATH.

    python scripts/benchmarks/report.py [--nodes 20000] [--out DIR]
"""

import argparse
import re
import shutil
import tempfile
import time
from pathlib import Path
from random import Random

from playwright.sync_api import sync_playwright

from openmle.reports.html.report import write
from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.prompts.render import Templates, checksum, render
from openmle_evo.records.call import Call
from openmle_evo.records.context import Brief
from openmle_evo.records.move import MoveRecord
from openmle_evo.records.node import Node
from openmle_evo.search import memory
from openmle_evo.search.state import SearchState
from openmle_evo.settings.search import Settings
from openmle_gym.briefing.preview import preview
from openmle_gym.loading.load import load
from openmle_gym.sandbox.base import Environment, Limits
from openmle_gym.source import Source
from openmle_gym.splits import plan

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WORDS = "add drop ratio feature tree depth rate lower raise blend encode column fold loss the a of to".split()  # noqa: SIM905


def prose(rng: Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def synthesise(folder: Path, count: int) -> None:
    source, rng, templates = Source(task="titanic"), Random(0), Templates()
    dataset = load(source)
    brief = Brief(
        task=dataset.task,
        preview=preview(dataset, plan(dataset, 5, 0).folds[0]),
        environment=Environment(python="3.11", libraries={"pandas": "3.0"}, cores=2),
        limits=Limits(seconds=300, memory=4 << 30),
        folds=5,
    )
    Journal.create(folder, source, Settings(), dataset.task, dataset.fingerprint)
    with Journal.drive(folder) as journal:
        journal.add_templates(templates)
        state, brief_id = SearchState(journal, dataset.task), journal.add_brief(brief)
        population = state.population
        for id in range(1, count + 1):
            move = state.strategy.ask(lambda *_: True, [], rng)
            cards = tuple(node.id for node in memory.cards(population, move))
            board = memory.board(population, move)
            ticket = MoveRecord(
                **dict(move), id=id, proposer="model", brief=brief_id, cards=cards, board=board
            )
            journal.add_move(ticket)
            context = journal.context(ticket, brief)
            if context.parents:
                lines = context.parents[0].code.splitlines(keepends=True)
                code = "".join(re.sub(r"\d+", str(id), one) if rng.random() < 0.05 else one for one in lines)
            else:
                code = "".join(f"{rng.choice(WORDS)} = step('{prose(rng, 4)}', {n})\n" for n in range(90))
            thought, sent = prose(rng, 150), checksum(render(context, templates))
            tokens = {"prompt_tokens": 3000, "completion_tokens": 1200}
            journal.add_call(
                Call(move=id, model="model", checksum=sent, reply=code, reasoning=thought, **tokens)
            )
            score = 0.8 + 0.05 * id / (id + 500) + rng.gauss(0, 0.01) if rng.random() < 0.8 else None
            node = Node(
                id=id,
                operator=move.operator,
                parents=move.parents,
                proposer="model",
                status="error" if score is None else "ok",
                score=score,
                gain=score and population.gain(score, move.parents),
                family=rng.choice(["lightgbm", "linear", "forest"]),
                plan=prose(rng, 30),
                seconds=rng.uniform(1, 9),
                tokens=sum(tokens.values()),
                finished=2.0 * id,
            )
            log = "".join(f"[{n}] loss: {rng.random():.5f}\n" for n in range(20))
            state.commit(node, code, log, None)
        journal.set(state="finished")


def main(folder: Path, count: int) -> None:
    if not output_folder.kind_of(folder):
        synthesise(folder, count)
    began = time.perf_counter()
    path = write(folder)
    print(f"Written in {time.perf_counter() - began:.1f} s: {path.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for _ in range(3):
            page = browser.new_page()
            page.goto(path.absolute().as_uri(), timeout=0)
            ready = page.locator("body[data-ready]").get_attribute("data-ready", timeout=0)
            print(f"Every plot drawn and the best node shown after {float(ready) / 1000:.2f} s")
            page.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20_000)
    parser.add_argument("--out", type=Path, help="Keep the run here, or use the one that is.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.out or Path(scratch), arguments.nodes)
