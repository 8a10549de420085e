"""Set environment variables for third-party libraries, and turn their telemetry off."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

NO_TELEMETRY = {
    "HF_HUB_DISABLE_TELEMETRY": "1",  # TRL and transformers report through the Hub's client.
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "WANDB_ERROR_REPORTING": "false",
}


@contextmanager
def library_environment(**variables: str) -> Iterator[None]:
    """Set these, and turn telemetry off. Afterwards every variable is as it was, whoever changed it."""
    before = dict(os.environ)
    os.environ.update(NO_TELEMETRY | variables)
    # The Hub's client reads its variable once, and the caller may have imported it already.
    hub: Any = sys.modules.get("huggingface_hub.constants")
    if hub:
        disabled, hub.HF_HUB_DISABLE_TELEMETRY = hub.HF_HUB_DISABLE_TELEMETRY, True
    try:
        yield
    finally:
        if hub:
            hub.HF_HUB_DISABLE_TELEMETRY = disabled
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())
