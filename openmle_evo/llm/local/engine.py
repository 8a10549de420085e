"""Generate with weights in this process. Requests that wait at the same time share a batch."""

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from openmle_evo.llm.local import weights

import torch  # isort: skip  (`weights` explains a missing torch)

BATCH = 32
GATHERING = 0.05
"""Seconds that a batch waits for the requests that are being made along with its first."""


@dataclass
class Request:
    """One reply to generate.

    `tokens` grows as the reply does. `finish` gives stop or length; set `abandoned` to end it early.
    """

    prompt: list[int]
    limit: int
    temperature: float
    top_p: float
    seed: int
    abandoned: bool = False
    tokens: list[int] = field(default_factory=list)
    finish: Future[str] = field(default_factory=Future)
    generator: Any = None


class Engine:
    """Generates replies in batches, on a thread of its own."""

    def __init__(self, model: Any, tokenizer: Any, context_size: int) -> None:
        self.model, self.tokenizer, self.context_size = model, tokenizer, context_size
        weights.stop_at_end_of_turn(model, tokenizer)
        self._ends = set(model.generation_config.eos_token_id)
        self._waiting: deque[Request] = deque()
        self._thread = ThreadPoolExecutor(1)

    def submit(self, request: Request) -> None:
        request.finish.set_running_or_notify_cancel()
        request.generator = torch.Generator(self.model.device).manual_seed(request.seed)
        self._waiting.append(request)
        self._thread.submit(self._serve)

    def _serve(self) -> None:
        if self._waiting:
            time.sleep(GATHERING)
        taken = [self._waiting.popleft() for _ in range(min(BATCH, len(self._waiting)))]
        if batch := [request for request in taken if not request.abandoned]:
            try:
                self._generate(batch)
            except Exception as error:  # It belongs to those who wait, such as running out of memory.
                for request in batch:
                    if not request.finish.done():
                        request.finish.set_exception(error)
        self._waiting.extendleft(request for request in batch if not request.finish.done())
        if self._waiting:
            self._thread.submit(self._serve)

    def _generate(self, batch: list[Request]) -> None:
        """Each row is sampled with a generator of its own, so that its seed means the same in any batch."""
        device = self.model.device

        def sample(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            # Reading a GPU's result waits for it, so all rows are read at once.
            drawn = torch.stack([_draw(row, request) for request, row in zip(batch, scores, strict=True)])
            for request, (token,) in zip(batch, drawn.tolist(), strict=True):
                if not request.finish.done():
                    request.tokens.append(token)
            return scores.scatter_(1, drawn, torch.inf)

        def stop(*_: Any, **__: Any) -> torch.Tensor:
            for request in batch:
                ended = request.tokens[-1] in self._ends
                if not request.finish.done() and (
                    ended or request.abandoned or len(request.tokens) >= request.limit
                ):
                    request.finish.set_result("stop" if ended else "length")
            done = [request.finish.done() for request in batch]
            # Once as many wait as are running, it pays to start these rows again in a batch with them.
            outnumbered = done.count(False) <= min(len(self._waiting), BATCH // 2)
            return torch.tensor([ended or outnumbered for ended in done], device=device)

        inputs = self.tokenizer.pad(
            {"input_ids": [one.prompt + one.tokens for one in batch]}, return_tensors="pt"
        )
        self.model.generate(
            **inputs.to(device),
            do_sample=False,
            use_cache=True,
            max_new_tokens=max(request.limit - len(request.tokens) for request in batch),
            pad_token_id=self.tokenizer.pad_token_id,
            logits_processor=[sample],
            stopping_criteria=[stop],
        )


def _draw(logits: torch.Tensor, request: Request) -> torch.Tensor:
    """Sample a token, with temperature and top-p."""
    if not request.temperature:
        return logits.argmax(0, keepdim=True)
    probabilities = (logits / request.temperature).softmax(0)
    if request.top_p < 1:
        ordered, order = probabilities.sort(descending=True)
        probabilities[order[ordered.cumsum(0) - ordered >= request.top_p]] = 0
    running = probabilities.cumsum(0)
    point = torch.rand(1, generator=request.generator, device=logits.device) * running[-1]
    return torch.searchsorted(running, point)


@cache
def engine(name: str) -> Engine:
    """Load a model's engine, once for the process however many runs ask for it."""
    context_size, tokenizer = weights.context_size(name), weights.tokenizer(name)
    devices = "auto" if torch.cuda.is_available() else None
    return Engine(weights.model(name, weights.precision(), device_map=devices), tokenizer, context_size)
