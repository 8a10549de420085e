"""Cut a function's source down to what one program runs, keeping its comments and layout."""

import ast
import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from itertools import accumulate
from types import CodeType

from openmle_gym.staged.source import SIGNATURES

Edit = tuple[int, int, str]
"""Replace the text between two offsets."""


def specialise(source: str, constants: Mapping[str, object], omitted: frozenset[str]) -> str:
    """Decide the conditions on `constants`, and drop annotations and the `omitted` names.

    An omitted name is taken out of parameters, arguments and tuples, and assignments to it go.
    """
    scope = dict(constants)
    truths = frozenset(text for text, code in _conditions(source).items() if _holds(code, scope))
    return _specialised(source, truths, omitted)


def _holds(code: CodeType, scope: dict[str, object]) -> bool:
    try:
        return bool(eval(code, scope))
    except (KeyError, TypeError):  # A decision that is off, in a branch that it does not reach.
        return False


def _is_constant(test: ast.expr) -> bool:
    names = {node.id for node in ast.walk(test) if isinstance(node, ast.Name)} - {"len"}
    return bool(names) and all(name.isupper() and len(name) > 1 for name in names)


@cache
def _conditions(source: str) -> dict[str, CodeType]:
    tests = [node.test for node in ast.walk(ast.parse(source)) if isinstance(node, ast.If | ast.IfExp)]
    tests += [test.values[0] for test in tests if isinstance(test, ast.BoolOp)]
    return {
        text: compile(text, "condition", "eval") for text in map(ast.unparse, filter(_is_constant, tests))
    }


@lru_cache(maxsize=4096)
def _specialised(source: str, truths: frozenset[str], omitted: frozenset[str]) -> str:
    while edits := sorted(_Editor(source, truths, omitted).edits(), reverse=True):
        untouched = len(source)
        for start, end, text in edits:
            if end <= untouched:  # One that overlaps another is found again in the next pass.
                source, untouched = source[:start] + text + source[end:], start
    return source


class _Editor:
    """Finds the outermost edits to make in some ASCII source."""

    def __init__(self, source: str, truths: frozenset[str], omitted: frozenset[str]) -> None:
        self.source, self.truths, self.omitted = source, truths, omitted
        self.lines = source.splitlines(keepends=True)
        self.offsets = [0, *accumulate(map(len, self.lines))]

    def edits(self, node: ast.AST | None = None) -> Iterator[Edit]:
        node = node or ast.parse(self.source)
        if own := [*self._branches(node)] or [*self._names(node)] or [*self._after_return(node)]:
            yield from own
        else:
            for child in ast.iter_child_nodes(node):
                yield from self.edits(child)

    def _branches(self, node: ast.AST) -> Iterator[Edit]:
        match node:
            case ast.IfExp(test, body, orelse) if _is_constant(test):
                yield *self._span(node), self._text(body if ast.unparse(test) in self.truths else orelse)
            case ast.If(test) if _is_constant(test):
                yield self._decided(node, ast.unparse(test) in self.truths)
            case ast.If(ast.BoolOp(ast.And(), [first, *rest]) as test) if _is_constant(first):
                if ast.unparse(first) in self.truths:
                    others = self.source[self._span(first)[1] : self._span(test)[1]].removeprefix(" and ")
                    yield *self._span(test), others if rest[1:] else self._text(rest[0])
                else:
                    yield self._decided(node, False)

    def _decided(self, node: ast.If, truth: bool) -> Edit:
        """Replace an `if` by the branch that it takes."""
        last = node.body[-1].end_lineno or 0
        kept = self.lines[node.test.end_lineno : last] if truth else self.lines[last : node.end_lineno]
        if not truth and kept and kept[0].lstrip().startswith("elif"):
            return *self._lines(node, node), "".join(kept).replace("elif", "if", 1)
        return *self._lines(node, node), "".join(line.removeprefix("    ") for line in kept[not truth :])

    def _names(self, node: ast.AST) -> Iterator[Edit]:
        match node:
            case ast.FunctionDef(name, arguments) if node.returns:
                for argument in arguments.args:
                    argument.annotation = None
                if name not in SIGNATURES:
                    optional = arguments.args[len(arguments.args) - len(arguments.defaults) :]
                    defaults = zip(optional, arguments.defaults, strict=True)
                    arguments.defaults = [value for one, value in defaults if one.arg not in self.omitted]
                    arguments.args = [one for one in arguments.args if one.arg not in self.omitted]
                yield (
                    self._span(node)[0],
                    self._span(node.returns)[1],
                    f"def {name}({ast.unparse(arguments)})",
                )
            case ast.Assign([target]) | ast.AnnAssign(target) if self._is_omitted(target):
                yield *self._lines(node, node), ""
            case ast.AnnAssign(target, annotation):
                yield self._span(target)[1], self._span(annotation)[1], ""
            case ast.Call(args=items) | ast.Tuple(items):
                for item in filter(self._is_omitted, [*items, *getattr(node, "keywords", ())]):
                    start, end = self._span(item)
                    if comma := re.search(r",\s*\Z", self.source[self._span(node)[0] : start]):
                        start -= len(comma[0])
                    yield start, end, ""

    def _after_return(self, node: ast.AST) -> Iterator[Edit]:
        """Drop what follows a function's `return`, and join an assignment to a `return` of its name."""
        if not isinstance(node, ast.FunctionDef):
            return
        for before, statement in zip(node.body, node.body[1:], strict=False):
            match before, statement:
                case ast.Return(), _:
                    yield self._lines(before, before)[1], self._lines(statement, node)[1], ""
                    return
                case ast.Assign([ast.Name(name)], value), ast.Return(ast.Name(same)) if name == same:
                    yield self._span(before)[0], self._span(statement)[1], f"return {self._text(value)}"
                    return

    def _is_omitted(self, node: ast.AST) -> bool:
        match node:
            case ast.keyword(name, value):
                return name in self.omitted or self._is_omitted(value)
            case ast.Subscript(value) | ast.Dict(values=[value]):
                return self._is_omitted(value)
        return isinstance(node, ast.Name) and node.id in self.omitted

    def _span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        end = self.offsets[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        return self.offsets[node.lineno - 1] + node.col_offset, end

    def _text(self, node: ast.expr) -> str:
        return self.source[slice(*self._span(node))]

    def _lines(self, first: ast.stmt, last: ast.stmt) -> tuple[int, int]:
        return self.offsets[first.lineno - 1], self.offsets[last.end_lineno or 0]
