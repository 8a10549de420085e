"""Aliases for the user's ids: salted hashes, which still join but leak nothing else.

The training rows and new rows both get theirs here, so an exported model carries this module.
"""

from hashlib import blake2b
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from openmle_gym.errors import InputError
from openmle_gym.record import Record
from openmle_gym.tables.io import TEXT
from openmle_gym.tables.parsing import trimmed


class IdPart(Record):
    """The feature `name` holds the `number`th part of each id, counted from 0."""

    name: str
    number: int
    aliased: bool


class Aliases(Record):
    """How the user's ids become the key and the id parts that programs get."""

    salt: str
    """Kept from programs, which could otherwise find an id by trying the likely ones."""
    pattern: str = ""
    """Has a group for each part of an id."""
    parts: tuple[IdPart, ...] = ()
    key: str | None = None
    """The user's column on which side tables join."""
    key_aliased: bool = True
    sources: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """For each side table that can take rows about new ids, the user's files that it was made from."""

    @property
    def columns(self) -> set[str]:
        """The staged columns that are made from ids, and not read as the user wrote them."""
        return {*(part.name for part in self.parts), *filter(None, [self.key])}

    def of(self, column: Any) -> pa.Array:
        """Hash each id."""
        coded = comparable(column).dictionary_encode()
        salt = bytes.fromhex(self.salt)
        digests = (blake2b(id.encode(), digest_size=8, key=salt) for id in coded.dictionary.to_pylist())
        return pa.array([f"id-{digest.hexdigest()}" for digest in digests], TEXT).take(coded.indices)

    def of_key(self, column: Any) -> pa.Array:
        """Return the key as programs get it: hashed, unless they get the real ids."""
        return self.of(column) if self.key_aliased else comparable(column)

    def of_rows(self, table: pa.Table, id: str | None) -> dict[str, pa.Array]:
        """The parts of new rows' ids, and their key."""
        needed = [name for name in (id if self.parts else None, self.key) if name]
        if missing := [name for name in needed if name not in table.column_names]:
            raise InputError(f"the new rows lack {missing[0]!r}, which the model was trained with")
        parts = self.of_parts(table[id]) if self.parts else {}
        return parts | ({self.key: self.of_key(table[self.key])} if self.key else {})

    def of_parts(self, ids: Any) -> dict[str, pa.Array]:
        """Split ids into their part features. An id that does not fit the pattern gets missing values."""
        found = split(ids, self.pattern) if self.parts else []
        return {p.name: self.of(found[p.number]) if p.aliased else found[p.number] for p in self.parts}


def comparable(ids: Any) -> pa.Array:
    """Normalise ids for comparison. A table with missing values may have been saved with 17.0 for 17."""
    return pc.replace_substring_regex(trimmed(ids), r"^(-?\d+)\.0+$", r"\1")


def split(ids: Any, pattern: str) -> list[pa.Array]:
    return [part.cast(TEXT) for part in pc.extract_regex(trimmed(ids), pattern).flatten()]
