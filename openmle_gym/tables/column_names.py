"""Match column names as people type them, ignoring case, spaces and underscores."""

import difflib
from collections.abc import Iterable, Sequence

import pyarrow as pa

from openmle_gym.errors import InputError


def normalized(name: str) -> str:
    return "".join(name.replace("_", " ").casefold().split())


def match(name: str, names: Sequence[str]) -> str | None:
    """The name itself, or else the only one that differs from it just in case and spacing."""
    if name in names:
        return name
    alike = [other for other in names if normalized(other) == normalized(name)]
    return alike[0] if len(alike) == 1 else None


def find(name: str, names: Sequence[str], role: str) -> str:
    """Like `match`, but raise `InputError` with a suggestion if nothing matches."""
    if (found := match(name, names)) is not None:
        return found
    keys = {normalized(other): other for other in names}
    near = difflib.get_close_matches(normalized(name), keys, n=1, cutoff=0.5)
    hint = f"did you mean {keys[near[0]]!r}?" if near else f"there are {listing(names)}"
    raise InputError(f"unknown {role} {name!r}; {hint}")


def respell(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """The table, with its columns spelled as in `names` where they match."""
    free = sorted(set(names) - set(table.column_names))
    known = set(names)
    spelled = [name if name in known else match(name, free) or name for name in table.column_names]
    return table.rename_columns(spelled) if len(set(spelled)) == len(spelled) else table


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Quote the first items for a message, and count the rest."""
    items = list(items)
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(repr(str(item)[:60]) for item in items[:limit]) + more
