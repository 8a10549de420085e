from pathlib import Path

import pytest

SLOW = [
    Path(__file__).parent / name for name in ("api", "cli", "gym/sandbox", "rl/trainers", "rl/evaluation")
]
"""Nearly every test in these folders starts Ray, a sandbox or a model."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.path.is_relative_to(folder) for folder in SLOW):
            item.add_marker(pytest.mark.slow)
