"""Estimate the candidates, tokens and money that a search's budgets come to."""

import math
from dataclasses import dataclass
from statistics import fmean

from openmle_evo.llm.window import BYTES_A_TOKEN
from openmle_evo.prompts.render import Message
from openmle_evo.records.search_plan import Estimate
from openmle_evo.settings.search import Settings
from openmle_gym.errors import InputError

QUICK_SHARE = 0.1
"""The share of its `seconds` that a quick fit is assumed to take."""
START_SECONDS = 0.2
"""What starting a fold's executions, predicting and scoring are assumed to add."""
PARENT_TOKENS = 2_500
"""What a parent's code and log are assumed to add to the first prompt."""
USUAL_TURNS, CALL_TOKENS, RESULT_TOKENS = 2, 800, 700
"""A guess at the tool calls in a move, and at the size of each."""
REPLY_TOKENS, REPLY_SECONDS = 3_000, 45.0


@dataclass(frozen=True)
class Estimator:
    """It takes every candidate to run all its folds and, with language models, to be written by those."""

    settings: Settings
    prompt: list[Message]
    staging_seconds: float
    turns: int = 0

    @property
    def move_tokens(self) -> tuple[int, int]:
        """The prompt and reply tokens of one move."""
        if not (models := self.settings.language_models):
            return 0, 0
        first = sum(len(message["content"].encode()) for message in self.prompt) / BYTES_A_TOKEN
        reply = fmean(min(REPLY_TOKENS, model.output_limit) for model in models)
        calls = min(self.turns, USUAL_TURNS)  # Each sends the conversation so far again.
        prompt = (calls + 1) * (first + PARENT_TOKENS + calls * (CALL_TOKENS + RESULT_TOKENS) / 2)
        return round(prompt), round(reply + calls * CALL_TOKENS)

    @property
    def reply_seconds(self) -> float:
        return REPLY_SECONDS if self.settings.language_models else 0

    def estimate(self, fit_seconds: float, folds: int, workers: float, searching: float) -> Estimate:
        """Find the budget that allows the fewest candidates, with `searching` seconds on these workers."""
        settings, models = self.settings, self.settings.language_models
        running = folds * (fit_seconds + START_SECONDS + self.staging_seconds)
        rate = workers / running
        if models:
            at_once = settings.in_flight or sum(model.concurrency for model in models)
            rate = min(rate, at_once / self.reply_seconds)
        tokens = sum(self.move_tokens)
        dollars = fmean(model.dollars(*self.move_tokens) for model in models) if models else 0
        allowed = {
            "budget": max(searching - self.reply_seconds, 0) * rate,
            "evals": settings.evals,
            "sandbox_budget": settings.sandbox_budget and settings.sandbox_budget / running,
            "max_tokens": settings.max_tokens / tokens if settings.max_tokens and tokens else None,
            "max_dollars": settings.max_dollars / dollars if settings.max_dollars and dollars else None,
        }
        most, limit = min((most, name) for name, most in allowed.items() if most is not None)
        if math.isinf(most):
            raise InputError(
                "No budget would end this search, as it costs nothing.", "give --budget or --evals"
            )
        candidates = math.floor(most)
        priced = models and all(None not in (model.input_price, model.output_price) for model in models)
        return Estimate(
            fit_seconds=fit_seconds,
            folds=folds,
            candidates=candidates,
            limited_by=limit,
            seconds=(limit == "budget" and settings.wall)
            or min(candidates / rate, settings.wall or math.inf),
            tokens=candidates * tokens,
            dollars=candidates * dollars if priced else None,
        )
