"""Other tools, each installed from PyPI into an environment of its own and run with no network."""

import os
import subprocess
import tempfile
import venv
from pathlib import Path

PACKAGES = {
    "autogluon": ["torch==2.13.0 autogluon.tabular[lightgbm,catboost,xgboost,fastai,ray]"],
    "flaml": ["flaml[automl]"],
    "openevolve": ["openevolve pandas scikit-learn"],
    # Its own list is a whole data-science stack, for the programs that it writes.
    "aide": [
        "--no-deps aideml",
        "anthropic backoff black coolname dataclasses-json funcy genson humanize igraph jsonschema omegaconf "
        "openai pandas rich scikit-learn shutup",
    ],
}
"""The arguments of each pip install."""
OFFLINE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def command(folder: Path, peer: str) -> list[Path]:
    """This package's script for the peer, in an environment that is made on first use."""
    home = folder / "environments" / peer
    if not (home / "installed").exists():
        venv.create(home, with_pip=True)
        for arguments in PACKAGES[peer]:
            subprocess.run([home / "bin/pip", "install", "--quiet", *arguments.split()], check=True)
        (home / "installed").touch()
    return [home / "bin/python", Path(__file__).with_name(f"run_{peer}.py")]


def run(folder: Path, peer: str, *arguments: object) -> None:
    words = [*OFFLINE, *command(folder, peer), *map(str, arguments)]
    with tempfile.TemporaryDirectory() as home:
        # Given this file, the Ray that AutoGluon starts does not ask cloud metadata addresses where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = os.environ | {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0"}
        subprocess.run(words, cwd=home, env=environment, check=True)
