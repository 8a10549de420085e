"""An average of small neural networks.

They are written in NumPy because scikit-learn's has no dropout, learnt input scales or choice of stopping
metric, and importing torch would cost more than training does.
"""

import time
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.model_selection import KFold

from openmle_evo.proposers.recipes.library.constants import (
    LARGE,
    RECIPE,
    REGRESSION,
    ROW_SECONDS,
    STEP_SECONDS,
    WEIGHT,
    Array,
)

NETWORKS: int = 4  # at most
EPOCHS: int = 30  # at most
LAYERS: int = 2
HIDDEN_UNITS: int = 128
DROPOUT: float = 0.1
LEARNING_RATE: float = 0.01
WEIGHT_DECAY: float = 0.1
BATCH_SIZE: int = 128

Network = list[Array]
"""A scale for each column, then each layer's weights and biases."""


def forward(net: Network, X: Array, masks: Array | None = None) -> tuple[Array, list[Array], list[Array]]:
    """Give the output, and each layer's input with its derivative. `masks` are for dropout."""
    inputs, slopes = [X * net[0]], [X]
    for layer, (weights, biases) in enumerate(zip(net[1:-2:2], net[2:-2:2], strict=True)):
        total = inputs[-1] @ weights + biases
        gate = 0.5 + 0.5 * np.tanh(total)
        kept = gate if masks is None else gate * masks[layer]
        inputs.append(total * kept)
        slopes.append(kept + 2 * inputs[-1] * (1 - gate))
    output = inputs[-1] @ net[-2] + net[-1]
    return output if REGRESSION else softmax(output, axis=1), inputs, slopes


def gradients(net: Network, X: Array, wanted: Array, masks: Array, weight: Array) -> Network:
    """Backpropagate the mean loss: half the squared error, or the cross-entropy."""
    output, inputs, slopes = forward(net, X, masks)
    error = (output - wanted) / len(X)
    if WEIGHT:
        error *= weight[:, None]
    found: Network = []
    for weights, layer_input, slope in reversed(list(zip(net[1::2], inputs, slopes, strict=True))):
        found = [layer_input.T @ error, error.sum(axis=0), *found]
        error = error @ weights.T * slope
    return [error.sum(axis=0), *found]


def orthogonal(step: Array) -> Any:
    """Orthogonalise an update, as the Muon optimiser does."""
    step = step / (np.linalg.norm(step) + 1e-12)
    for _ in range(3):
        square = step.T @ step
        step = 3.4445 * step + step @ (2.0315 * square @ square - 4.775 * square)
    return step


def new_network(width: int, wanted: Array, weight: Array) -> Network:
    """Draw a network that predicts the mean."""
    net = [np.ones(width)]
    for inward in [width] + [HIDDEN_UNITS] * (LAYERS - 1):
        net += [np.random.normal(0, inward**-0.5, (inward, HIDDEN_UNITS)), np.zeros(HIDDEN_UNITS)]
    mean = np.average(wanted, axis=0, weights=weight)
    net += [np.zeros((HIDDEN_UNITS, len(mean))), mean if REGRESSION else np.log(mean)]
    return [part.astype(np.float32) for part in net]


def train(
    X: Array, wanted: Array, fit: Array, held: Array, epochs: int, weight: Array, allowed: float
) -> Network:
    """Train with early stopping, and return the best running average of the weights."""
    net = new_network(X.shape[1], wanted, weight)
    masks = (np.random.random((LAYERS, 500 + BATCH_SIZE, HIDDEN_UNITS)) > DROPOUT) / np.float32(1 - DROPOUT)
    means, squares, average = ([0 * part for part in net] for _ in range(3))
    best, best_loss, best_epoch, steps = net, np.inf, 0, 0
    if LARGE:
        started = time.monotonic()
    for epoch in range(epochs):
        if not LARGE:
            rate = LEARNING_RATE * (1 - epoch / epochs)
        for rows in np.array_split(np.random.permutation(fit), len(fit) // BATCH_SIZE + 1):
            if LARGE:
                rate = LEARNING_RATE * (1 - max(epoch / epochs, (time.monotonic() - started) / allowed))
                if rate <= 0:
                    break
            steps += 1
            dropped = masks[:, np.random.randint(500) :][:, : len(rows)]
            for i, gradient in enumerate(gradients(net, X[rows], wanted[rows], dropped, weight[rows])):
                means[i] += 0.1 * (gradient - means[i])
                net[i] *= 1 - rate * WEIGHT_DECAY * (i == 0 or gradient.ndim == 2)
                if RECIPE["optimiser"] == "muon" and gradient.ndim == 2 and i < len(net) - 2:
                    net[i] -= 4 * rate * orthogonal(0.9 * means[i] + 0.1 * gradient)
                    continue
                squares[i] += max(0.03, 1 / steps) * (gradient**2 + 1e-16 - squares[i])
                net[i] -= rate * (8 if i == 0 else 1) * means[i] / np.sqrt(squares[i])
        average = [old + (new - old) * 3 / (epoch + 3) for old, new in zip(average, net, strict=True)]
        output = forward(average, X[held])[0]
        if REGRESSION:
            loss = np.average((output - wanted[held])[:, 0] ** 2, weights=weight[held])
        else:
            loss = np.average(-np.log((output * wanted[held]).sum(axis=1) + 1e-6), weights=weight[held])
        if loss < best_loss:
            best, best_loss, best_epoch = average, loss, epoch
        elif epoch > best_epoch + max(3, epochs // 8):
            break
        if LARGE and rate <= 0:
            break
    return best


def fit_model(X: Array, y: Array, weight: Array, seconds: float) -> list[Network]:
    """Train as many networks as there is time for, each stopped on rows of its own."""
    wanted = y[:, None].astype(np.float32) if REGRESSION else np.eye(y.max() + 1, dtype=np.float32)[y]
    affordable = int(seconds / (STEP_SECONDS + ROW_SECONDS * len(y)))
    epochs = min(max(3 * affordable if LARGE else affordable, 6), EPOCHS)
    # Networks mostly stop early, and several of them gain more than a longer one would.
    count = min(max(affordable // EPOCHS if LARGE else round(4 * affordable / EPOCHS), 1), NETWORKS)
    allowed = seconds / count
    folds = list(KFold(min(len(y), 8 if len(y) < 15_000 else 20), shuffle=True).split(X))[:count]
    return [train(X, wanted, fit, held[:50_000], epochs, weight, allowed) for fit, held in folds]


def predict_model(model: list[Network], X: Array) -> Any:
    chunks = np.array_split(X, len(X) // 5000 + 1)
    mean = np.vstack([np.mean([forward(net, chunk)[0] for net in model], axis=0) for chunk in chunks])
    return mean[:, 0] if REGRESSION else mean
