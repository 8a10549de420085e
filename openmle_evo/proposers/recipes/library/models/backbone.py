"""A pretrained timm model, to be fine-tuned."""

from typing import Any

import timm
import torch
from torch import nn

from openmle_evo.proposers.recipes.library.devices import device
from openmle_evo.proposers.recipes.library.features.prepared import BACKBONE, SIDE
from openmle_evo.proposers.recipes.library.models.training import LEARNING_RATE, WEIGHT_DECAY

TRANSFORMER: bool = False


def load_network(channels: int, outputs: int) -> tuple[nn.Module, list[Any]]:
    """Give a network and its optimisers. The new head learns faster than the pretrained layers."""
    name = f"hf-hub:{BACKBONE}"
    if TRANSFORMER:
        network = timm.create_model(name, True, in_chans=channels, num_classes=outputs, img_size=SIDE)
    else:
        network = timm.create_model(name, True, in_chans=channels, num_classes=outputs)
    head = network.to(device).get_classifier()
    nn.init.zeros_(head.weight)  # so that the first steps do not disturb what was learnt
    body = [parameter for parameter in network.parameters() if parameter not in set(head.parameters())]
    groups = [{"params": body, "lr": LEARNING_RATE}, {"params": head.parameters(), "lr": 2e-3}]
    return network, [torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)]
