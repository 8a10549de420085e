"""Load a Hugging Face model for training or for search. Importing this loads torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from openmle_gym.errors import InputError

try:
    import torch
    import transformers
    from transformers.integrations.sdpa_attention import sdpa_attention_forward
except ModuleNotFoundError as error:
    raise InputError(
        f"Local models need {error.name}: in OpenMLE's folder, run pip install '.[rl]'."
    ) from None

OPENING, CLOSING = "<think>", "</think>"


def _attend(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> Any:
    """Given a mask, even one that hides nothing, attention for one new token is far faster on a CPU."""
    if attention_mask is None and query.is_cpu and query.shape[2] == 1:
        attention_mask = torch.ones(1, 1, 1, key.shape[2], dtype=torch.bool)
    return sdpa_attention_forward(module, query, key, value, attention_mask, **options)


transformers.AttentionInterface.register("sdpa", _attend)
transformers.logging.disable_progress_bar()


def precision() -> torch.dtype:
    """Choose bfloat16 where the hardware computes in it. Emulated, it is far slower than float32."""
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def context_size(name: str) -> int:
    with _loading(name):
        config = transformers.AutoConfig.from_pretrained(_base(name)).get_text_config()
    return int(getattr(config, "max_position_embeddings", 1 << 20))


def tokenizer(name: str) -> Any:
    with _loading(name):
        own = (Path(name) / "tokenizer_config.json").exists()
        loaded: Any = transformers.AutoTokenizer.from_pretrained(
            name if own else _base(name), padding_side="left"
        )
    if not loaded.chat_template:
        raise InputError(f"{name} has no chat template. Use an instruction-tuned model.")
    loaded.pad_token = loaded.pad_token or loaded.eos_token
    return loaded


def model(name: str, dtype: torch.dtype, **options: Any) -> Any:
    with _loading(name):
        # On a GPU it would otherwise fetch and run kernels from the Hub, and fail where there is no network.
        return transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, use_kernels=False, **options
        )


def tokens(tokenizer: Any, messages: Any, *, reply: bool = True, tools: Any = None) -> list[int]:
    """Tokenise messages with the chat template; with `reply`, up to where the model's reply begins."""
    return list(
        tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=reply, return_dict=False)
    )


def opens_reasoning(tokenizer: Any) -> bool:
    """Whether prompts end inside a reasoning block, so that every reply begins by reasoning."""
    turns = [{"role": "user", "content": "?"}]
    prompt: str = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    return prompt.rstrip().endswith(OPENING)


def whole_reply(tokenizer: Any, text: str) -> str:
    """Restore the think tag that the prompt held, so that reasoning can be told from the answer."""
    return OPENING + text if CLOSING in text and opens_reasoning(tokenizer) else text


def after_reply(tokenizer: Any) -> str:
    """Return what the chat template writes after the model's last words."""
    turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "Done."}]
    _, found, after = tokenizer.apply_chat_template(turns, tokenize=False).rpartition("Done.")
    return str(after) if found else ""


def end_of_turn(tokenizer: Any) -> int | None:
    """Find the token with which the chat template ends a reply, if it has one."""
    tokens = tokenizer.encode(after_reply(tokenizer).rstrip(), add_special_tokens=False)
    return tokens[-1] if tokens and tokens[-1] in tokenizer.get_added_vocab().values() else None


def stop_at_end_of_turn(model: Any, tokenizer: Any) -> None:
    """List every token that ends a reply in the generation config. A base model's often lacks some."""
    listed = model.generation_config.eos_token_id
    ends = [
        *(listed if isinstance(listed, list) else [listed]),
        tokenizer.eos_token_id,
        end_of_turn(tokenizer),
    ]
    model.generation_config.eos_token_id = [token for token in dict.fromkeys(ends) if token is not None]


def _base(name: str) -> str:
    """Give the model that an adapter's folder adapts, or else the name itself."""
    if not (Path(name) / "adapter_config.json").exists():
        return name
    from peft import PeftConfig

    return str(PeftConfig.from_pretrained(name).base_model_name_or_path)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    if name.startswith(("/", ".")) and not Path(name).is_dir():
        raise InputError(f"There is no model folder {name}.")
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the model {name}: {str(error).strip().splitlines()[0]}") from error
