"""Moves that take turns: the real loop and a scripted server, with the tool's code in a real sandbox."""

import asyncio
import json

import pytest

from openmle_evo.journal import Journal
from openmle_evo.prompts import tool
from openmle_evo.prompts.render import Templates
from openmle_evo.storage.summary import of_node
from openmle_gym.evaluation.evaluator import Evaluator
from openmle_rl.data import trace_files
from openmle_rl.data.traces import Traces
from openmle_rl.settings import TraceSettings
from tests.evo import inprocess
from tests.gym.sandbox.boxes import opened, prepared
from tests.scripted import MODEL, Reply, Scripted, error, program, python

pytestmark = pytest.mark.slow
ANSWER = program("2 * test.a + test.b")
PICTURE = "from PIL import Image\nImage.new('RGB', (9, 9)).save('a.png')"


@pytest.fixture(scope="module")
def evaluator():
    with opened(prepared("local")) as box:
        yield Evaluator(box.sandbox)


class Pool(inprocess.Pool):
    def __init__(self, evaluator):
        super().__init__()
        self.evaluator, self.turns = evaluator, []

    async def turn(self, turn, dataset, rows, limits, name, usage):
        self.turns.append(turn.code)
        return await asyncio.to_thread(self.evaluator.turn, turn, dataset, rows, limits)


@pytest.fixture
def search(tmp_path, evaluator):
    """Run one move against a script, or against these replies in turn. Gives the server and the first node."""

    def search(*replies, script=None, model=None, **options):
        with Scripted(script or (lambda request: replies[request.number])) as server:
            models = [{"name": MODEL, "base_url": server.url, **(model or {})}]
            options = {"evals": 1, "folds": 1, "models": models, **options}
            search.pool = Pool(evaluator)
            search.summary = inprocess.search(
                tmp_path / "run", inprocess.line(tmp_path), pool=search.pool, **options
            )
        return server, of_node(tmp_path / "run", 1)

    return search


def test_a_conversation_only_grows_and_its_last_turn_asks_for_the_program(search, tmp_path):
    first = python("open('note', 'w').write('kept')", reasoning="Let me look.")
    server, node = search(first, python("print(open('note').read())", stream=False), ANSWER, turns=2)
    one, two, three = (request.body for request in server.requests)
    for earlier, later in ((one, two), (two, three)):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
        assert later["tools"] == earlier["tools"] and "tool_choice" not in later
    assert (
        "load_training" in one["messages"][0]["content"]
        and "at most 2 times" in one["messages"][1]["content"]
    )
    said, result = two["messages"][2:]
    assert (said["reasoning_content"], result["tool_call_id"]) == (
        "Let me look.",
        said["tool_calls"][0]["id"],
    )
    assert "Calls left: 1" in result["content"]
    assert server.requests[2].results[1].startswith("kept\n\n[No calls are left")
    assert (node["status"], node["tokens"]) == ("ok", server.tokens)
    assert node["tool_seconds"] == sum(turn["seconds"] for turn in node["turns"]) > 0
    with Journal.read(tmp_path / "run") as journal:
        assert journal.tool_files(1) == b""


def test_a_trace_holds_the_conversation_as_it_was_sent(search, tmp_path):
    server, _ = search(python("print(1)", "print(2)"), python("print(3)"), ANSWER, turns=4)
    sent, runs = server.requests[-1].body, [tmp_path / "run"]
    traces = Traces.gather(runs, settings=TraceSettings(min_skill=-1))
    (row,) = traces.rows(Templates())
    (tmp_path / "traces.jsonl").write_text(json.dumps(row | {"prompts": "full"}))
    for found in (row, *trace_files.read([tmp_path / "traces.jsonl"], [], None)):
        *turns, answer = found["prompt"] + found["completion"]
        assert [(one["role"], one["content"]) for one in turns] == [
            (one["role"], one["content"] or "") for one in sent["messages"]
        ]
        assert turns[-2]["tool_calls"][0]["function"]["arguments"] == {"code": "print(3)"}
        assert (answer["content"], found["tools"]) == (ANSWER.strip(), sent["tools"])
    single = Traces.gather(runs, settings=TraceSettings(min_skill=-1, tool_turns=False))
    for (row,) in (single.rows(Templates()), traces.rows(Templates.compact())):
        assert (row["completion"], row["tools"]) == ([{"role": "assistant", "content": ANSWER.strip()}], [])


def test_several_calls_in_one_reply_run_in_order_while_turns_are_left(search):
    calls = python("open('a', 'w').write('one')", "print(open('a').read())", "print('three')")
    server, node = search(calls, ANSWER, turns=2)
    first, second, third = server.requests[1].results
    assert (first, second) == ("3", "one") and third.startswith("Not run")
    assert (len(search.pool.turns), node["status"]) == (2, "ok")


