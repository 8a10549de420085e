"""Write a program from the library's definitions that its stages reach."""

import ast
import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

from openmle_evo.proposers.recipes.specialise import specialise

LIBRARY = Path(__file__).with_name("library")
WIDTH = 110


@dataclass
class _Namespace:
    """Top-level definitions by name, in the order of their modules."""

    imports: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The module, and what follows `import`. The module is empty for a plain `import`."""
    constants: dict[str, object] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    functions: dict[str, str] = field(default_factory=dict)
    """With classes, and variables that are computed when the program is imported."""


def link(
    modules: Sequence[str], stages: Sequence[str], values: Mapping[str, object], omitted: frozenset[str]
) -> str:
    """Write the imports, constants and functions that `stages` need. `values` replace constants' own."""
    library = _read(tuple(modules))
    constants = library.constants | dict(values)
    functions: dict[str, str] = {}
    used, waiting = set(stages), list(stages)
    while waiting:
        name = waiting.pop()
        functions[name] = specialise(library.functions[name], constants, omitted)
        waiting += (_globals(functions[name]) - used) & library.functions.keys()
        used |= _globals(functions[name])
    settings = [
        f"{name} = {literal(constants[name], len(name) + 3 + len(comment))}{comment}"
        for name, comment in library.comments.items()
        if name in used
    ]
    head = _imports([line for name, line in library.imports.items() if name in used])
    body = [functions[name] for name in library.functions if name in functions]
    return "\n\n".join([f"{head}\n\n" + "\n".join(settings) + "\n", *body])


def literal(value: object, indent: int = 0) -> str:
    """Write a value as source, so that a column's name can never become code."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if value.isprintable() else repr(value)
    if isinstance(value, dict):
        ends, items = "{}", [f"{literal(key)}: {literal(item)}" for key, item in value.items()]
    elif isinstance(value, list):
        ends, items = "[]", [literal(item) for item in value]
    else:
        return repr(value)
    if indent + sum(len(item) + 2 for item in items) <= WIDTH:
        return ends[0] + ", ".join(items) + ends[1]
    lines = ["   "]
    for item in items:
        if len(lines[-1]) + len(item) + 2 > WIDTH and lines[-1].strip():
            lines.append("   ")
        lines[-1] += f" {item},"
    return "\n".join([ends[0], *lines, ends[1]])


@cache
def _read(modules: tuple[str, ...]) -> _Namespace:
    """Read modules without importing them: their libraries need only be in the sandbox."""
    found = _Namespace()
    for module in modules:
        source = (LIBRARY / f"{module}.py").read_text("ascii")
        lines = source.splitlines(keepends=True)
        for node in ast.parse(source).body:
            match node:
                case ast.Import(names) | ast.ImportFrom(names=names):
                    origin = getattr(node, "module", "")
                    if not origin.startswith("openmle"):
                        found.imports |= {a.asname or a.name: (origin, ast.unparse(a)) for a in names}
                case ast.AnnAssign(ast.Name(name), value=ast.expr() as value):
                    found.constants[name] = ast.literal_eval(value)
                    found.comments[name] = lines[(node.end_lineno or 0) - 1][node.end_col_offset :].rstrip()
                case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
                    text = "".join(lines[first - 1 : node.end_lineno])
                    found.functions[name] = re.sub(r"  # (fmt: skip|type: ignore\S*)", "", text)
    return found


@lru_cache(maxsize=4096)
def _globals(function: str) -> frozenset[str]:
    """Find the names that a function reads and does not define."""
    nodes = list(ast.walk(ast.parse(function)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    own |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    return frozenset({name.id for name in names} - own - {n.arg for n in nodes if isinstance(n, ast.arg)})


def _imports(wanted: list[tuple[str, str]]) -> str:
    """Write import lines in isort's order."""
    groups: dict[bool, list[str]] = {True: [], False: []}
    for origin in sorted({origin for origin, _ in wanted}, key=str.lower):
        names = sorted(name for module, name in wanted if module == origin)
        for module in [origin] if origin else names:
            line = f"from {origin} import {', '.join(names)}" if origin else f"import {module}"
            groups[module in sys.stdlib_module_names].append(line)
    return "\n\n".join("\n".join(group) for group in groups.values() if group)
