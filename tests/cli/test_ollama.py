"""A whole search against a real Ollama with a small model, in a network namespace that has only loopback."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from openmle_evo.journal import Journal
from tests.command import OPENMLE, show, table

OLLAMA = Path(__file__).parents[2] / ".venv-ollama"
CONTEXT = 16384
SERVING = """
ip link set lo up
ollama serve >ollama.log 2>&1 &
server=$!
trap 'kill $server; wait' EXIT
until ollama list >/dev/null 2>&1; do kill -0 $server; sleep 0.1; done
ollama create small --quantize q8_0 2>create.log
"$@"
"""
# The model is too small to follow instructions. So that its replies are certain, its template shows it only an
# example to repeat: a call while the tool is offered and has not answered, and a program after that.
# Ollama learns the form of a call from the part that is never shown.
CALL = '<tool_call>{"name":"python","arguments":{"code":"print(True)"}}</tool_call>'
PROGRAM = "```python\nimport shutil\nshutil.copy('input/sample_submission.csv','submission.csv')\n```"
AGAIN = "<|im_start|>user\nAgain.<|im_end|>\n<|im_start|>assistant\n"
TEMPLATE = (
    "{{ $call := .Tools }}{{ range .Messages }}"
    "{{ if false }}{{ if .ToolCalls }}<tool_call>{{ json .ToolCalls }}</tool_call>{{ end }}{{ end }}"
    '{{ if eq .Role "tool" }}{{ $call = false }}{{ end }}{{ end }}'
    f"{{{{ range 8 }}}}{AGAIN}{{{{ if $call }}}}{CALL}{{{{ else }}}}{PROGRAM}{{{{ end }}}}<|im_end|>\n{{{{ end }}}}{AGAIN}"
)


@pytest.fixture
def served(tmp_path):
    """The start of a command that runs the rest of it beside Ollama, and its environment."""
    if not (OLLAMA / "model/model.safetensors").exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Run scripts/setup-ollama")
    model = shutil.copytree(OLLAMA / "model", tmp_path / "model")
    # Its own context of 8,192 tokens leaves no room for the tool.
    config = json.loads((OLLAMA / "model/config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 2 * CONTEXT}))
    parameters = "PARAMETER num_thread 1\nPARAMETER repeat_penalty 1"
    (tmp_path / "Modelfile").write_text(f'FROM ./model\n{parameters}\nTEMPLATE """{TEMPLATE}"""\n')
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {
        "PATH": f"{os.environ['PATH']}:/usr/sbin:{OLLAMA / 'bin'}",
        "HOME": str(tmp_path),
        "OLLAMA_HOST": "127.0.0.1:11434",
        "OLLAMA_MODELS": str(tmp_path / "models"),
        "OLLAMA_CONTEXT_LENGTH": str(CONTEXT),
    }
    yield ["unshare", "-rn", "sh", "-ec", SERVING, "-"], environment
    for weights in ("model", "models"):
        shutil.rmtree(tmp_path / weights, ignore_errors=True)


def test_a_model_calls_the_tool_and_its_program_is_scored(served, tmp_path):
    (tmp_path / "small.toml").write_text('[[models]]\nname = "small"\ntemperature = 0\noutput_limit = 100')
    arguments = [*table(tmp_path), "--config", "small.toml", "--base-url", "http://127.0.0.1:11434/v1"]
    arguments += ["--sandbox", "local", "--evals", 1, "--folds", 1, "--workers", 1, "--out", "run"]
    beside, environment = served
    command = [*beside, *OPENMLE, "search", *map(str, arguments)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"a context of only {CONTEXT} tokens" in done.stderr
    with Journal.read(tmp_path / "run") as journal:
        call, answer = journal.calls(1)
        (result,) = journal.tool_results(1)
    assert (call.tool_calls[0].code, result.output.strip()) == ("print(True)", "True")
    assert answer.reply == PROGRAM
    assert 100 < call.prompt_tokens < 1000  # The server's count. An estimate would go by the messages.
    assert [node["status"] for node in show(tmp_path / "run")["nodes"]] == ["ok"]
