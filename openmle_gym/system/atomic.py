"""Write files and folders so that readers see the old content or the new, whatever happens meanwhile."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a free path beside `path`. What the block makes there then takes the place of `path`."""
    draft = path.with_name(f".{path.name}.new")
    _remove(draft)
    try:
        yield draft
        draft.replace(path)
    finally:
        _remove(draft)


def write(path: Path, content: bytes) -> None:
    """Replace a file, with its content on the disk first."""
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def link(original: Path, path: Path) -> None:
    """Make a file that anyone may read: a hard link if that is possible, and else a copy."""
    if original.stat().st_mode & 0o004:
        with suppress(OSError):
            path.hardlink_to(original.resolve())
            return
    with replacing(path) as draft:
        shutil.copyfile(original, draft)
        draft.chmod(0o644)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
