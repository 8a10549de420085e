"""Other tools, each installed from PyPI into an environment of its own and run with no network."""

import os
import subprocess
import tempfile
import venv
from pathlib import Path

PACKAGES = {
    "autogluon": ["torch==2.13.0", "autogluon.tabular[lightgbm,catboost,xgboost,fastai,ray]"],
    "flaml": ["flaml[automl]"],
}
OFFLINE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def python(folder: Path, peer: str) -> Path:
    """The interpreter of the peer's environment, which is made on first use."""
    home = folder / "environments" / peer
    if not (home / "installed").exists():
        venv.create(home, with_pip=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *PACKAGES[peer]], check=True)
        (home / "installed").touch()
    return home / "bin/python"


def run(folder: Path, peer: str, *arguments: object) -> str:
    """Run this package's script for the peer, and return what it printed."""
    command = [python(folder, peer), Path(__file__).with_name(f"run_{peer}.py"), *arguments]
    with tempfile.TemporaryDirectory() as home:
        # Given this file, the Ray that AutoGluon starts does not ask cloud metadata addresses where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = os.environ | {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0"}
        return subprocess.check_output([*OFFLINE, *map(str, command)], cwd=home, env=environment, text=True)