def test_malformed_calls_are_explained_and_are_sent_back_well_formed(search):
    calls = (
        ("python", '{"code": "print('),
        ("python", '{"code": 7}'),
        ("python", "[]"),
        ("shell", '{"code": "1"}'),
    )
    server, node = search(Reply(None, tool_calls=calls), ANSWER)
    assert ["JSON object" in result for result in server.requests[1].results] == [True] * 4
    assert all(
        json.loads(call["function"]["arguments"])
        for call in server.requests[1].body["messages"][2]["tool_calls"]
    )
    assert (search.pool.turns, node["status"]) == ([], "ok")


def test_a_model_that_never_stops_calling_is_stopped(search):
    server, node = search(script=lambda request: python("1"), turns=1)
    assert [request.body.get("tool_choice") for request in server.requests] == [None, None, "none"]
    assert (len(search.pool.turns), node["status"]) == (1, "no_program")


def test_a_tool_that_hangs_or_floods_is_cut_short(search, monkeypatch):
    monkeypatch.setattr(tool, "SHORTEST_TURN", 1)
    deaf = "import signal, time\nsignal.signal(signal.SIGALRM, signal.SIG_IGN)\ntime.sleep(600)"
    server, node = search(python(deaf), python("while True: print('x' * 999)"), ANSWER, fit_seconds=0.1)
    hung, flooded = server.requests[2].results
    assert "time limit" in hung and "time limit" in flooded
    assert len(flooded) < 9000 and node["status"] == "ok"


def test_a_tools_long_output_is_shortened(search):
    server, _ = search(python("print('x' * 999_999)"), ANSWER)
    (flooded,) = server.requests[1].results
    assert "bytes left out" in flooded and len(flooded) < 9000


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        error(404, "No endpoints found that support tool use."),
        error(500, "tools param requires --jinja flag"),
        error(422, "Invalid request"),
    ],
)
def test_a_server_that_refuses_tools_is_asked_once_and_then_told_nothing_of_them(search, refusal):
    def script(request):
        return refusal if "tools" in request.body else program(f"test.a * {request.number}")

    server, node = search(script=script, evals=2)
    assert ["python tool" in request.prompt for request in server.requests] == [True, False, False]
    assert node["status"] == "ok"


def test_a_refusal_in_one_conversation_costs_only_that_move_its_tool(search):
    replies = python("1"), error(400, "tool_use_failed"), ANSWER, program("test.a")
    server, node = search(*replies, evals=2)
    assert ["tools" in request.body for request in server.requests] == [True, True, False, True]
    assert node["status"] == "ok"


def test_a_move_whose_tool_calls_come_back_empty_is_asked_for_without_the_tool(search):
    server, node = search(script=lambda request: "" if "tools" in request.body else ANSWER)
    assert ["tools" in request.body for request in server.requests] == [True, True, True, False]
    assert node["status"] == "ok"


def test_pictures_are_shown_until_the_server_refuses_them(search):
    again = PICTURE.replace("a.png", "b.png")
    server, node = search(
        python(PICTURE), error(400, "This is not a multimodal model"), python(again), ANSWER
    )
    shown = ["data:image/jpeg;base64," in json.dumps(request.body) for request in server.requests]
    assert shown == [False, True, False, False]
    assert "cannot be shown" in server.requests[3].results[1] and node["status"] == "ok"


@pytest.mark.parametrize(
    "options",
    [
        {"turns": 0},
        {"private": True},
        {"model": {"prompts": "compact"}},
        {"budget": 15},
        {"max_tokens": 20_000},
    ],
)
def test_no_tool_is_offered_where_it_is_off_or_could_not_be_afforded(search, options, monkeypatch):
    inprocess.FastClock(monkeypatch)
    server, node = search(ANSWER, **options)
    assert "tools" not in server.requests[0].body and "python tool" not in server.requests[0].prompt
    assert node["status"] == "ok"


def test_turns_end_while_the_cap_can_still_pay_for_the_program(search):
    def script(request):
        return ANSWER if "No calls are left" in request.prompt else python("print('x' * 7000)")

    server, node = search(script=script, turns=50, max_tokens=100_000)
    assert node["status"] == "ok" and 1 < len(node["turns"]) < 50 and server.tokens <= 100_000


def test_turns_end_when_the_move_has_had_its_share_of_the_time(search):
    server, _ = search(python("import time\ntime.sleep(1)"), ANSWER, sandbox_budget=31, fit_seconds=1)
    assert "Time left in the search: 31 s. No calls are left" in server.requests[1].results[0]


def test_cached_prompt_tokens_have_their_own_price(search, tmp_path):
    prices = {"input_price": 10, "cached_input_price": 1, "output_price": 0}
    search(python("1"), Reply(ANSWER, cached=1000), model=prices)
    with Journal.read(tmp_path / "run") as journal:
        prompt, _, dollars = journal.spent()
    assert dollars == pytest.approx((10 * (prompt - 1000) + 1000) / 1e6)
