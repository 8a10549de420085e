"""Ask llama.cpp's server and Ollama about a model, through their own APIs.

Their `/chat/completions` drop what the model cannot take, without an error: llama.cpp the tools, and Ollama
the pictures and part of a long prompt.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from openmle_evo.llm.client import Client
from openmle_evo.llm.failure import Failure

LOAD_SECONDS = 120.0
_ANOTHER_SERVER = (Failure, ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True)
class Abilities:
    """What a served model can take. What the server does not say is left for its refusals to show."""

    context_size: int | None = None
    tools: bool = True
    pictures: bool = True


async def abilities(client: Client, name: str) -> Abilities:
    """Ask the server, if it is one of the two. Ollama loads the model for this."""
    for ask in (_llama_cpp, _ollama):
        with suppress(*_ANOTHER_SERVER):
            return await ask(client, name)
    return Abilities()


def ollama_name(name: str) -> str:
    """Add the tag that Ollama takes for granted."""
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


async def _llama_cpp(client: Client, name: str) -> Abilities:
    """It serves its one model under any name."""
    props = await client.native("props")
    return Abilities(
        _size(props["default_generation_settings"]["n_ctx"]),
        tools=props.get("chat_template_caps", {}).get("supports_tools") is not False,
    )


async def _ollama(client: Client, name: str) -> Abilities:
    async def context_size() -> int | None:
        loaded = {one["name"].lower(): one for one in (await client.native("api/ps"))["models"]}
        return _size(loaded.get(ollama_name(name).lower(), {}).get("context_length"))

    await context_size()  # Nothing is posted to a server that does not answer this as Ollama does.
    capabilities = (await client.native("api/show", {"model": name}))["capabilities"]
    # The context depends on the model, the server's settings and its memory, and is fixed by loading.
    with suppress(Failure):
        await client.native("api/generate", {"model": name}, LOAD_SECONDS)
    return Abilities(await context_size(), "tools" in capabilities, "vision" in capabilities)


def _size(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
