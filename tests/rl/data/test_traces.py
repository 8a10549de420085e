import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from openmle_evo.journal import Journal
from openmle_evo.prompts.compose import compose
from openmle_evo.prompts.render import Templates
from openmle_evo.prompts.replies import parse
from openmle_evo.records.node import Program
from openmle_rl.data import trace_files
from openmle_rl.data.traces import Traces
from openmle_rl.settings import TraceSettings
from tests.command import model, openmle, predicting
from tests.evo.llm.examples import context
from tests.rl.tiny import GOOD, QUICK, Record, make_task, needs_extra, reply
from tests.scripted import Reply, Scripted

pytestmark = pytest.mark.slow

ANY_SKILL = TraceSettings(min_skill=-1)


@pytest.fixture
def task(tmp_path):
    return make_task(tmp_path / "task")


def exported(tmp_path, *arguments):
    command = openmle("traces", *arguments, "--out", tmp_path / "traces.jsonl")
    return command, [json.loads(line) for line in (tmp_path / "traces.jsonl").read_text().splitlines()]


def test_good_drafts_and_gains_are_kept_with_their_debug_chains(tmp_path, task):
    with Record(tmp_path / "run", task) as run:
        drafts = [run.add("draft", f"test.a * {n}", score) for n, score in enumerate([9, 5, 4, 3, 3, 2])]
        gain = run.add("improve", "test.b", 1, drafts[-1])
        run.add("improve", "test.b * 2", 2, drafts[-1])
        chain = [run.add("improve", "oops", None, gain)]
        chain.append(run.add("debug", "oops2", None, chain[-1]))
        chain.append(run.add("debug", "test.b * 3", 0.5, chain[-1]))
        run.add("debug", "test.b * 4", 7, run.add("improve", "oops3", None, gain))
        run.add("crossover", "test.b * 5", 1.5, gain, drafts[1])
        crossed = run.add("crossover", "test.b * 6", 0.9, gain, drafts[1])
    traces = Traces.gather([run.folder], settings=ANY_SKILL)
    assert [trace.node.id for trace in traces.kept] == [*drafts[1:3], *drafts[4:], gain, *chain, crossed]
    assert traces.dropped == {"weaker or tied draft": 2, "no gain": 3, "failed": 1}
    assert all(parse(trace.reply, trace.context).code == trace.code for trace in traces.kept)


@pytest.fixture
def mixed(tmp_path, task):
    """A run with moves of every worth. A constant guess scores about 2.2."""
    with Record(tmp_path / "run", task) as run:
        first = run.add("draft", "test.a", 1.5)
        run.add("draft", "test.a * 9", 9)
        run.add("improve", "test.a * 2", 1, first)
        run.add("improve", "test.a * 3", 1.75, first)
        run.add("improve", "test.a * 1.9", 1.25, first, proposer="tuner")
        run.add("debug", "test.b", 0.5, run.add("improve", "oops", None, 3))
    return run.folder


def test_nudges_and_programs_no_better_than_a_guess_are_left_out_unless_asked_for(mixed):
    traces = Traces.gather([mixed])
    assert traces.dropped == {"below --min-skill": 1, "no gain": 1, "hyperparameter move": 1}
    assert "Validation: none, as that takes 4 tasks" in traces.account()
    names = ("node", "score", "gain", "proposer", "parents")
    assert [[row[name] for name in names] for row in traces.rows(Templates())] == [
        [1, 1.5, None, "teacher", []],
        [3, 1, 0.5, "teacher", [1]],
        [6, None, None, "teacher", [3]],
        [7, 0.5, 0.5, "teacher", [6]],
    ]
    assert Traces.gather([mixed], settings=TraceSettings(nudges=True, min_skill=-1)).dropped == {"no gain": 1}


def test_a_pair_is_a_good_reply_and_a_worse_one_to_the_same_prompt(tmp_path, mixed):
    _, rows = exported(tmp_path, mixed, "--format", "pairs")
    assert [(row["score"], row["rejected_score"]) for row in rows] == [(1.5, 9), (1, 1.75)]
    with Journal.read(mixed) as journal:
        for row in rows:
            move = journal.context(journal.move(row["node"]))
            codes = [parse(row[side][0]["content"], move).code for side in ("chosen", "rejected")]
            assert codes == [journal.code(row["node"]), journal.code(row["rejected_node"])]
            assert "completion" not in row


def test_every_move_can_be_had_with_the_reason_to_drop_it_and_read_back(tmp_path, mixed):
    _, rows = exported(tmp_path, mixed, "--format", "all")
    reasons = ["", "below --min-skill", "", "no gain", "hyperparameter move", "", ""]
    assert [row["dropped"] for row in rows] == reasons
    assert len(trace_files.read([tmp_path / "traces.jsonl"], [], None)) == 7


def test_duplicates_go_and_no_operator_swamps_the_others(tmp_path, task):
    with Record(tmp_path / "run", task) as run:
        first, second = run.add("draft", "test.a", 99), run.add("draft", "test.b", 98)
        run.add("crossover", "test.a + test.b", 97, first, second)
        for n in range(20):
            run.add("improve", f"test.a * {n}", n, first)
    shutil.copytree(run.folder, tmp_path / "again")
    traces = Traces.gather([run.folder, tmp_path / "again"], settings=ANY_SKILL)
    assert "Kept 11: 1 crossover, 2 draft, 8 improve." in traces.account()
    assert (traces.dropped["duplicate"], traces.dropped["over its operator's share"]) == (21, 12)


