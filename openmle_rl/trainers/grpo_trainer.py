"""TRL's GRPO trainer, with moves and rewards from a rollout manager, and entropic advantages."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import trl
from accelerate.utils import broadcast_object_list, gather_object

from openmle_evo.llm.local import weights
from openmle_rl.rollouts.manager import Rollout, RolloutManager
from openmle_rl.rollouts.rewards import entropic
from openmle_rl.trainers import chat

T = TypeVar("T")


class Trainer(trl.GRPOTrainer):  # type: ignore[misc]
    """Takes its prompts and rewards from `manager`.

    Only the main process has one. It sees whole groups, however they are spread over processes.

    TRL has no hook for advantages, and its data loader reads ahead of the pool that moves are drawn from.
    So the dataset only counts the steps, and one private method is overridden.
    """

    def __init__(self, manager: RolloutManager | None, tilted: bool, **options: Any) -> None:
        super().__init__(reward_funcs=self.gym, **options)
        self._manager, self._tilted = manager, tilted
        self._rewards: list[float | None] = []
        self._in_the_gym = 0.0

    def gym(
        self, completions: list[Any], completion_ids: list[list[int]], log_metric: Any, **_: Any
    ) -> list[float | None]:
        ends = {*self.eos_token_ids, self.processing_class.pad_token_id}
        replies = gather_object(
            [
                Rollout(
                    weights.whole_reply(self.processing_class, messages[-1].get("content") or ""),
                    len(ids),
                    truncated=ids[-1] not in ends,
                )
                for messages, ids in zip(completions, completion_ids, strict=True)
            ]
        )
        self._rewards, figures = self._ask(lambda manager: manager.judge(replies))
        for name, value in figures.items():
            log_metric(name, value)
        return self._own(self._rewards)

    def _generate_and_score_completions(self, inputs: list[Any]) -> dict[str, Any]:
        began, self._in_the_gym = time.monotonic(), 0.0
        samples, size = len(inputs) * self.accelerator.num_processes, self.num_generations
        prompts = self._ask(lambda manager: manager.pose(f"{self.args.seed} {self._step}", samples, size))
        batch: dict[str, Any] = super()._generate_and_score_completions(
            [{"prompt": chat.accepted(self.processing_class, prompt)} for prompt in self._own(prompts)]
        )
        if self._tilted:
            advantages = [
                value for at in range(0, samples, size) for value in entropic(self._rewards[at : at + size])
            ]
            batch["advantages"] = torch.tensor(self._own(advantages)).to(batch["advantages"])
            shown = self._logs["advantages"]
            for back in range(1, min(samples, len(shown)) + 1):
                shown[-back] = advantages[-back]
        self._metrics["train"]["seconds/gym"].append(self._in_the_gym)
        self._metrics["train"]["seconds/generation"].append(time.monotonic() - began - self._in_the_gym)
        return batch

    def _ask(self, question: Callable[[RolloutManager], T]) -> T:
        began = time.monotonic()
        answer: T = broadcast_object_list([self._manager and question(self._manager)])[0]
        self._in_the_gym += time.monotonic() - began
        return answer

    def _own(self, values: list[T]) -> list[T]:
        share = len(values) // self.accelerator.num_processes
        return values[share * self.accelerator.process_index :][:share]
