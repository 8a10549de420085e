"""The journal's SQLite file: its format, how it is opened, and the facts of the run as a whole."""

import contextlib
import sqlite3
from pathlib import Path
from typing import IO, Any, Literal, Self, TypedDict, TypeVar, Unpack

from openmle_evo import output_folder
from openmle_evo.output_folder import JOURNAL
from openmle_evo.records.result import Result
from openmle_evo.records.time_spent import TimeSpent
from openmle_evo.settings.search import Settings
from openmle_gym.errors import InputError
from openmle_gym.record import Record
from openmle_gym.source import Source
from openmle_gym.system import atomic
from openmle_gym.task import Task

FORMAT = 2
"""Format 1 is the same, less the refits and some fields that have defaults."""
SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE briefs (id INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE);
CREATE TABLE moves (id INTEGER PRIMARY KEY, dropped INTEGER NOT NULL, zipped BLOB NOT NULL);
CREATE TABLE calls (move INTEGER NOT NULL, prompt INTEGER, completion INTEGER, dollars REAL, zipped BLOB);
CREATE INDEX calls_by_move ON calls (move, prompt, completion, dollars);
CREATE TABLE nodes (arrival INTEGER PRIMARY KEY, id INTEGER NOT NULL UNIQUE, json TEXT NOT NULL);
CREATE TABLE answers (arrival INTEGER PRIMARY KEY, id INTEGER NOT NULL UNIQUE, json TEXT NOT NULL);
CREATE TABLE texts (id INTEGER PRIMARY KEY, code BLOB NOT NULL, log BLOB NOT NULL);
CREATE TABLE predictions (id INTEGER, part INTEGER, bytes BLOB NOT NULL, PRIMARY KEY (id, part));
PRAGMA user_version = {FORMAT};
"""

RunState = Literal["running", "finished", "interrupted", "failed"]
R = TypeVar("R", bound=Record)


class Facts(TypedDict, total=False):
    """What the journal keeps of the run as a whole."""

    source: Source
    settings: Settings
    task: Task
    fingerprint: str
    sketch: Record
    inputs: Record
    competition: str
    sealed: bytes
    folds: bytes
    folds_open: bool
    fit_seconds: float
    time: TimeSpent | None
    state: RunState
    reason: str
    cut_short: bool
    elapsed: float
    result: Result
    diagnostics: Record


class JournalFile:
    """The part of `Journal` that opens the file and keeps the run's facts. Use it from one thread.

    Any number of processes may `read` a run while one has it open to `drive`.
    """

    def __init__(self, folder: Path, database: sqlite3.Connection, lock: IO[str] | None = None) -> None:
        self.folder = folder
        self._db = database
        self._lock = lock

    @classmethod
    def create(cls, folder: Path, source: Source, settings: Settings, task: Task, fingerprint: str) -> None:
        """Create a new run's journal, which appears whole or not at all."""
        with output_folder.lock(folder):
            output_folder.refuse_to_overwrite(folder)
            with (
                atomic.replacing(folder / JOURNAL) as draft,
                contextlib.closing(sqlite3.connect(draft)) as database,
            ):
                database.executescript(SCHEMA)
                cls(folder, database).set(
                    source=source,
                    settings=settings,
                    task=task,
                    fingerprint=fingerprint,
                    state="running",
                    elapsed=0.0,
                )

    @classmethod
    def drive(cls, folder: Path) -> Self:
        """Open for writing, as the run's only driver."""
        _check(folder)
        lock = output_folder.lock(folder)
        database = _connect(folder, "rw")
        database.execute(f"PRAGMA user_version = {FORMAT}")
        if not output_folder.on_network(folder):  # A write-ahead log needs memory that all its users share.
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        return cls(folder, database, lock)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Open read-only. The run may be in progress."""
        _check(folder)
        return cls(folder, _connect(folder, "ro"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock:
            # Fold the log back in, so that a run at rest is one file. A reader or a full disk may prevent it.
            with contextlib.suppress(sqlite3.OperationalError):
                self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;")
        self._db.close()
        if self._lock:
            self._lock.close()

    def set(self, **facts: Unpack[Facts]) -> None:
        """Commit these facts together."""
        with self._db:
            for name, value in facts.items():
                self._put(
                    name,
                    value.model_dump_json() if isinstance(value, Record) else "" if value is None else value,
                )

    def record(self, name: Literal["sketch", "diagnostics", "inputs"], kind: type[R]) -> R | None:
        """Read a fact whose type needs NumPy, which this module does not load."""
        stored = self._fact(name)
        return kind.model_validate_json(stored) if stored else None

    @property
    def fingerprint(self) -> str:
        return str(self._fact("fingerprint"))

    @property
    def competition(self) -> str:
        """The id that `mlebench grade` knows the task by, if any."""
        return str(self._fact("competition") or "")

    @property
    def split(self) -> tuple[bytes, bytes] | None:
        """The sealed rows, and each row's role in each fold, packed. None until the search has begun."""
        return (sealed, self._fact("folds")) if (sealed := self._fact("sealed")) else None

    @property
    def folds_open(self) -> bool:
        """Whether the first working program is still to decide how many of the folds are used."""
        return bool(self._fact("folds_open"))

    @property
    def fit_seconds(self) -> float | None:
        """The `seconds` at which the run's candidates compete. None until the search has begun."""
        return float(stored) if (stored := self._fact("fit_seconds")) else None

    @property
    def time(self) -> TimeSpent | None:
        """Where the time went. Format 1 does not say."""
        return TimeSpent.model_validate_json(stored) if (stored := self._fact("time")) else None

    @property
    def reason(self) -> str:
        """Why the run ended."""
        return str(self._fact("reason") or "")

    @property
    def cut_short(self) -> bool:
        """Whether errors ended it."""
        return bool(self._fact("cut_short"))

    @property
    def elapsed(self) -> float:
        """The seconds that the run has used, over all its resumes."""
        return float(self._fact("elapsed"))

    @property
    def source(self) -> Source:
        return Source.model_validate_json(self._fact("source"))

    @property
    def settings(self) -> Settings:
        return Settings.model_validate_json(self._fact("settings"))

    @property
    def task(self) -> Task:
        return Task.model_validate_json(self._fact("task"))

    @property
    def result(self) -> Result | None:
        stored = self._fact("result")
        return Result.model_validate_json(stored) if stored else None

    @property
    def state(self) -> RunState:
        """The run's state. It is running only while a driver holds its lock, which a driver's death frees."""
        driven = self._lock is not None or output_folder.is_locked(self.folder)
        state: RunState = self._fact("state")
        return "interrupted" if state == "running" and not driven else state

    def _put(self, name: str, value: object) -> None:
        self._db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))

    def _fact(self, name: str) -> Any:
        row = self._one("SELECT value FROM facts WHERE name = ?", name)
        return row and row[0]

    def _one(self, query: str, *parameters: object) -> Any:
        return self._db.execute(query, parameters).fetchone()


def _check(folder: Path) -> None:
    if not (folder / JOURNAL).is_file():
        raise InputError(f"{folder} holds no run: there is no {JOURNAL} in it.")


def _connect(folder: Path, mode: str) -> sqlite3.Connection:
    try:
        database = sqlite3.connect(
            f"{(folder / JOURNAL).absolute().as_uri()}?mode={mode}", uri=True, timeout=60
        )
        (version,) = database.execute("PRAGMA user_version").fetchone()
    except sqlite3.DatabaseError as error:
        raise InputError(f"Cannot open {folder / JOURNAL}: {error}.") from error
    if not 1 <= version <= FORMAT:
        raise InputError(f"{folder} is in run format {version}, and this OpenMLE reads {FORMAT}. Upgrade it.")
    return database
