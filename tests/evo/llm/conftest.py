import os

import pytest


@pytest.fixture(autouse=True)
def no_ambient_keys_and_short_waits(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name in ("OPENMLE_API_KEY", "OPENMLE_BASE_URL"):
            monkeypatch.delenv(name)
    monkeypatch.setattr("openmle_evo.llm.retries.FIRST_WAIT", 0.001)
    monkeypatch.setattr("openmle_evo.llm.retries.LONGEST_WAIT", 0.02)
