"""One real search, watched in a terminal, in which every text that can be hostile is."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import termios
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from openmle_evo.llm.profile import FILE, PromptProfile
from openmle_evo.prompts.render import Templates
from tests.command import OPENMLE
from tests.reports.hostile import HOSTILE
from tests.scripted import Reply, Scripted, error, program

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def code(number):
    """Less noisy as `number` grows. The second one fails."""
    return f"""\
import numpy as np, pandas as pd
# {HOSTILE}
test, guess = pd.read_csv("input/test.csv"), pd.read_csv("input/sample_submission.csv")
print({HOSTILE!r}, "\\x1b]0;title\\x07")
assert {number} != 1, {HOSTILE!r}
noise = np.random.default_rng({number}).normal(size=len(test)) * 9 / {number + 1}
guess.iloc[:, 0], guess[guess.columns[1]] = test.iloc[:, 0], 1 / (1 + np.exp(-test["x"] - noise))
guess.to_csv("submission.csv", index=False)
"""


@pytest.fixture(scope="session")
def searched(tmp_path_factory):
    """`sent` has each answered request by its plan. The model's own templates are gone by the end."""
    folder, rng, sent, refused = tmp_path_factory.mktemp("views"), np.random.default_rng(0), {}, []
    x = rng.normal(size=300)
    labels = np.where(x + rng.normal(size=300) > 0, f"b{HOSTILE}", f"a{HOSTILE}")
    table = folder / "[bold]<img src=x onerror=attacked=1>.csv"
    pd.DataFrame({"x": x, HOSTILE: rng.normal(size=300), f"y{HOSTILE}": labels}).to_csv(table, index=False)
    (folder / "prompts").mkdir()
    templates = Templates(system="Its own words, at detail {{ detail }}.\n" + Templates().system)
    (folder / "prompts" / FILE).write_text(PromptProfile(templates=templates).model_dump_json())
    (folder / "config.toml").write_text(
        f"[[models]]\nname = 'scripted'\nprompts = {json.dumps(str(folder / 'prompts'))}"
    )

    def script(request):
        if len(sent) == 6 and not refused:
            refused.append(request)
            return error(400, "This model's maximum context length is exceeded.")
        plan = f"Plan {len(sent)}: {HOSTILE}"
        sent[plan] = request
        return Reply(program(code(len(sent) - 1), plan), reasoning=f"Thinking {HOSTILE}")

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (40, 160))
    with Scripted(script) as server:
        arguments = [table, "--target", f"y{HOSTILE}", "--metric", "auc", "--config", folder / "config.toml"]
        arguments += ["--base-url", server.url, "--sandbox", "local", "--no-tuning", "--no-early-stop"]
        arguments += ["--evals", "16", "--folds", "2", "--workers", "1", "--out", folder / "run"]
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "160"}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": terminal}
        with subprocess.Popen([*OPENMLE, "search", *arguments], env=environment, **streams) as search:
            os.close(terminal)
            drawn = b""
            with contextlib.suppress(OSError), os.fdopen(screen, "rb", buffering=0) as reader:
                while piece := reader.read(1 << 16):
                    drawn += piece
            out = search.stdout.read().decode()
    assert search.returncode == 0, drawn.decode()
    shutil.rmtree(folder / "prompts")
    table.unlink()
    return SimpleNamespace(run=folder / "run", name=table.stem, sent=sent, drawn=drawn.decode(), out=out)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)
