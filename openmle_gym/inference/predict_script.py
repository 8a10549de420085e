"""Predict new rows with an exported ensemble.

As a command:

    python predict.py NEW.csv --out predictions.csv

From Python:

    from predict import load

    model = load()
    model.predict(frame)
"""

import hashlib
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

HERE = Path(__file__).resolve().parent


def load(folder: str | os.PathLike[str] = HERE, **reading: str) -> Any:
    """Load the ensemble. The result's `predict` takes a data frame of new rows, and gives one of predictions.

    Args:
        folder: The export to load. By default, the one that this file is in.
        reading: `decimal`, `dates` or `sheet`, as for the command.
    """
    return _runtime(Path(folder).resolve()).Model(Path(folder).resolve(), **reading)


def _runtime(folder: Path) -> ModuleType:
    """Import an export's own code under a name of its own, since another export may have another version."""
    package = folder / "runtime" / "__init__.py"
    identity = f"{package} {package.stat().st_mtime_ns}".encode(errors="replace")
    name = f"runtime_{hashlib.sha256(identity).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, package)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return importlib.import_module(f"{name}.inference.exported")


if __name__ == "__main__":
    _runtime(HERE).main(HERE)
