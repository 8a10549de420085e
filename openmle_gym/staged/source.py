"""Recognise a staged program, and find the top-level code that each of its stages reaches."""

import ast
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

PREPARE = "prepare_"
SIGNATURES = {"fit": ["rows", "features", "seconds"], "predict": ["model", "rows", "features"]}
DYNAMIC = {"globals", "eval", "exec"}
"""Code that uses one of these names may reach anything."""
HARMLESS = {"dict", "float", "int", "len", "list", "max", "min", "range", "round", "set", "sorted", "tuple"}
"""Calls that change nothing."""
IMMUTABLE = {"Path", "device", "float", "int", "is_available", "len", "max", "min", "round"}
"""Calls whose results cannot be changed."""
CONTAINERS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)
SETTER = re.compile(r"seed$|^(set.|use|enable|disable|register|patch)")
LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
"""A line as the parser counts them. `str.splitlines` also breaks at form feeds and the like."""


@dataclass(frozen=True)
class StagedProgram:
    """A staged program's code, by stage."""

    whole: str
    """All of it but its main guard."""
    prepare: dict[str, str]
    """By NAME, the code that `prepare_NAME` reaches, in a standard layout. Just this is run, and hashed."""
    fit: str
    """For `fit` and `predict`: `whole`, with blank lines for what only a `prepare_NAME` reaches."""


@dataclass(frozen=True, eq=False)
class _Statement:
    node: ast.stmt
    binds: frozenset[str]
    uses: frozenset[str]


@lru_cache(maxsize=64)
def parse(code: str) -> StagedProgram | None:
    """Split a program into its stages. A plain script gives None, as does one that does not compile."""
    if "seconds" not in code:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(code).body
        functions = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
        if any(_parameters(functions.get(name)) != wanted for name, wanted in SIGNATURES.items()):
            return None
        whole = _without(code, body, [node for node in body if _is_main_guard(node)])
        names = [name for name in functions if name.startswith(PREPARE) and _takes_rows(functions[name])]
        if not names:
            return StagedProgram(whole, {}, whole)
        statements = [_describe(node) for node in body if not _is_main_guard(node) and not _is_text(node)]
        names = [name for name in names if not _is_helper(name, statements)]
        reached = {name: _reached(statements, [s for s in statements if name in s.binds]) for name in names}
        prepare = {
            name.removeprefix(PREPARE): "".join(f"{ast.unparse(each.node)}\n" for each in found)
            for name, found in reached.items()
        }
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    # Classes stay, since features may hold their instances.
    spare = {each for found in reached.values() for each in found if not isinstance(each.node, ast.ClassDef)}
    spare -= set(_reached(statements, [each for each in statements if each not in spare]))
    spare -= {each for each in spare if each.binds & SIGNATURES.keys()}
    return StagedProgram(whole, prepare, _without(whole, body, [each.node for each in spare]))


def _parameters(function: ast.FunctionDef | None) -> list[str]:
    return [each.arg for each in (*function.args.posonlyargs, *function.args.args)] if function else []


def _takes_rows(function: ast.FunctionDef) -> bool:
    """Whether one argument is enough. A helper such as `prepare_batch(x, y)` is no stage."""
    count = len(_parameters(function))
    return count - len(function.args.defaults) <= 1 <= count


def _is_helper(name: str, statements: list[_Statement]) -> bool:
    """Whether the program calls this function itself, and never names its features."""
    texts = (
        each.value for one in statements for each in ast.walk(one.node) if isinstance(each, ast.Constant)
    )
    return any(name in each.uses for each in statements) and name.removeprefix(PREPARE) not in texts


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"


def _is_text(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _describe(node: ast.stmt) -> _Statement:
    """List the names that a statement defines and uses. One that may do more than define them binds none."""
    names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
    binds: Iterable[str] = ()
    match node:
        case ast.FunctionDef() | ast.ClassDef():
            binds = [node.name]
        case ast.Import() | ast.ImportFrom() if node.names[0].name != "*":
            binds = [alias.asname or alias.name.partition(".")[0] for alias in node.names]
        case ast.Assign() | ast.AnnAssign():
            stored = (each for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store))
            if not any(isinstance(each, ast.Attribute | ast.Subscript) for each in stored):
                binds = [name.id for name in names if isinstance(name.ctx, ast.Store)]
    uses = {name.id for name in names}
    return _Statement(node, frozenset(binds), frozenset(uses))


def _reached(statements: list[_Statement], roots: list[_Statement]) -> list[_Statement]:
    """Find the statements that `roots` need, and those whose side effects may matter to them, in order."""
    used = {name for each in statements for name in each.uses}
    # An import that nothing uses is there for what it registers.
    effects = [each for each in statements if not each.binds or (_imports(each) and not each.binds & used)]
    effects += [each for each in statements if isinstance(each.node, ast.Assign) and _configures(each.node)]
    globals_ = (each for one in statements for each in ast.walk(one.node) if isinstance(each, ast.Global))
    declared = {name for each in globals_ for name in each.names}
    found = _closure(statements, [*roots, *effects])
    while True:
        state = {name for each in found if _is_mutable(each) for name in each.binds}
        state |= declared & {name for each in found for name in each.uses}
        more = [each for each in statements if each not in found and _may_change(statements, each) & state]
        if not more:
            return [each for each in statements if each in found]
        found = _closure(statements, [*found, *more])


def _closure(statements: list[_Statement], roots: Iterable[_Statement]) -> set[_Statement]:
    found = set(roots)
    while True:
        uses = {name for each in found for name in each.uses}
        more = {each for each in statements if each.binds & uses or uses & DYNAMIC} - found
        if not more:
            return found
        found |= more


def _may_change(statements: list[_Statement], statement: _Statement) -> set[str]:
    """The names whose values a definition may change by what it calls, as `_ = network.eval()` does."""
    node = statement.node
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        called = node.decorator_list
    else:
        calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
        called = [call for call in calls if ast.unparse(call.func) not in HARMLESS]
    names = {each.id for part in called for each in ast.walk(part) if isinstance(each, ast.Name)}
    involved = _closure(statements, [each for each in statements if each.binds & names])
    return {name for each in involved for name in each.binds}


def _is_mutable(statement: _Statement) -> bool:
    """Whether it defines a value that a call could change: anything but code, a literal or a device."""
    if not isinstance(statement.node, ast.Assign | ast.AnnAssign):
        return False
    return any(
        isinstance(each, CONTAINERS) or (isinstance(each, ast.Call) and _callee(each) not in IMMUTABLE)
        for each in ast.walk(statement.node)
    )


def _configures(node: ast.Assign) -> bool:
    """Whether it may change a library's state, as `_ = torch.manual_seed(0)` does."""
    return any(isinstance(each, ast.Call) and SETTER.search(_callee(each)) for each in ast.walk(node))


def _callee(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _imports(statement: _Statement) -> bool:
    return isinstance(statement.node, ast.Import | ast.ImportFrom)


def _without(code: str, body: list[ast.stmt], dropped: list[ast.stmt]) -> str:
    """Blank the lines of these statements, so that tracebacks keep their line numbers."""
    if not dropped:
        return code
    blank = {line for node in dropped for line in _lines(node)}
    blank -= {line for node in body if node not in dropped for line in _lines(node)}
    return "".join("\n" if at in blank else line for at, line in enumerate(LINE.findall(code), 1))


def _lines(node: ast.stmt) -> range:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)


def feature_codes(program: str) -> list[str]:
    """List the code that each `prepare_NAME` of a program reaches. A plain script has none."""
    return list(staged.prepare.values()) if (staged := parse(program)) else []
