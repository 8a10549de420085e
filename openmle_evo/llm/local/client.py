"""`local:NAME`: a model in this process, which answers requests as a server's `Client` does."""

import asyncio
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from openmle_evo.llm.completion import Chunk, Completion, Usage
from openmle_evo.llm.failure import Failure

if TYPE_CHECKING:
    from openmle_evo.llm.local.engine import Engine

TEMPERATURE = 0.7
_loading = threading.Lock()


class LocalClient:
    """Stands in for `Client`, with weights in this process."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._engine: Engine | None = None

    async def load(self) -> "Engine":
        """Load the weights, once. Raises `InputError` if they, or the libraries for them, cannot be had."""
        self._engine = self._engine or await asyncio.to_thread(self._load)
        return self._engine

    async def complete(self, body: Mapping[str, Any], completion: Completion, longest: int) -> None:
        engine = await self.load()
        from jinja2 import TemplateError

        from openmle_evo.llm.local.engine import Request
        from openmle_evo.llm.local.weights import tokens, whole_reply

        try:
            prompt = tokens(engine.tokenizer, body["messages"])
        except TemplateError as error:  # Such as for a system message, which the dialect then merges.
            raise Failure(str(error), status=400) from None
        limit = min(body["max_tokens"], engine.context_size - len(prompt))
        if limit < 1:
            raise Failure(f"the context length is {engine.context_size} tokens", status=400)
        request = Request(
            prompt, limit, body.get("temperature", TEMPERATURE), body.get("top_p", 1), body["seed"]
        )
        engine.submit(request)
        try:
            finish = await asyncio.wrap_future(request.finish)
        except RuntimeError as error:
            raise Failure(str(error).partition("\n")[0], status=400) from error
        finally:
            request.abandoned, completion.billed = True, bool(request.tokens)
            completion.usage = Usage(prompt_tokens=len(prompt), completion_tokens=len(request.tokens))
            completion.usage_is_final = True
        text = engine.tokenizer.decode(request.tokens, skip_special_tokens=True)
        message = {"content": whole_reply(engine.tokenizer, text)}
        completion.add(Chunk.model_validate({"choices": [{"message": message, "finish_reason": finish}]}))

    async def close(self) -> None:
        """Do nothing: the weights stay loaded, for the batch's next run."""

    def _load(self) -> "Engine":
        from openmle_evo.llm.local.engine import engine

        with _loading:
            return engine(self._name)
