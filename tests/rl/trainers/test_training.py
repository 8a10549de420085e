import json
import os
import socket
import subprocess
import sys

import pytest

from openmle_evo.llm.profile import named
from openmle_evo.prompts.render import Templates
from openmle_rl.data.traces import Traces
from tests.command import Started, openmle, show, until
from tests.rl.tiny import GOOD, POOR, QUICK, make_model, make_task, needs_extra, reply

pytestmark = needs_extra


def history(model, name):
    state = json.loads((model / "trainer_state.json").read_text())
    return [entry[name] for entry in state["log_history"] if name in entry]


def short(folder):
    (folder / "short.toml").write_text("[trl]\nmax_completion_length = 12\n")
    return ["--config", folder / "short.toml"]


def chance(model, runs, expression):
    """That the model's first draft is exactly this program."""
    import torch

    from openmle_evo.llm.local import weights

    tokenizer = weights.tokenizer(str(model))
    prompt = Traces.gather([runs]).rows(named(str(model)).templates, False, 0)[0]["prompt"]
    whole = weights.tokens(
        tokenizer, [*prompt, {"role": "assistant", "content": reply(expression)}], reply=False
    )
    logits = weights.model(str(model), torch.float32)(torch.tensor([whole])).logits[0].detach()
    start = len(weights.tokens(tokenizer, prompt))
    return float(logits.softmax(1)[range(start - 1, len(whole) - 1), whole[start:]].prod())


def test_sft_lowers_the_loss_on_a_held_out_task_and_saves_a_standard_folder(taught):
    losses = history(taught, "eval_draft_loss")
    assert history(taught, "draft/valid")[-1] > 0.5 and len(history(taught, "loss")) == 80
    assert losses[-1] < losses[0] / 10
    assert {"config.json", "model.safetensors", "tokenizer.json", "README.md"} <= {
        path.name for path in taught.iterdir()
    }
    assert named(str(taught)).templates == Templates.compact() and len(named(str(taught)).trained_on) == 3
    assert list(taught.glob("tensorboard/events*"))


def test_grpo_survives_a_kill_and_favours_the_rewarded_program_which_a_search_then_finds(
    tmp_path, taught, runs
):
    out = tmp_path / "grpo"
    options = ["--steps", 14, "--group", 8, "--save-every", 2, "--learning-rate", 0.01, *QUICK]
    command = ["train", "grpo", runs, "--model", taught, "--out", out, *options, *short(tmp_path)]
    with Started(*command) as first:
        until(lambda: list(out.glob("checkpoints/*/trainer_state.json")) or first.poll(), 300)
        first.kill()
    (out / "checkpoints" / "checkpoint-13").mkdir()
    second = openmle(*command)
    assert "Carrying on from" in second.err and "Step 1 of" not in second.err and "draft/valid" in second.err
    assert len(history(out, "loss")) == 14 and history(out, "draft/reward")
    assert chance(out, runs, GOOD) > chance(taught, runs, GOOD) + 0.15
    assert chance(out, runs, POOR) < chance(taught, runs, POOR)

    task, run = make_task(tmp_path / "new", 104), tmp_path / "run"
    openmle(
        "search",
        task,
        "--model",
        "local:grpo",
        "--no-tuning",
        "--evals",
        3,
        *QUICK,
        "--out",
        run,
        cwd=tmp_path,
    )
    assert GOOD in (run / "best.py").read_text()
    assert show(run)["tokens"]["completion"] > 0


@pytest.mark.parametrize(
    ("processes", "flags", "rewards", "advantages"),
    [
        (1, ["--group", 4, "--no-entropic", "--no-sequence-ratio"], [1, None, 0, -1], [1, 0, 0, -1]),
        (1, ["--group", 3, "--moves", 2], [0, None, 1, 0.5, 0.5, 0.5], [-0.876, 0, 7.09, 0, 0, 0]),
        (2, ["--group", 16], [0] * 11 + [1] + [0] * 4, [-0.47] * 11 + [13.3] + [-0.47] * 4),
    ],
)
def test_the_advantage_in_the_loss_is_the_worked_one(
    tmp_path, base, runs, processes, flags, rewards, advantages
):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = [
        "train",
        "grpo",
        runs.parent / "task0",
        "--model",
        base,
        "--out",
        tmp_path / "out",
        "--steps",
        1,
        *flags,
    ]
    command += [*QUICK, *short(tmp_path), "--report-to", "none"]
    subprocess.run(
        [sys.executable, *launcher * (processes > 1), "-m", "tests.rl.watched", *map(str, command)],
        env=os.environ
        | {"NOTES": str(tmp_path / "notes"), "REWARDS": json.dumps(rewards), "GLOO_SOCKET_IFNAME": "lo"}
        | {"CUDA_VISIBLE_DEVICES": ""},  # Each process would need a GPU of its own.
        check=True,
    )
    (_, replies), *losses = map(json.loads, (tmp_path / "notes").read_text().splitlines())
    seen = {text: advantage for _, text, advantage, *_ in losses}
    assert [seen[text] for text in replies] == pytest.approx(advantages, rel=0.005)
    level = "token" if "--no-sequence-ratio" in flags else "sequence"
    assert {tuple(loss[3:]) for loss in losses} == {(rank, level) for rank in range(processes)}
    assert (tmp_path / "out" / "model.safetensors").exists()


def test_merging_keeps_updates_too_small_for_bfloat16():
    import torch

    from openmle_rl.trainers.session import rounded

    torch.manual_seed(0)
    for exact in (1.0005, -0.2501):
        kept = rounded(torch.full((100_000,), exact), torch.bfloat16)
        assert kept.double().mean().item() == pytest.approx(exact, abs=2e-5)


def test_examples_longer_than_the_context_are_refused_with_the_cure(tmp_path, runs):
    model = make_model(tmp_path / "model", context=32)
    refused = openmle(
        "train", "sft", runs, "--model", model, "--no-inject", "--out", tmp_path / "out", expect=2
    )
    assert "--max-length 32" in refused.err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "command", [["train", "sft", "--model", "any"], ["train", "grpo", "--model", "any"], ["train", "eval"]]
)
def test_a_missing_extra_is_named(tmp_path, runs, command):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    last = ["--model", "local:any"] if "eval" in command else ["--out", tmp_path / "out"]
    refused = openmle(*command, runs, *last, env={"PYTHONPATH": str(tmp_path)}, expect=2)
    assert refused.err.count("\n") == 1 and "pip install '.[rl]'" in refused.err
