"""Where the package keeps its own files."""

import os
from pathlib import Path


def bundled(name: str) -> Path:
    """`tasks` or `sandboxes`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def cache(name: str) -> Path:
    """A folder, private to this user, for what can be made again."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "openmle"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    (root / name).mkdir(exist_ok=True)
    return root / name
