"""The training loop of torch networks."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from openmle_evo.proposers.recipes.library.models import training

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("deadline", "steps"), [(math.inf, 100), (40, 40), (-1, 1)])
def test_the_learning_rate_makes_one_cycle_by_the_epochs_or_the_clock(monkeypatch, deadline, steps):
    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    network = nn.Linear(1, 1)
    optimiser, rates = torch.optim.SGD(network.parameters(), 1.0), []
    optimiser.register_step_post_hook(lambda *_: rates.append(optimiser.param_groups[0]["lr"]))
    losses = ((step / 100, network.bias.sum()) for step in range(100))
    training.train(network, [optimiser], losses, deadline)
    assert len(rates) == steps
    assert rates[-1] < 0.02
    assert steps == 1 or rates[0] < 0.5 < 0.9 < max(rates)
    assert not network.training


def test_muon_steps_about_as_far_in_every_direction():
    torch.manual_seed(0)
    kernel = nn.Parameter(torch.zeros(4, 2, 3, 3))
    kernel.grad = torch.randn(4, 2, 3, 3) * torch.tensor([1, 2, 5, 10]).view(4, 1, 1, 1)
    training.Muon([kernel], {"lr": 1.0}).step()
    left, _, right = torch.linalg.svd(kernel.grad.flatten(1), full_matrices=False)
    assert (left.T @ -kernel.detach().flatten(1) @ right.T).numpy() == pytest.approx(np.eye(4), abs=0.35)


def test_rows_count_by_their_weights(monkeypatch):
    monkeypatch.setattr(training, "WEIGHT", "w")
    network = nn.Linear(1, 2)
    network.bias.data = torch.tensor([0.0, 2.0])
    y = np.array([0, 1])
    losses = training.batch_losses(network, lambda batch: torch.zeros(2, 1), y, np.array([2.0, 0.0]))
    assert next(losses)[1].item() == pytest.approx(math.log(1 + math.e**2))
