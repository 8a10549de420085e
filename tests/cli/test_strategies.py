"""Every strategy through the real command, with a scripted model."""

import json
import re
import threading

import pytest

from openmle_evo.journal import Journal
from openmle_evo.prompts.render import Templates, render
from tests.command import Started, model, openmle, predicting, show, table, until
from tests.scripted import Scripted, program

EVALS = 6
PRINTED = "printed-by-the-program"


def script(request):
    """Replies depend on the request alone. A judge prefers the slope nearest to the true one."""
    slope = request.body["seed"] % 4000 / 1000
    match request.operator:
        case "critique":
            return "The slope is off.\nVerdict: revise"
        case "lesson":
            return f"A slope of {slope} may do."
        case "vote":
            slopes = dict(
                zip("ABC", map(float, re.findall(r"([\d.]+) \* test\.a", request.prompt)), strict=False)
            )
            return "Ranking: " + ", ".join(sorted(slopes, key=lambda label: abs(slopes[label] - 2)))
    crash = "assert False" if request.operator == "improve" and slope > 3 else ""
    return program(
        predicting(f"{slope} * test.a + test.b", f"print('-'.join({PRINTED.split('-')}))\n{crash}")
    )


def prompts(run):
    with Journal.read(run) as journal:
        tickets = [journal.move(id) for id in range(1, journal.last_move() + 1)]
        return [(ticket, render(journal.context(ticket), Templates())) for ticket in tickets]


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strategies")
    with Scripted(script) as server:
        arguments = [
            *table(folder),
            *model(server),
            "--seeds",
            1,
            "--evals",
            EVALS,
            "--folds",
            1,
            "--turns",
            0,
        ]
        done = openmle("ablate", "strategies", *arguments, "--out", folder / "out", "--json")
    report = json.loads(done.out)
    return report, {cell["arm"]: folder / "out" / cell["folder"] for cell in report["cells"]}, server


def test_every_loop_fires_within_the_same_number_of_nodes(compared):
    arms = {arm["name"]: arm for arm in compared[0]["arms"]}
    assert list(arms) == ["sample", "greedy", "evo", "self-refine", "critic", "reflexion", "autoreason"]
    assert {(arm["nodes"], arm["degenerate"]) for arm in arms.values()} == {(EVALS, False)}
    assert arms["autoreason"]["fired"]["vote"] == 6 and arms["reflexion"]["fired"]["lesson"] == 5


def test_every_token_is_counted_and_every_prompt_can_be_rendered_again(compared):
    report, runs, server = compared
    longer = runs["sample"].parents[1] / "sampling.more/sample/train.seed0"
    runs = runs | {"sample": longer}
    assert sum(sum(show(run)["tokens"].values()) for run in runs.values()) == server.tokens
    rendered = [json.dumps(messages) for run in runs.values() for _, messages in prompts(run)]
    assert sorted(rendered) == sorted(json.dumps(request.body["messages"]) for request in server.requests)
    for cell in report["cells"][1:]:
        with Journal.read(runs[cell["arm"]]) as journal:
            assert cell["cost"]["tokens"] == sum(one.tokens for one in (*journal.nodes(), *journal.answers()))


def test_sampling_is_carried_on_to_the_cost_of_each_method(compared):
    report = compared[0]
    tokens = {arm["name"]: arm["tokens"] for arm in report["arms"]}
    matched = {one["arm"]: one for one in report["sampling"]}
    assert {one["short"] for one in matched.values()} == {0}
    assert matched["autoreason"]["drafts"] == tokens["autoreason"] // (tokens["sample"] / EVALS) > 2 * EVALS


@pytest.mark.parametrize(
    ("arm", "sees"),
    [("sample", False), ("self-refine", False), ("autoreason", False), ("critic", True), ("reflexion", True)],
)
def test_only_the_loops_that_may_see_an_execution_do(compared, arm, sees):
    text = "\n".join(messages[1]["content"] for _, messages in prompts(compared[1][arm]))
    assert (
        (PRINTED in text) == bool(re.search(r"score \d|AssertionError|Status|Programs tried", text)) == sees
    )


def test_critiques_and_lessons_reach_the_next_prompt(compared):
    for arm, words in [("self-refine", "The slope is off."), ("reflexion", "may do.")]:
        assert words in prompts(compared[1][arm])[2][1][1]["content"]


def test_only_judges_are_cooled(compared):
    assert {(r.operator == "vote", r.body.get("temperature")) for r in compared[2].requests} == {
        (True, 0.3),
        (False, None),
    }


def test_a_loop_killed_between_two_votes_resumes_there(compared, tmp_path):
    killed = threading.Event()

    def stalling(request):
        if request.number == 5:
            killed.wait()
        return script(request)

    with Scripted(stalling) as server:
        arguments = [
            *table(tmp_path),
            *model(server),
            "--strategy",
            "autoreason",
            "--evals",
            EVALS,
            "--folds",
            1,
        ]
        with Started("search", *arguments, "--out", tmp_path / "run") as search:
            until(lambda: len(server.requests) == 6)
            search.kill()
            search.finish()
        killed.set()
        openmle("resume", tmp_path / "run")

    def steps(run):
        return [(t.question, t.operator, t.parents, t.critique) for t, _ in prompts(run)]

    assert steps(tmp_path / "run") == steps(compared[1]["autoreason"])
    assert server.requests[5].body == server.requests[6].body and server.requests[5].operator == "vote"
    assert len(server.requests) == len(steps(tmp_path / "run")) + 1


def test_a_loop_that_needs_a_model_says_so(tmp_path):
    refused = openmle("search", "wells", "--strategy", "critic", "--out", tmp_path / "run", expect=2)
    assert "critic needs a language model" in refused.err and not (tmp_path / "run").exists()


def test_stated_chances_are_accounted_for_and_can_skip_programs(tmp_path):
    def forecasting(request):
        if request.operator == "draft":
            return program(predicting(f"{request.number} * test.b"))
        assert "Chance:" in request.prompt
        slope, chance = [(2 - 1 / request.number, 90), (-request.number, 40), (-request.number, 10)][
            request.number % 3
        ]
        return program(predicting(f"{slope} * test.a + test.b")) + f"Chance: {chance}%"

    run = tmp_path / "run"
    with Scripted(forecasting) as server:
        arguments = [*table(tmp_path), *model(server), "--strategy", "greedy", "--skip-below", 0.2]
        openmle("search", *arguments, "--evals", 9, "--folds", 1, "--in-flight", 1, "--out", run)
    assert [(n["status"], n["seconds"] > 0) for n in show(run)["nodes"][3:]] == [
        ("ok", True),
        ("ok", True),
        ("skipped", False),
    ] * 2
    found = json.loads(openmle("revisions", run, "--json").out)
    assert found["forecasts"]["development"]["brier"] == pytest.approx((0.1**2 + 0.4**2) / 2)
    assert (found["transitions"][0]["stays_good"], found["transitions"][0]["not_run"]) == (4, 2)
    assert "No threshold qualifies" in openmle("revisions", run).out
    assert "share data" in openmle("revisions", run, "--final", run, expect=2).err
