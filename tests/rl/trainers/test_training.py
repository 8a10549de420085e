import json
import os
import shutil
import socket
import subprocess
import sys
from itertools import compress

import pytest

from openmle_evo.llm.profile import named
from openmle_evo.prompts.render import Templates
from openmle_rl.data.traces import Traces
from tests.command import Started, openmle, show, until
from tests.rl.tiny import GOOD, POOR, QUICK, TEMPLATE, make_model, make_task, needs_extra, reply

pytestmark = needs_extra


def history(model, name):
    state = json.loads((model / "trainer_state.json").read_text())
    return [entry[name] for entry in state["log_history"] if name in entry]


def short(folder):
    (folder / "short.toml").write_text("[trl]\nmax_completion_length = 12\n")
    return ["--config", folder / "short.toml"]


def watched(folder, arguments, rewards, skills=(), processes=1):
    """Run GRPO into `folder`/out with dictated rewards and held-out skills, and return its notes."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launcher.append(f"--master-port={port}")
    command = ["train", "grpo", *arguments, "--out", folder / "out", *QUICK, "--report-to", "none"]
    subprocess.run(
        [sys.executable, *launcher * (processes > 1), "-m", "tests.rl.watched", *map(str, command)],
        env=os.environ
        | {"NOTES": str(folder / "notes"), "REWARDS": json.dumps(rewards), "SKILLS": json.dumps(skills)}
        | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},  # Each process would need its own GPU.
        check=True,
    )
    return [json.loads(line) for line in (folder / "notes").read_text().splitlines()]


def chance(model, runs, expression):
    """That the model's first draft is exactly this program."""
    import torch

    from openmle_evo.llm.local import weights

    tokenizer = weights.tokenizer(str(model))
    prompt = Traces.gather([runs]).rows(named(str(model)).templates)[0]["prompt"]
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
    command = [runs.parent / "task0", "--model", base, "--steps", 1, *flags]
    if processes > 1:
        command += ["--dev", runs / "1", "--dev-moves", 3]
    notes = watched(tmp_path, [*command, *short(tmp_path)], rewards, processes=processes)
    (_, replies), *losses = (note for note in notes if note[0] != "dev")
    assert [note[2] for note in notes if note[0] == "dev"] == [4, 4] * (processes > 1)
    seen = {text: advantage for _, text, advantage, *_ in losses}
    assert [seen[text] for text in replies] == pytest.approx(advantages, rel=0.005)
    level = "token" if "--no-sequence-ratio" in flags else "sequence"
    assert {tuple(loss[3:]) for loss in losses} == {(rank, level) for rank in range(processes)}
    assert (tmp_path / "out" / "model.safetensors").exists()


def test_grpo_saves_its_best_checkpoint_takes_more_steps_and_spares_reasoning_that_is_cut_off(tmp_path, runs):
    from safetensors.torch import load_file

    model, out = make_model(tmp_path / "model"), tmp_path / "out"
    no_system = "{{ raise_exception('No system role') if messages[0].role == 'system' }}"
    (model / "chat_template.jinja").write_text(
        no_system + TEMPLATE.replace("assistant:", "assistant:<think>")
    )
    # No reply ends in time, so only weight decay tells the checkpoints apart.
    (tmp_path / "cut.toml").write_text("[trl]\nmax_completion_length = 1\nweight_decay = 0.5\n")
    command = [
        runs,
        "--dev",
        runs / "1",
        "--dev-moves",
        6,
        "--model",
        model,
        "--config",
        tmp_path / "cut.toml",
    ]
    command += ["--group", 2, "--lora", 0, "--learning-rate", 0.1, "--save-every", 1]

    def kept():
        """The steps that have a checkpoint, each with whether it is the trained model."""
        saved = load_file(out / "model.safetensors")["lm_head.weight"]
        return {
            int(path.name.rpartition("-")[2]): saved.equal(
                load_file(path / "model.safetensors")["lm_head.weight"]
            )
            for path in out.glob("checkpoints/checkpoint-*")
        }

    watched(tmp_path, [*command, "--steps", 3], [1, -1], skills=[0, 9, 1, 2])
    assert kept() == {1: True, 3: False}
    notes = watched(tmp_path, [*command, "--steps", 4], [1, -1], skills=[20])
    assert kept() == {3: False, 4: True}
    assert len(history(out, "loss")) == 4 and len(history(out, "eval_skill")) == 5
    first, *later = (note[1] for note in notes if note[0] == "dev")
    assert later == [first] * 4
    assert [note[2] for note in notes if note[0] == "loss"] == [0] * 8
    assert (len(named(str(out)).trained_on), len(named(str(out)).chosen_on)) == (3, 1)

    options = ["--out", out, *QUICK]
    assert "already holds" in openmle("train", "grpo", *command, *options, "--steps", 4).err
    shutil.rmtree(out / "checkpoints")
    assert "no checkpoint" in openmle("train", "grpo", *command, *options, "--steps", 5, expect=2).err


CALLS = TEMPLATE.replace(
    "{{ message.content }}",
    "{{ message.content }}{% for call in message.tool_calls or [] %}[{{ call.function.arguments.code }}]{% endfor %}",
)
FORGETS = CALLS.replace(
    "{{ message.content }}", "{{ message.content if loop.last or not message.tool_calls }}"
)


@pytest.mark.parametrize(
    ("template", "learnt"),
    [(CALLS, ["Look.[1 + 1]</s>So.</s>"]), (FORGETS, ["Look.[1 + 1]</s>", "So.</s>"]), (TEMPLATE, None)],
)
def test_the_loss_covers_tool_calls_and_not_their_results(base, template, learnt):
    from openmle_evo.llm.local import weights
    from openmle_gym.errors import InputError
    from openmle_rl.trainers.sft import tokenised

    tokenizer = weights.tokenizer(str(base))
    tokenizer.chat_template = template
    call = {"type": "function", "function": {"name": "python", "arguments": {"code": "1 + 1"}}}
    row = {
        "prompt": [{"role": "user", "content": "Go."}],
        "completion": [
            {"role": "assistant", "content": "Look.", "tool_calls": [call]},
            {"role": "tool", "content": "2"},
            {"role": "assistant", "content": "So."},
        ],
    }
    if learnt is None:
        with pytest.raises(InputError, match="--no-tool-turns"):
            tokenised(tokenizer, row)
    else:
        sequences = tokenised(tokenizer, row)
        assert [tokenizer.decode(list(compress(*one.values()))) for one in sequences] == learnt
        assert "tool:2" in tokenizer.decode(sequences[-1]["input_ids"])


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
