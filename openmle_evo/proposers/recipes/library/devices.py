"""Where torch computes, and in what precision. Both are found when a program runs, so that it can move."""

from typing import Any

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"


def mixed_precision() -> Any:
    """Compute in bfloat16 on hardware that has it. Elsewhere it is emulated, and slower than float32."""
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.autocast(device, torch.bfloat16, enabled=native)
