import pytest

from openmle_evo.prompts.render import Detail, Templates, render, size
from openmle_evo.prompts.replies import parse
from openmle_evo.records.context import Board, FamilyStats
from openmle_evo.records.node import Node
from openmle_gym.errors import InputError
from tests.evo.llm.examples import BRIEF, CODE, context

OPERATORS = ["draft", "improve", "debug", "crossover"]


def text(move, **options):
    return "\n".join(message["content"] for message in render(move, Templates(), **options))


def crowded(operator, scale):
    words = "word " * scale
    node = Node(id=1, operator="improve", status="ok", score=0.8, gain=0.01, family="lightgbm", plan=words)
    board = Board(
        nodes=2000,
        incumbent=node,
        families=tuple(FamilyStats(name=f"family {i}", tried=9, failed=2, best=0.7) for i in range(scale)),
        errors={f"{i} {words}": 3 for i in range(scale)},
    )
    return context(operator, log=words, cards=(node,) * scale, board=board, seconds_left=4000)


def test_the_stable_part_is_the_same_for_every_move():
    moves = [context(), *(crowded(operator, 5) for operator in OPERATORS)]
    assert len({render(move, Templates())[0]["content"] for move in moves}) == 1


def test_a_metric_of_labels_invites_probabilities_in_the_order_of_the_classes():
    def prompt(classes):
        task = BRIEF.task.model_copy(update={"form": "label", "classes": classes})
        return text(context(brief=BRIEF.model_copy(update={"task": task})))

    assert "a column for each class in this order: ok, fraud." in prompt(("ok", "fraud"))
    assert "Each prediction is a label" in prompt(tuple(map(str, range(1001))))


def test_a_prompt_states_the_task_the_machine_and_the_time_left():
    environment = BRIEF.environment.model_copy(update={"gpus": 1, "weights": ("timm/resnet18",)})
    brief = BRIEF.model_copy(update={"environment": environment, "notes": ("Trees do well.",)})
    prompt = text(context(brief=brief, seconds_left=4000))
    for fact in [
        "Predict who leaves.",
        BRIEF.preview,
        "auc (higher is better)",
        "each fold (at most 5",
        "lightgbm 4.6.0",
        "timm/resnet18",
        "2 CPU cores, 1 GPU, 4.0 GiB of memory and 5 min",
        "Trees do well.",
        "66 min",
    ]:
        assert fact in prompt


@pytest.mark.parametrize("operator", OPERATORS)
def test_prompts_do_not_grow_with_the_run(operator):
    assert len(text(crowded(operator, 1000))) == len(text(crowded(operator, 2000))) < 14_000


def test_a_crowded_improve_prompt_is_small():
    assert len(text(crowded("improve", 1000))) - len(CODE) < 11_000


@pytest.mark.parametrize("operator", OPERATORS)
def test_edits_are_invited_wherever_there_is_a_parent(operator):
    assert ("SEARCH" in text(context(operator))) == (operator != "draft")
    assert "SEARCH" not in text(context(operator), edits=False)


def test_debug_is_shown_the_end_of_a_long_log():
    assert "KeyError: 'age'" in text(context("debug", log="noise\n" * 10_000 + "KeyError: 'age'"))


def test_fences_and_template_syntax_in_code_and_logs_stay_text():
    code = CODE + 'text = """\n```\n{{ 1 + 1 }}\n"""\n'
    move = context("debug", code=code, log="```\n```python\nimport submission\n```")
    assert parse(render(move, Templates(), edits=False)[1]["content"], move).code == code


def test_less_detail_is_shorter_and_keeps_the_parents_whole():
    move = crowded("debug", 1000)
    least, less, full = (size(render(move, Templates(), detail=detail)) for detail in Detail)
    assert least < less < full
    assert CODE in text(move, detail=Detail.LEAST)


def test_templates_are_data():
    templates = Templates.model_validate_json(Templates(draft="Go, {{ task.name }}.").model_dump_json())
    assert render(context(), templates)[1]["content"] == "Go, churn."


@pytest.mark.parametrize("source", ["{{ tsak }}", "{% if %}", "{{ task.__class__.__mro__ }}"])
def test_a_wrong_template_is_named(source):
    with pytest.raises(InputError, match="draft prompt template"):
        render(context(), Templates(draft=source))


@pytest.mark.parametrize(
    "source",
    [
        "{{ task.parse_file('/etc/hostname') }}",
        "{{ brief.parse_raw('cos\\ngetpid\\n(tR.', proto='pickle', allow_pickle=True) }}",
        "{{ task.model_dump_json() }}",
        "{{ task.__class__.__mro__ }}",
    ],
)
def test_a_template_can_call_no_method_of_what_it_is_given(source):
    with pytest.raises(InputError, match=r"not safely callable|unsafe"):
        render(context(), Templates(draft=source))


def test_a_template_can_use_the_methods_of_plain_values():
    source = "{{ '{}!'.format(task.metric.upper()) }} {{ range(2) | list }} {{ {'a': 1}.get('a') }}"
    assert (
        render(context(), Templates(draft=source))[1]["content"] == f"{BRIEF.task.metric.upper()}! [0, 1] 1"
    )


def test_prizes_are_cut_from_the_prompt():
    task = BRIEF.task.model_copy(update={"description": "Predict rain.\n## Prizes\n1st place: a car"})
    prompt = text(context(brief=BRIEF.model_copy(update={"task": task})))
    assert "Predict rain." in prompt and "a car" not in prompt
