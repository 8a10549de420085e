"""Supervised fine-tuning on traces, with the loss on the model's words alone."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from openmle_evo.llm.local import weights
from openmle_gym.errors import InputError
from openmle_gym.system.logs import logger
from openmle_rl.data.trace import Example
from openmle_rl.data.trace_files import identity, sketches
from openmle_rl.settings import SftSettings
from openmle_rl.trainers.probe import Probe
from openmle_rl.trainers.session import TrainingSession

import datasets  # isort: skip  (session.py explains a missing library)
import trl  # isort: skip
from openmle_rl.trainers import chat  # isort: skip

EPOCHS = 2
SHORTEST_LIMIT = 512


def train(session: TrainingSession, settings: SftSettings, rows: Sequence[Example]) -> None:
    splits: dict[str, list[Example]] = defaultdict(list)
    sequences = [row | sequence for row in rows for sequence in tokenised(session.tokenizer, row)]
    for row in _fitting(sequences, session, settings.max_length):
        splits["train" if row["split"] == "train" else row["operator"]].append(row)
    examples = splits.pop("train", None)
    if not examples:
        raise InputError("No example is left to train on. Raise --max-length, or give more runs.")
    config = session.config(
        trl.SFTConfig,
        max_steps=settings.steps or -1,
        num_train_epochs=EPOCHS,
        learning_rate=settings.learning_rate or (5e-4 if settings.lora else 2e-5),
        warmup_steps=0.05,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        gradient_accumulation_steps=settings.batch,
        completion_only_loss=True,
        max_length=None,
        eval_strategy="steps" if splits else "no",
        eval_steps=0.5,
        eval_on_start=bool(splits),
    )
    if not session.begin(identity(rows)):
        return
    if weights.opens_reasoning(session.tokenizer) and not any(
        turn.get("reasoning_content") for row in examples for turn in row["completion"]
    ):
        logger.info(
            "This model reasons, but no example does, so it will learn not to. "
            "To keep its reasoning, use --reasoning with a teacher that reasons."
        )
    held_out = {operator: _dataset(found) for operator, found in splits.items()}
    trainer = session.trainer(
        trl.SFTTrainer, config, train_dataset=_dataset(examples), eval_dataset=held_out or None
    )
    limit = max(SHORTEST_LIMIT, 2 * max(sum(row["completion_mask"]) for row in examples))
    if settings.probe and trainer.accelerator.num_processes == 1:
        unseen = [row for found in splits.values() for row in found]
        runs = {row["fingerprint"]: Path(row["run"]) for row in unseen or examples}
        trainer.add_callback(Probe(session, trainer, settings, list(runs.values())[: settings.probe], limit))
    session.train(trainer)
    session.save(trainer, "SFT", sketches(examples), limit, any(row.get("tools") for row in examples))


def tokenised(tokenizer: Any, row: Example) -> list[Example]:
    """Tokenise each of the model's messages after the very tokens that a search sends for it, and mask those.

    That gives one sequence, or more if the chat template rewrites earlier turns as a conversation grows.
    TRL's `assistant_only_loss` would serve only templates that mark the assistant's words.
    """
    history = list(chat.accepted(tokenizer, row["prompt"]))
    sequences: list[Example] = []
    for message in row["completion"]:
        if message["role"] == "assistant":
            sent = weights.tokens(tokenizer, history, tools=row.get("tools") or None)
            written = chat.completion(tokenizer, history, message)
            words = {name: value for name, value in message.items() if name != "tool_calls"}
            if message.get("tool_calls") and written == chat.completion(tokenizer, history, words):
                raise InputError("This model's chat template drops tool calls. Use --no-tool-turns.")
            grows = sequences and sequences[-1]["input_ids"] == sent[: len(sequences[-1]["input_ids"])]
            mask = sequences.pop()["completion_mask"] if grows else []
            mask += [0] * (len(sent) - len(mask)) + [1] * len(written)
            sequences.append({"input_ids": sent + written, "completion_mask": mask})
        history.append(message)
    return sequences


def _fitting(rows: list[Example], session: TrainingSession, most: int | None) -> list[Example]:
    """Leave out examples of more than `most` tokens. None is ever cut short."""
    kept = [row for row in rows if not most or len(row["input_ids"]) <= most]
    if len(kept) < len(rows):
        logger.info(
            f"Left out {len(rows) - len(kept)} of {len(rows)} examples, which have more than {most} tokens."
        )
    if over := [len(row["input_ids"]) for row in kept if len(row["input_ids"]) > session.context_size]:
        raise InputError(
            f"{len(over)} of {len(kept)} examples exceed the model's context of {session.context_size} "
            f"tokens (up to {max(over)}). Leave them out with --max-length {session.context_size}, "
            "use --prompts compact, or train a model with a longer context."
        )
    return kept


def _dataset(rows: Sequence[Example]) -> Any:
    return datasets.Dataset.from_dict(
        {name: [row[name] for row in rows] for name in ("input_ids", "completion_mask")}
    )
