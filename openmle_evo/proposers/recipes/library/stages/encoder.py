"""The stages of a program that fine-tunes a pretrained text encoder."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from openmle_evo.proposers.recipes.library.constants import (
    SEED,
    TEXTS,
    TIME_SHARE,
    WEIGHT,
    Array,
    Features,
    Learnt,
)
from openmle_evo.proposers.recipes.library.devices import device, mixed_precision
from openmle_evo.proposers.recipes.library.models.training import (
    BATCH_SIZE,
    EPOCHS,
    LEARNING_RATE,
    batch_loss,
    train,
)
from openmle_evo.proposers.recipes.library.stages.targets import count_outputs, decode_logits, encode_targets

ENCODER: str = ""
MAX_LENGTH: int = 128  # in tokens


def prepare_tokens(rows: pd.DataFrame) -> Array:
    """Give the ids of each row's tokens, padded with -1."""
    texts = [[" ".join(text.split()) for text in row] for row in rows[TEXTS].to_numpy(object, na_value="")]
    segments = [[row[0] for row in texts]]
    if len(TEXTS) > 1:
        segments.append([" | ".join(row[1:]) for row in texts])
    tokens = AutoTokenizer.from_pretrained(ENCODER)(*segments, truncation=True, max_length=MAX_LENGTH)
    return np.array([ids + [-1] * (MAX_LENGTH - len(ids)) for ids in tokens["input_ids"]], np.int32)


class Network(nn.Module):  # type: ignore[misc]
    """A linear head on the mean of an encoder's token states."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(ENCODER, dtype=torch.float32)
        self.encoder.get_input_embeddings().requires_grad_(False)  # many weights, and little to gain
        self.head = nn.Linear(self.encoder.config.hidden_size, outputs)

    def forward(self, tokens: Array) -> Any:
        ids = torch.tensor(tokens[:, : (tokens >= 0).sum(axis=1).max(initial=1)], device=device).long()
        mask = ids >= 0
        with mixed_precision():
            states = self.encoder(ids.clamp(min=0), attention_mask=mask).last_hidden_state
        return self.head((states.float() * mask[..., None]).sum(1) / mask.sum(1, True).clamp(min=1))


def by_length(tokens: Array, places: Array, size: int) -> list[Array]:
    """Divide the rows into batches of like length, which need little padding."""
    ordered = places[np.argsort((tokens[places] >= 0).sum(axis=1), kind="stable")]
    return np.array_split(ordered, max(len(places) // size, 1))


def text_losses(network: Any, tokens: Array, y: Array, weight: Array) -> Iterator[tuple[float, Tensor]]:
    """Give the losses of shuffled batches, with the share of the epochs that is done."""
    for epoch in range(EPOCHS):
        pools = np.array_split(np.random.permutation(len(y)), 1 + len(y) // (16 * BATCH_SIZE))
        batches = [batch for pool in pools for batch in by_length(tokens, pool, BATCH_SIZE)]
        for step, place in enumerate(np.random.permutation(len(batches))):
            batch = batches[place]
            loss = batch_loss(network(tokens[batch]), y[batch], weight[batch])
            yield (epoch + step / len(batches)) / EPOCHS, loss


def fit(rows: pd.DataFrame, features: Features, seconds: float) -> Learnt:
    deadline = time.monotonic() + TIME_SHARE * seconds
    np.random.seed(SEED)
    torch.manual_seed(SEED)
    model: Learnt = {}
    y = encode_targets(rows, model)
    weight = rows[WEIGHT].to_numpy(float) / rows[WEIGHT].mean()
    network = model["network"] = Network(count_outputs(y, model)).to(device)
    groups = [{"params": network.encoder.parameters()}, {"params": network.head.parameters(), "lr": 1e-3}]
    optimiser = torch.optim.AdamW(groups, LEARNING_RATE, fused=True)
    train(network, [optimiser], text_losses(network, features["tokens"], y, weight), deadline)
    return model


def predict(model: Learnt, rows: pd.DataFrame, features: Features) -> Any:
    network, tokens = model["network"].to(device), features["tokens"]
    batches = by_length(tokens, np.arange(len(tokens)), 2 * BATCH_SIZE)
    with torch.no_grad():
        outputs = torch.cat([network(tokens[batch]) for batch in batches])
    return decode_logits(outputs[np.argsort(np.concatenate(batches))], model)
