"""`InputSchema`: all that reading new rows takes, without the training table."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from openmle_gym.inference.file_lookup import FilePattern
from openmle_gym.record import Record
from openmle_gym.tables.aliases import Aliases
from openmle_gym.tables.expansions import Expansion
from openmle_gym.task import Task

CHUNK_CELLS = 2_000_000
CHUNK_ROWS = 200_000
CHUNK_FILES = 1000


class InputSchema(Record):
    """How the user's table was read for training, so that new rows can be read in the same way."""

    task: Task
    id: str | None
    """The user's own id column."""
    header: tuple[str, ...]
    """The user's name for each output."""
    guess: tuple[float | str, ...]
    """The sample submission's constant for each output."""
    last_id: int | None
    """The largest id of the staged rows, if their ids are numbers."""
    files: tuple[str, ...]
    """The columns that name side files."""
    strays: dict[str, tuple[str, ...]]
    """By column, the words among its numbers that are read as missing values."""
    widths: dict[str, int]
    """By column, the length of its staged dates, which says how much of the time of day they have."""
    decimal: Literal[".", ","] | None
    dates: Literal["dmy", "mdy"] | None
    sheet: str | None = None
    categories: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By column, the categories of the training rows."""
    expansions: tuple[Expansion, ...] = ()
    whereabouts: dict[str, FilePattern] = Field(default_factory=dict)
    """Where the files were, for each column that came from files, text files included."""
    aliases: Aliases = Aliases(salt="")
    texts: tuple[str, ...]
    """The columns that a staged program gets as strings."""
    integers: tuple[str, ...]
    """Those that it gets as int64. The other features are float64."""
    side_files: dict[str, str]
    """For each file that every program finds in input/, a name that only its content has."""
    folder: Path | None = Field(None, exclude=True)
    """The task's own folder, where files are looked for last. An export does not know it."""

    @property
    def chunk_rows(self) -> int:
        """How many new rows are read and predicted at a time."""
        cells = len(self.task.columns) + self.task.predicted_cells
        return max(
            1, min(CHUNK_CELLS // cells, CHUNK_FILES if self.files or self.whereabouts else CHUNK_ROWS)
        )
