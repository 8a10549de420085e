"""The built wheel, installed away from the checkout. It borrows the libraries of the tests' environment."""

import os
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True)
    (built,) = folder.glob("*.whl")
    return built


def test_it_holds_only_our_packages_and_needs_no_torch(wheel):
    tops = {path.name: path for path in zipfile.Path(wheel).iterdir()}
    info = tops.pop(next(name for name in tops if name.endswith(".dist-info")))
    assert set(tops) == {"openmle", "openmle_evo", "openmle_gym", "openmle_rl"}
    always = [needed for needed in PathDistribution(info).requires if "extra ==" not in needed]
    assert always and not [needed for needed in always if needed.startswith(("torch", "trl", "transformers"))]


def test_it_searches_and_reports(wheel, tmp_path):
    place = tmp_path / "installed"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", place, wheel], check=True
    )

    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(place)}
        return subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=env, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    assert python(
        "-c", "from openmle_gym.system.paths import bundled; print(bundled('sandboxes'))"
    ).startswith(str(place))
    sandbox = "docker" if "DOCKER_HOST" in os.environ else "local"
    python(
        place / "bin/openmle",
        "search",
        "penguins",
        "--evals",
        "1",
        "--folds",
        "1",
        "--sandbox",
        sandbox,
        "--out",
        "run",
    )
    python(place / "bin/openmle", "report", "run")
    assert all((tmp_path / "run" / name).exists() for name in ("best.py", "submission.csv", "report.html"))
