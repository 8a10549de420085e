"""Against the chat templates of real models, which TRL ships."""

from importlib.resources import files

import pytest

from openmle_evo.prompts.replies import split_reasoning
from openmle_gym.errors import InputError
from tests.rl.tiny import TEMPLATE, needs_extra

pytestmark = needs_extra
PROMPT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}]


def tokenizer_of(base, family):
    from openmle_evo.llm.local import weights

    tokenizer = weights.tokenizer(str(base))
    shipped = files("trl") / "chat_templates" / f"{family}.jinja"
    tokenizer.chat_template = shipped.read_text(encoding="utf-8") if family else TEMPLATE
    tokenizer.add_tokens(["<|im_end|>", "<end_of_turn>", "<｜end▁of▁sentence｜>"], special_tokens=True)  # noqa: RUF001
    tokenizer.add_tokens(["\n\n"])  # As in real vocabularies, so that a token could span prompt and reply.
    return tokenizer


def parts(tokenizer, thought):
    """An example's tokens outside the loss, and inside it."""
    from openmle_rl.trainers.sft import tokenised

    reply = {"role": "assistant", "content": "So.", "reasoning_content": thought}
    (example,) = tokenised(tokenizer, {"prompt": PROMPT, "completion": [reply]})
    start = example["completion_mask"].index(1)
    assert all(example["completion_mask"][start:])
    return example["input_ids"][:start], example["input_ids"][start:]


@pytest.mark.parametrize("thought", ["", "Why."])
@pytest.mark.parametrize(
    "family",
    [
        "",
        "qwen2_5",
        "qwen3",
        "qwen3_thinking_2507",
        "deepseek_r1_distill",
        "glm4_7",
        "nemotron_3_nano",
        "olmo3_think",
        "mistral_nemo",
    ],
)
def test_an_example_is_the_prompt_that_a_search_sends_and_a_reply_that_ends(base, family, thought):
    from openmle_evo.llm.local import weights

    tokenizer = tokenizer_of(base, family)
    sent, learnt = parts(tokenizer, thought)
    assert sent == weights.tokens(tokenizer, PROMPT)
    text = tokenizer.decode(learnt, skip_special_tokens=True)
    reasoning, answer = split_reasoning(weights.whole_reply(tokenizer, text))
    assert (reasoning.strip(), answer.strip()) == (thought, "So.")
    whole = tokenizer.decode(sent + learnt)
    assert whole.count("<think>") == whole.count("</think>")
    assert {weights.end_of_turn(tokenizer), tokenizer.eos_token_id} & {*learnt[-2:]}


def test_reasoning_is_refused_where_the_prompt_turns_it_off(base):
    with pytest.raises(InputError, match="strips reasoning"):
        parts(tokenizer_of(base, "qwen3_5_nothink"), "Why.")


def test_a_template_with_no_system_role_gets_one_user_message(base):
    from openmle_evo.llm.local import weights

    tokenizer = tokenizer_of(base, "gemma")
    merged = [{"role": "user", "content": "Be brief.\n\nGo."}]
    assert parts(tokenizer, "")[0] == weights.tokens(tokenizer, merged)


def test_generation_stops_at_an_end_of_turn_token_that_the_model_does_not_list(base):
    import torch

    from openmle_evo.llm.local import weights
    from openmle_evo.llm.local.engine import Engine

    tokenizer = tokenizer_of(base, "qwen2_5_base")
    engine = Engine(weights.model(str(base), torch.float32), tokenizer, 64)
    assert tokenizer.convert_ids_to_tokens(engine.model.generation_config.eos_token_id) == [
        "</s>",
        "<|im_end|>",
    ]
