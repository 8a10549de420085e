"""Search with a real model behind a real server, and report how many of its programs are valid.

The server is `transformers serve`, from an environment with `transformers[serving]` and torch.

    python scripts/benchmarks/real_model.py --transformers VENV/bin/transformers --out RUN
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import tomli_w

OPENMLE = Path(sys.executable).with_name("openmle")


@contextmanager
def serving(transformers: str, model: str, log: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [transformers, "serve", model, "--host", "127.0.0.1", "--port", str(port), "--dtype", "float32"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not listening(port):
                if server.poll() is not None:
                    sys.exit(f"The server did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--transformers", default="transformers")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--task", default="breast-cancer")
    parser.add_argument("--evals", default="12")
    parser.add_argument("--output-limit", type=int, default=600)
    parser.add_argument("--out", required=True)
    options = parser.parse_args()

    with (
        tempfile.TemporaryDirectory() as folder,
        serving(options.transformers, options.model, Path(folder, "server.log")) as url,
    ):
        model = {
            "name": options.model,
            "base_url": url,
            "output_limit": options.output_limit,
            "temperature": 0.7,
            "concurrency": 1,
            # This server ignores the temperature unless sampling is turned on.
            "extra": {"generation_config": json.dumps({"do_sample": True})},
        }
        config = Path(folder, "search.toml")
        config.write_text(tomli_w.dumps({"recipes": False, "tuning": False, "models": [model]}))
        flags = ["--config", config, "--evals", options.evals, "--out", options.out]
        # A search in which no program works may exit with 1, and that is a result too.
        if subprocess.run([OPENMLE, "search", options.task, *flags]).returncode not in (0, 1):
            sys.exit("The search did not run.")

    run = json.loads(subprocess.check_output([OPENMLE, "show", options.out, "--json"]))
    statuses = Counter(node["status"] for node in run["nodes"])
    valid, total = statuses["ok"] + statuses["stopped"], statuses.total()
    print(
        f"{options.model} on {options.task}: {valid} of {total} programs valid ({valid / (total or 1):.0%})"
    )
    print(f"Statuses: {dict(statuses)}. Tokens: {run['tokens']}.")


if __name__ == "__main__":
    main()
