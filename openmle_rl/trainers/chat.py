"""Put prompts and replies through a model's chat template, exactly as they are at inference."""

from typing import Any

from jinja2 import TemplateError

from openmle_evo.llm.dialect import merge_system
from openmle_evo.llm.local import weights
from openmle_evo.llm.local.weights import CLOSING, OPENING
from openmle_evo.prompts.render import Message
from openmle_gym.errors import InputError


def accepted(tokenizer: Any, prompt: list[Message]) -> list[Message]:
    """Return the prompt as a search sends it: with no system message, if the template refuses one."""
    for form in (prompt, merge_system(prompt)):
        try:
            _text(tokenizer, form)
        except TemplateError as error:
            refusal = error
        else:
            return form
    raise InputError(f"This model's chat template refuses the prompt: {refusal}")


def completion(tokenizer: Any, prompt: list[Message], reply: dict[str, Any]) -> list[int]:
    """Tokenise what the model must write after `prompt` to give `reply` and end its turn.

    It is tokenised apart from the prompt, since at inference no token can span the two.
    """
    tokens: list[int] = tokenizer.encode(_continuation(tokenizer, prompt, reply), add_special_tokens=False)
    # Some templates leave it to the next turn's header to end a reply.
    return tokens if weights.end_of_turn(tokenizer) is not None else [*tokens, tokenizer.eos_token_id]


def _continuation(tokenizer: Any, prompt: list[Message], reply: dict[str, Any]) -> str:
    """Reasoning goes where the chat template has a place for it, or else between think tags."""
    thought, answer = reply.get("reasoning_content") or "", reply["content"]
    plain = {name: value for name, value in reply.items() if name != "reasoning_content"}
    plain["role"], inline = "assistant", f"{OPENING}\n{thought}\n{CLOSING}\n{answer}"
    forms = [plain]
    if thought:
        forms = [plain | {"reasoning_content": thought}, plain | {"thinking": thought}]
        forms.append(plain | {"content": inline})
    sent = _text(tokenizer, prompt)
    wholes = [tokenizer.apply_chat_template([*prompt, form], tokenize=False) for form in forms]
    for whole in wholes:
        if whole.startswith(sent) and thought.strip() in whole[len(sent) :]:
            return str(whole[len(sent) :])

    # The template writes a past turn differently from one that it asks for.
    ending = weights.after_reply(tokenizer)
    if weights.opens_reasoning(tokenizer):
        return f"{thought}\n{CLOSING}\n{answer}{ending}"
    if not thought:
        return f"{answer}{ending}"
    if inline.strip() in wholes[-1] and not sent.rstrip().endswith(CLOSING):
        return f"{inline}{ending}"
    raise InputError(
        "This model's chat template strips reasoning, which could not be learnt. Leave out --reasoning."
    )


def _text(tokenizer: Any, prompt: list[Message]) -> str:
    return str(tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False))
