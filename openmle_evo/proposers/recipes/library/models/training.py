"""The training loop of torch networks, for inputs of any kind, with its optimisers and losses."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from openmle_evo.proposers.recipes.library.constants import KIND, METRIC, REGRESSION, WEIGHT, Array
from openmle_evo.proposers.recipes.library.devices import device, mixed_precision

EPOCHS: int = 100  # at most; the time usually ends first
BATCH_SIZE: int = 64
LEARNING_RATE: float = 0.01
WEIGHT_DECAY: float = 0.05
LABEL_SMOOTHING: float = 0.0


class Muon(torch.optim.Optimizer):  # type: ignore[misc]
    """Momentum with orthogonalised updates. Unlike torch's own, it takes convolutions' kernels."""

    def step(self) -> None:
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            update = kernel.grad.lerp(momentum.lerp_(kernel.grad, 0.2), 0.8).flatten(1)
            update /= update.norm() + 1e-12
            with mixed_precision():
                for _ in range(4):  # Newton-Schulz iterations
                    gram = update @ update.T
                    update = update.addmm(
                        gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445
                    )
            kernel.data.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(update.view_as(kernel), alpha=group["lr"])


def muon_and_adam(network: nn.Module) -> list[Any]:
    """Give Muon the convolutions' kernels, and Adam the other parameters."""
    learnt = [parameter for parameter in network.parameters() if parameter.requires_grad]
    kernels, others = [one for one in learnt if one.ndim > 2], [one for one in learnt if one.ndim <= 2]
    return [Muon(kernels, {"lr": LEARNING_RATE}), torch.optim.Adam(others, LEARNING_RATE / 4, fused=True)]


def train(
    network: nn.Module, optimisers: list[Any], losses: Iterable[tuple[float, Tensor]], deadline: float
) -> None:
    """Take a step for each of `losses`, which come with the share of the epochs that is done.

    The learning rate makes one cycle, which ends with the epochs or at the deadline, whichever is sooner.
    """
    peaks = [(group, group["lr"]) for optimiser in optimisers for group in optimiser.param_groups]
    start = time.monotonic()
    network.train()
    for done, loss in losses:
        progress = min(max(done, (time.monotonic() - start) / max(deadline - start, 0.1)), 1)
        for group, peak in peaks:
            group["lr"] = peak * min(0.1 + 15 * progress, 1 - progress)
        loss.backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        if progress == 1:
            break
    network.eval()


def batch_loss(outputs: Tensor, y: Array, weight: Array) -> Tensor:
    """Give the mean loss of a network's outputs, for targets from `encode_targets`."""
    outputs, target = outputs.float(), torch.tensor(y, dtype=torch.float32, device=device)
    if REGRESSION:
        errors = outputs - target.view_as(outputs)
        loss = errors.abs().mean(1) if METRIC == "mae" else errors.square().mean(1)
    elif KIND == "multilabel":
        loss = nn.BCEWithLogitsLoss(reduction="none")(outputs, target).mean(1)
    else:
        loss = nn.CrossEntropyLoss(reduction="none", label_smoothing=LABEL_SMOOTHING)(outputs, target.long())
    if WEIGHT:
        loss = loss * loss.new_tensor(weight)
    return loss.mean()


def batch_losses(
    network: nn.Module, inputs: Callable[[Array], Tensor], y: Array, weight: Array
) -> Iterator[tuple[float, Tensor]]:
    """Give the losses of shuffled batches. `inputs` makes the network's input for the rows at some places."""
    batches = max(len(y) // BATCH_SIZE, 1)
    for epoch in range(EPOCHS):
        for step, batch in enumerate(np.array_split(np.random.permutation(len(y)), batches)):
            x = inputs(batch)
            with mixed_precision():
                outputs = network(x)
            yield (epoch + step / batches) / EPOCHS, batch_loss(outputs, y[batch], weight[batch])
