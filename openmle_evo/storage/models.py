"""The fitted models that a run keeps, as models/NODE/NAME.pkl. They are only ever unpickled in a sandbox."""

import shutil
from collections.abc import Collection, Container, Sequence
from contextlib import suppress
from pathlib import Path

from openmle_evo.output_folder import MODELS
from openmle_gym.system import atomic

MOST_BYTES = 2 << 30
"""For the models of the elite. Those of the ensemble's members are kept whatever their size."""


class Models:
    """Saves and drops a run's models. One that is missing costs a fit, so a full disk is no error here."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._sizes: dict[int, int] = {}
        """The bytes of each finished node's models."""

    @staticmethod
    def path(node: int, name: str) -> str:
        """Give a model's path in the run's folder."""
        return f"{MODELS}/{node}/{name}.pkl"

    def save(self, node: int, name: str, model: bytes | None) -> None:
        if model is not None:
            path = self._run / self.path(node, name)
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                with atomic.replacing(path) as draft:
                    draft.write_bytes(model)
                if node in self._sizes:
                    self._sizes[node] += len(model)

    def has(self, node: int, name: str) -> bool:
        return (self._run / self.path(node, name)).is_file()

    def load(self, node: int, name: str) -> bytes | None:
        with suppress(OSError):
            return (self._run / self.path(node, name)).read_bytes()
        return None

    def adopt(self, nodes: Container[int]) -> None:
        """Take over the models from before a resume: those of these finished nodes."""
        for folder in (self._run / MODELS).glob("[0-9]*"):
            if int(folder.name) in nodes:
                self.finished(int(folder.name))
            else:
                shutil.rmtree(folder, ignore_errors=True)

    def finished(self, node: int) -> bool:
        """Put a node's models among those that `keep` may drop. Return whether it has any."""
        with suppress(OSError):
            self._sizes[node] = sum(path.stat().st_size for path in self._folder(node).iterdir())
        return node in self._sizes

    def keep(self, members: Collection[int], elite: Sequence[int]) -> None:
        """Drop the models of all finished nodes but the members and, best first, the elite that fit."""
        kept, room = set(members), MOST_BYTES
        for node in elite:
            if node not in kept and (size := self._sizes.get(node, 0)) <= room:
                kept.add(node)
                room -= size
        for node in self._sizes.keys() - kept:
            shutil.rmtree(self._folder(node), ignore_errors=True)
            del self._sizes[node]

    def _folder(self, node: int) -> Path:
        return self._run / MODELS / str(node)
