import json

import pytest

from openmle_evo.journal import Journal
from openmle_evo.llm.profile import named
from openmle_evo.settings.search import Settings
from openmle_gym.loading.load import load
from openmle_gym.source import Source
from tests.command import openmle
from tests.rl.tiny import GOOD, POOR, QUICK, make_task, needs_extra, reply
from tests.scripted import Scripted


def test_models_get_the_same_moves_and_are_compared_operator_by_operator(runs):
    def script(request):
        if request.body["model"] == "strong":
            return reply(GOOD)
        return reply("oops" if request.body["seed"] % 2 else POOR)

    tasks = [runs / "0", runs / "1", runs.parent / "task2", runs.parent / "task3"]
    with Scripted(script, models=("weak", "strong")) as server:
        models = ["--model", "weak", "--model", "strong", "--base-url", server.url]
        report = json.loads(
            openmle("train", "eval", *tasks, *models, "--drafts", 6, "--moves", 2, *QUICK, "--json").out
        )
    asked = {
        name: sorted(r.prompt for r in server.requests if r.body["model"] == name)
        for name in ("weak", "strong")
    }
    assert asked["weak"] == asked["strong"]
    rows = {(row["operator"], row["model"]): row for row in report["operators"]}
    weak, strong = rows["draft", "weak"], rows["draft", "strong"]
    crashes = sum(r.body["seed"] % 2 for r in server.requests if r.operator == "draft") / 2
    assert (weak["valid"], strong["valid"]) == (pytest.approx(1 - crashes / 24), 1)
    assert strong["effects"]["skill"]["low"] > 0 and strong["skill"] > 0.9 and strong["tokens"] > 0
    assert rows["debug", "strong"]["beats_parent"] == 1 and rows["crossover", "strong"]["beats_parent"] == 0
    assert report["overall"][0]["skill"]["verdict"] == "better"


@needs_extra
def test_a_cycle_promotes_only_a_better_model_and_never_reports_on_the_tasks_that_it_used(
    tmp_path, base, runs
):
    tasks, dev, out = [runs.parent / "task0"], make_task(tmp_path / "dev", 104), tmp_path / "cycle"
    quick = 'sandbox = "local"\nworkers = 1\nfolds = 1\n'
    with Scripted(lambda request: reply(GOOD)) as server:
        (tmp_path / "cycle.toml").write_text(
            f"[search]\n{quick}tuning = false\nin_flight = 4\n"
            f'[[search.models]]\nname = "scripted"\nbase_url = "{server.url}"\n'
            f"[sft]\ninject = false\nprobe = 0\nlora = 0\nlearning_rate = 0.02\nsteps = 50\nbatch = 1\n"
            f"[grpo]\n{quick}steps = 1\ngroup = 2\n[eval]\n{quick}drafts = 6\nmoves = 0\n"
        )
        command = ["train", "cycle", *tasks, "--model", base, "--teacher", "scripted", "--evals", 6]
        command += ["--out", out, "--config", tmp_path / "cycle.toml"]
        assert "same data" in openmle(*command, "--dev", runs / "0", expect=2).err
        done = openmle(*command, "--dev", dev, "--rounds", 1)
    assert "Round 1: promoted" in done.out and (out / "best").resolve() == out / "round-1" / "grpo"

    # A second round that found no difference, as if the cycle had been killed just after it.
    verdict = json.loads((out / "round-1" / "development.json").read_text())
    verdict["overall"][0]["skill"]["verdict"] = "inconclusive"
    (out / "round-2").mkdir()
    (out / "round-2" / "development.json").write_text(json.dumps(verdict))
    assert "Round 2: not promoted" in openmle(*command, "--dev", dev, "--rounds", 2).out
    assert (out / "best").resolve() == out / "round-1" / "grpo"

    assert len(named(str(out / "best")).chosen_on) == 1
    for task, cause in ((tasks[0], "was trained on"), (dev, "was chosen on")):
        served = ["--model", out / "best", "--base-url", server.url]
        assert cause in openmle("train", "eval", task, *served, expect=2).err


def test_a_private_run_is_never_put_to_a_server(tmp_path):
    source = Source(task="penguins")
    dataset = load(source)
    Journal.create(tmp_path / "run", source, Settings(private=True), dataset.task, dataset.fingerprint)
    with Scripted(lambda _: "") as server:
        done = openmle(
            "train", "eval", tmp_path / "run", "--model", "scripted", "--base-url", server.url, expect=2
        )
    assert "private" in done.err and not server.requests
