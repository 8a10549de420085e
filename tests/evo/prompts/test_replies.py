import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from openmle_evo.prompts.replies import parse
from tests.evo.llm.examples import CODE, context
from tests.scripted import edit, program

OTHER = "import sys\nopen('submission.csv')\n"
MEAN = 'guess["churn"] = train["churn"].mean()'
MEDIAN = 'guess["churn"] = train["churn"].median()'
EDITED = CODE.replace(MEAN, MEDIAN)


@pytest.mark.parametrize(
    "reply",
    [
        program(CODE),
        program(CODE).replace("\n", "\r\n"),
        f"<think>Perhaps\n```python\n{OTHER}```\nNo.</think>{program(CODE)}",
        f"<think>Perhaps\n```python\nx = (\n</think>\n{program(CODE)}",
        f"Perhaps\n```python\nx = (\n</think>\n{program(CODE)}",
        f"```bash\npip install pandas\n```\n{program(CODE)}",
        f"```\n{CODE}```",
        f"~~~py\n{CODE}~~~",
        f"Here it is: ```python\n{CODE}```",
        f"{program(OTHER)}Better:\n```\n{CODE}```",
        f"{program(CODE)}Run it:\n```\npython solution.py\n```\n",
        f"{program(CODE)}The key line:\n```python\n{MEAN}\n```\n```csv\nid,churn\n```",
        "1. The program:\n" + "".join(f"   {line}\n" for line in ["```python", *CODE.splitlines(), "```"]),
        CODE,
        edit(MEAN, MEDIAN) + program(CODE),
    ],
)
def test_the_final_program_is_taken(reply):
    assert parse(reply, context("improve")).code == CODE


def test_the_plan_is_the_prose_without_the_reasoning():
    assert parse("<think>Hm.</think>" + program(CODE, "Use the\nmean."), context()).plan == "Use the mean."


def test_a_program_may_quote_fences_and_tags():
    code = CODE + 'tag = "</think>"\ntext = """\n```\n"""\n'
    assert parse(f"````python\n{code}````", context()).code == code


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (f"<think>Perhaps\n{program(CODE)}", "no answer"),
        (f"{program(OTHER)}Better:\n```python\n{CODE}", "inside a code fence"),
        ("I cannot help with that.", "no Python program"),
        ("```bash\nls\n```", "no Python program"),
        ("", "no answer"),
        (edit("absent", "x"), "edit 1 is not in"),
        (edit(MEAN, MEDIAN) + edit("absent", "x"), "edit 2 is not in"),
        (edit("pd.read_csv", "x"), "more than once"),
        (edit("", "x"), "no search text"),
        (edit(MEAN, MEAN + "  "), "change nothing"),
        (edit(CODE.strip(), ""), "leave no program"),
        (edit(MEAN, MEDIAN) + "<<<<<<< SEARCH\nimport pandas as pd\n=====", "not finished"),
        (edit(MEAN, MEAN) * 65, "more than 64"),
    ],
)
def test_an_unusable_reply_gives_no_code_and_the_reason(reply, reason):
    result = parse(reply, context("improve"))
    assert result.code == ""
    assert reason in result.plan


def test_a_truncated_reply_is_never_run():
    assert parse(program(CODE), context(), truncated=True).code == ""


def test_whole_lines_that_match_twice_are_refused():
    assert "more than once" in parse(edit("x\nx", "y"), context("improve", code="x\nx\nx\n")).plan


def test_a_draft_has_nothing_to_edit():
    assert "no program to edit" in parse(edit(MEAN, MEDIAN), context()).plan


@pytest.mark.parametrize(
    "reply",
    [
        edit(MEAN, MEDIAN),
        f"Plan.\n```python\n{edit(MEAN, MEDIAN)}```",
        f"```diff\nsolution.py\n{edit(MEAN, MEDIAN)}```",
        edit(MEAN + "  ", MEDIAN).replace("\n", "\r\n"),
        edit(".mean()", ".median()"),
        edit(MEAN, "step") + edit("step", MEDIAN),
        f"{edit(MEAN, MEDIAN)}It now reads:\n```python\n{MEDIAN}\n```",
    ],
)
@pytest.mark.parametrize("parent", [CODE, CODE.replace("\n", "\r\n"), CODE.replace(MEAN, MEAN + " ")])
def test_edits_apply_to_the_parent(reply, parent):
    assert parse(reply, context("debug", code=parent)).code.replace(" \n", "\n") == EDITED


def test_an_edit_keeps_the_rest_byte_for_byte():
    parent = 'text = """a  \nb"""\nif text:\n    x = 1\n'
    assert parse(edit("x = 1", "x = 2"), context("improve", code=parent)).code == parent.replace("1", "2")


@pytest.mark.parametrize(
    "unit", ["`", " ", "```\n", "<think>", "</think> ", "<<<<<<< SEARCH\n", "from a", "~"]
)
def test_a_huge_repetitive_reply_is_read(unit):
    assert parse(unit * 300_000 + "x`", context("improve")).code == ""


PIECES = ["```", "```python", "<think>", "</think>", "<<<<<<< SEARCH", "=======", ">>>>>>> REPLACE", MEAN]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5)))
@pytest.mark.slow
def test_any_reply_gives_code_or_a_reason(lines):
    result = parse("\n".join(lines), context("improve"))
    assert result.code.strip() or result.plan