def test_tasks_are_split_whole_and_excluded_by_their_data_under_any_name(tmp_path, runs):
    command, rows = exported(tmp_path, runs, "--no-inject")
    (held_out,) = {row["task"] for row in rows if row["split"] == "validation"}
    assert f"Validation: 2 of those kept, from {held_out}." in command.out
    assert sorted(split for _, split in {(row["task"], row["split"]) for row in rows}) == [
        *["train"] * 3,
        "validation",
    ]
    renamed = shutil.copytree(runs.parent / "task2", tmp_path / "renamed")
    command, rows = exported(tmp_path, runs, "--no-inject", "--exclude", renamed, "--exclude", runs / "0")
    assert {row["task"] for row in rows} == {"task1", "task3"}
    assert "4 evaluation task" in command.out


def test_a_trace_is_the_prompt_that_was_sent_and_the_reply_that_came(tmp_path, task):
    def script(request):
        return Reply(reply(f"test.a * {1 + request.number / 10}"), reasoning="Hmm.")

    with Scripted(script) as server:
        openmle(
            "search",
            task,
            *model(server),
            "--turns",
            0,
            *QUICK,
            "--evals",
            5,
            "--no-early-stop",
            "--out",
            tmp_path / "run",
        )
    rows = Traces.gather([tmp_path / "run"], settings=TraceSettings(reasoning=True)).rows(Templates())
    assert [row["prompt"] for row in rows] == [request.body["messages"] for request in server.requests]
    assert rows[0]["completion"] == [
        {"role": "assistant", "content": reply("test.a * 1.0"), "reasoning_content": "Hmm."}
    ]
    assert "Hmm." not in str(exported(tmp_path, tmp_path / "run", "--no-inject")[1])


@pytest.mark.parametrize("teacher", ["recipes", "primer"])
def test_runs_without_a_model_teach_too_and_injected_faults_really_failed(tmp_path, task, teacher):
    openmle("search", task, "--model", teacher, *QUICK, "--evals", 12, "--out", tmp_path / "run")
    with Journal.read(tmp_path / "run") as journal:
        assert {node.status for node in journal.nodes()} <= {"ok", "stopped"}
    _, rows = exported(tmp_path, tmp_path / "run", *QUICK)
    injected = [row for row in rows if row["injected"]]
    assert {row["operator"] for row in injected} == {"debug"} and len(injected) < len(rows)
    for row in injected:
        log = row["prompt"][1]["content"].partition("Its output:")
        assert "Error" in log[2] or "submission" in log[0].partition("## The program")[0]
        assert "<<<<<<< SEARCH" in row["completion"][0]["content"]


def test_a_run_whose_data_is_gone_still_gives_its_own_traces(tmp_path, task):
    with Record(tmp_path / "run", task) as run:
        for n in range(4):
            run.add("draft", f"test.a * {n}", n)
    shutil.rmtree(task)
    command, rows = exported(tmp_path, run.folder)
    assert len(rows) == 4 and "No faults were injected" in command.err


@pytest.mark.parametrize("command", [["traces"], ["train", "sft", "--model", "any"]])
def test_no_usable_traces_is_refused_with_the_cause(tmp_path, task, command):
    with Record(tmp_path / "run", task) as run:
        run.add("draft", "oops", None)
    refused = openmle(*command, run.folder, "--out", tmp_path / "out", expect=2)
    assert "no usable traces (1 failed)" in refused.err and not (tmp_path / "out").exists()


def test_traces_never_overwrite_another_kind_of_file(task, runs):
    openmle("traces", runs, "--out", task / "train.csv", expect=2)
    assert (task / "train.csv").read_text().startswith("id,")


@needs_extra
def test_the_datasets_library_loads_the_file(tmp_path, runs):
    import datasets

    _, rows = exported(tmp_path, runs, "--no-inject", "--reasoning")
    loaded = datasets.Dataset.from_json(str(tmp_path / "traces.jsonl"), cache_dir=str(tmp_path))
    assert loaded.to_list() == rows and rows[0]["completion"][0]["content"] == reply(GOOD)


LINES = st.lists(st.sampled_from(["a = 1", "b = 2", "", "    c = 3", "d = '```'", "======="]), max_size=12)


@settings(derandomize=True, deadline=None)
@given(LINES, LINES)
def test_any_change_becomes_a_reply_that_parses_back(before, after):
    parent, code = (predicting("1", "\n".join(lines)) for lines in (before, after))
    move = context("improve", code=parent)
    assert parse(compose(Program(code=code, plan="A plan."), move), move).code == code


def test_a_private_runs_injected_faults_show_the_program_that_is_repaired(tmp_path, task):
    with Record(tmp_path / "run", task, private=True) as run:
        for n in range(4):
            run.add("draft", f"test.a * {n}", n)
    (row,) = (row for row in exported(tmp_path, run.folder, *QUICK)[1] if row["injected"])
    prompt = row["prompt"][1]["content"]
    assert "test.a *" in prompt and "program is withheld" not in prompt
