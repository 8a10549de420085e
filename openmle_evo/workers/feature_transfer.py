"""How prepared features get from one machine of a cluster to another, by way of the driver's cache."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from openmle_gym.staged import cache

BATCH_BYTES = 32 << 20

Machine = Callable[..., Awaitable[Any]]
"""Calls a function of this module, with the arguments that follow it, on some machine."""
HERE: Machine = asyncio.to_thread


async def copy(key: str, source: Machine, target: Machine) -> None:
    """Copy the pieces of a feature that `target` lacks. One that gets lost is prepared again there."""
    for name in sorted(await source(names, key) - await target(names, key)):
        offset = 0
        while data := await source(read, key, name, offset):
            await target(write, key, name, offset, data)
            offset += len(data)
        await target(write, key, name, offset, b"")


def names(key: str) -> set[str]:
    return {name for piece in cache.pieces(key) for name in (piece.path.name, cache.listing(piece.path).name)}


def read(key: str, name: str, offset: int) -> bytes:
    with suppress(OSError), (cache.folder(key) / name).open("rb") as file:
        file.seek(offset)
        return file.read(BATCH_BYTES)
    return b""


def write(key: str, name: str, offset: int, data: bytes) -> None:
    """Add to a file under another name. No data ends it, and gives it its own."""
    draft = cache.folder(key) / f"arriving-{name}"
    with suppress(OSError):
        draft.parent.mkdir(exist_ok=True)
        with draft.open("ab" if offset else "wb") as file:
            file.write(data)
        if not data:
            draft.chmod(0o644)
            draft.replace(draft.with_name(name))
            cache.trim()
