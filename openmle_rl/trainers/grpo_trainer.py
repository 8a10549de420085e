"""TRL's GRPO trainer, with moves and rewards from a rollout manager, and entropic advantages."""

import time
from collections.abc import Callable
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import torch
import trl
from accelerate.utils import broadcast_object_list, gather_object

from openmle_evo.llm.local import weights
from openmle_evo.prompts.render import Message
from openmle_evo.prompts.replies import split_reasoning
from openmle_gym.errors import InfrastructureError
from openmle_rl.rollouts.manager import Rollout, RolloutManager
from openmle_rl.rollouts.rewards import entropic
from openmle_rl.trainers import chat

T = TypeVar("T")
SKILL = "eval_skill"


class Managers(NamedTuple):
    """The manager of the training tasks, and a function that makes a new one for the held-out tasks."""

    train: RolloutManager
    dev: Callable[[], RolloutManager]


class Trainer(trl.GRPOTrainer):  # type: ignore[misc]
    """Takes its prompts and rewards from `managers`.

    Only the main process has them. They see whole groups, however they are spread over processes.

    TRL has no hook for advantages, and its data loader reads ahead of the pool that moves are drawn from.
    So the dataset only counts the steps, and one private method is overridden.
    """

    def __init__(self, managers: Managers | None, tilted: bool, dev_moves: int, **options: Any) -> None:
        super().__init__(reward_funcs=self.gym, **options)
        self._managers, self._tilted, self._dev_moves = managers, tilted, dev_moves
        self._manager = managers.train if managers else None
        self._rewards: list[float | None] = []
        self._in_the_gym = 0.0

    def gym(
        self, completions: list[Any], completion_ids: list[list[int]], log_metric: Any, **_: Any
    ) -> list[float | None]:
        """Reward replies, but not those that reason and are cut off: a penalty would cut reasoning."""
        replies = self._replies(completions, completion_ids)
        reasoned = gather_object([self._reasons(messages[-1]) for messages in completions])
        rewards, figures = self._ask(self._manager, lambda manager: manager.judge(replies))
        self._rewards = [
            None if reply.truncated and reasons else reward
            for reply, reasons, reward in zip(replies, reasoned, rewards, strict=True)
        ]
        for name, value in figures.items():
            log_metric(name, value)
        return self._own(self._rewards)

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        """Sample one reply to each held-out move, with the same moves and seeds every time, and run them."""
        seed, processes = self.args.seed, self.accelerator.num_processes
        samples = self._dev_moves + -self._dev_moves % processes
        dev = self._managers.dev() if self._managers else None
        prompts = self._prompts(self._ask(dev, lambda manager: manager.pose(seed, samples, 1)))
        completions, completion_ids, at_once = [], [], self.args.generation_batch_size // processes
        self.model.eval()
        with torch.random.fork_rng([self.args.device] if self.args.device.type == "cuda" else []):
            torch.manual_seed(seed + self.accelerator.process_index)
            for at in range(0, len(prompts), at_once):
                generated = self._generate(prompts[at : at + at_once])
                completion_ids += generated[1]
                completions += generated[3]
        replies = self._replies(completions, completion_ids)
        figures = self._ask(dev, lambda manager: manager.judge(replies))[1]
        skills = [value for name, value in figures.items() if name.endswith("/skill")]
        if not skills:
            raise InfrastructureError("No program could be run on the --dev tasks.")
        metrics = {f"eval_{name}": value for name, value in figures.items()} | {SKILL: fmean(skills)}
        self.log(metrics)
        self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _generate_and_score_completions(self, inputs: list[Any]) -> dict[str, Any]:
        began, self._in_the_gym = time.monotonic(), 0.0
        samples, size = len(inputs) * self.accelerator.num_processes, self.num_generations
        seed = f"{self.args.seed} {self._step}"
        prompts = self._ask(self._manager, lambda manager: manager.pose(seed, samples, size))
        batch: dict[str, Any] = super()._generate_and_score_completions(
            [{"prompt": prompt} for prompt in self._prompts(prompts)]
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

    def _prompts(self, posed: list[list[Message]]) -> list[list[Message]]:
        """Take this process's share of the prompts."""
        return [chat.accepted(self.processing_class, prompt) for prompt in self._own(posed)]

    def _replies(self, completions: list[Any], completion_ids: list[list[int]]) -> list[Rollout]:
        """Gather the replies of all the processes."""
        tokenizer = self.processing_class
        ends = {*self.eos_token_ids, tokenizer.pad_token_id}
        texts = [
            weights.whole_reply(tokenizer, messages[-1].get("content") or "") for messages in completions
        ]
        own = [
            Rollout(text, len(ids), truncated=ids[-1] not in ends)
            for text, ids in zip(texts, completion_ids, strict=True)
        ]
        return list(gather_object(own))

    def _reasons(self, message: dict[str, Any]) -> bool:
        """Whether a reply holds reasoning: parsed out by TRL, inline, or begun by the prompt."""
        return bool(
            message.get("reasoning_content")
            or message.get("thinking")
            or split_reasoning(message.get("content") or "")[0]
            or weights.opens_reasoning(self.processing_class)
        )

    def _ask(self, manager: RolloutManager | None, question: Callable[[RolloutManager], T]) -> T:
        began = time.monotonic()
        answer: T = broadcast_object_list([manager and question(manager)])[0]
        self._in_the_gym += time.monotonic() - began
        return answer

    def _own(self, values: list[T]) -> list[T]:
        share = len(values) // self.accelerator.num_processes
        return values[share * self.accelerator.process_index :][:share]
