"""The hyperparameter move: an Improve that changes a program's numeric literals, and costs no tokens."""

import ast
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from openmle_evo.records.context import Context, Traits
from openmle_evo.records.node import Node, Operator, Program
from openmle_gym.staged.source import parse

DRAWS = 20


@dataclass(frozen=True)
class Range:
    """The values that a hyperparameter may take.

    A value outside it has some other meaning, such as 0 for no limit, and is left alone.
    """

    low: float
    high: float = math.inf
    whole: bool = False
    step: float = 0.7
    """The standard deviation of a change, on a log scale."""
    from_zero: float = 0.0
    """Where to start from when the value is 0."""


FRACTION = Range(0.01, 1, step=0.3)
RANGES = {
    r"n_estimators|num_boost_round|num_rounds?|num_iterations|iterations|max_iter|epochs": Range(
        2, whole=True, step=0.4
    ),
    r"num_leaves|max_leaves|max_leaf_nodes": Range(2, 4096, whole=True),
    r"max_depth": Range(1, 64, whole=True, step=0.3),
    r"depth": Range(1, 12, whole=True, step=0.2),
    r"min_samples_split|batch_size": Range(2, whole=True),
    r"min_samples_leaf|min_data_in_leaf|min_child_samples|n_neighbors|min_df": Range(1, whole=True),
    r"hidden_layer_sizes|hidden_units|hidden_dim": Range(2, 4096, whole=True, step=0.5),
    r"max_bins?|border_count": Range(4, 255, whole=True),
    r"n_knots": Range(3, 30, whole=True, step=0.4),
    r"learning_rate|learning_rate_init|lr|eta": Range(1e-8, 1, step=0.5),
    r"reg_alpha|reg_lambda|lambda_l[12]|l2_leaf_reg|l2_regularization": Range(0, step=1.2, from_zero=0.3),
    r"min_child_weight|min_sum_hessian_in_leaf|cat_smooth|path_smooth": Range(0, step=1, from_zero=1),
    r"weight_decay|min_split_gain|min_gain_to_split": Range(0, step=1.2, from_zero=0.001),
    r"c|alpha|gamma|bandwidth|epsilon|penalty": Range(1e-9, step=1),
    r"subsample|colsample_by(tree|level|node)|(feature|bagging)_fraction(_bynode)?": FRACTION,
    r"max_features|max_samples": FRACTION,
    r"l1_ratio": Range(0.01, 0.99, step=0.5),
    r"dropout|dropout_rate|label_smoothing": Range(0, 0.7, step=0.5, from_zero=0.05),
}
"""By name, in any case and after any prefix. Only these are changed, so seeds, folds and shapes never are."""
AMBIGUOUS = ("c", "alpha", "gamma", "epsilon", "depth", "eta", "iterations")
"""As variables these may be anything, so they count only as arguments and as keys, with no prefix."""


@dataclass(frozen=True)
class Hyperparameter:
    """A numeric literal, and where its bytes lie in the program."""

    name: str
    value: float
    range: Range
    start: int
    end: int

    def nudged(self, random: Random) -> float:
        """Draw a nearby value within the range, on a log scale."""
        change = random.choice([-1, 1]) * max(0.3, abs(random.gauss(0, 1))) * self.range.step
        value = (self.value or self.range.from_zero) * math.exp(change)
        if self.range.whole:
            whole = math.ceil(value) if change > 0 else math.floor(value)
            return int(min(max(whole, self.range.low), self.range.high))
        return float(min(max(float(f"{value:.2g}"), self.range.low), self.range.high))


class HyperparameterProposer:
    """Changes one to three hyperparameters of the parent. `seen` says whether a program was tried already."""

    name = "tuner"
    concurrency = 1

    def __init__(self, seen: Callable[[str], bool], max_share: float = 0.2) -> None:
        self._seen = seen
        # It costs so little that it would crowd out the ideas which it needs to work on, and a bad value is
        # cheaper to forget than to repair.
        self.traits = Traits(instant=True, sees_data=False, max_share=max_share, repairable=False)

    def accepts(self, operator: Operator, parents: Sequence[Node]) -> bool:
        return operator == "improve"

    async def propose(self, context: Context) -> Program:
        source = context.parents[0].code.encode()
        found = find_hyperparameters(source)
        if not found:
            return Program(code="", plan="The program has no hyperparameter that the tuner knows.")
        random = Random(f"{context.seed} {context.id}")
        cheap = [one for one in found if not _changes_features(source, one)] or found
        # Preparing features again costs more than a fit, so it is the last resort.
        for some in [cheap] * DRAWS + [found] * DRAWS * (cheap != found):
            chosen = random.sample(some, random.randint(1, min(3, len(some))))
            changes = [(one, new) for one in chosen if (new := one.nudged(random)) != one.value]
            edited = source
            for one, new in sorted(changes, key=lambda change: -change[0].start):
                edited = edited[: one.start] + repr(new).encode() + edited[one.end :]
            if changes and not self._seen(edited.decode()):
                plan = ", ".join(f"{one.name} from {one.value} to {new}" for one, new in changes)
                return Program(
                    code=edited.decode(), plan=f"Tune {plan}", family=context.parents[0].node.family
                )
        return Program(code="", plan="Every change that the tuner drew was tried already.")


def find_hyperparameters(source: bytes) -> list[Hyperparameter]:
    """Find the literals that may be changed in a program, which must parse."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source.decode("utf-8-sig"))
    starts = [len(source) - len(source.decode("utf-8-sig").encode())]
    for line in source[starts[0] :].splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    found = []
    for name, value in _assignments(tree):
        several = isinstance(value, ast.Tuple | ast.List) and name.lower().endswith("sizes")
        for literal in ast.iter_child_nodes(value) if several else [value]:
            if (
                isinstance(literal, ast.Constant)
                and isinstance(number := literal.value, int | float)
                and (legal := _range(name, number))
            ):
                at = starts[literal.lineno - 1]
                end = at + (literal.end_col_offset or 0)
                found.append(Hyperparameter(name, number, legal, at + literal.col_offset, end))
    return found


def _changes_features(source: bytes, one: Hyperparameter) -> bool:
    """Whether a staged program's `prepare_NAME` reaches this literal."""
    before = parse(source.decode())
    if not before or not before.prepare:
        return False
    after = parse((source[: one.start] + repr(one.value + 1).encode() + source[one.end :]).decode())
    return not after or after.prepare != before.prepare


def _range(name: str, value: float) -> Range | None:
    for names, legal in RANGES.items():
        match = re.fullmatch(rf"(\w+_)??({names})", name.lower())
        if match and not (match[1] and match[2] in AMBIGUOUS):
            # To scikit-learn the type is part of the meaning: 1 is one column, and 1.0 is all of them.
            typed = type(value) is int if legal.whole else type(value) is float or legal is not FRACTION
            return (
                legal if typed and not isinstance(value, bool) and legal.low <= value <= legal.high else None
            )
    return None


def _assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yield each place where a name is given a value."""
    match node:
        case ast.JoinedStr():
            return
        case ast.Call(ast.Attribute(attr="Dropout") | ast.Name("Dropout"), [rate]):
            yield "dropout", rate
        case ast.Call(keywords=keywords):
            yield from _siblings({keyword.arg: keyword.value for keyword in keywords if keyword.arg})
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            yield from _siblings({str(k.value): v for k, v in pairs if isinstance(k, ast.Constant)})
        case ast.Assign([ast.Subscript(slice=ast.Constant(str(key)))], value):
            yield from _siblings({key: value})
        case ast.Assign([ast.Name(name) | ast.Attribute(attr=name)], value) | ast.AnnAssign(
            ast.Name(name), value=ast.expr() as value
        ) if name.lower() not in AMBIGUOUS:
            yield name, value
        case ast.arguments(args=arguments, defaults=defaults):
            yield from _siblings({a.arg: d for a, d in zip(arguments[::-1], defaults[::-1], strict=False)})
    for child in ast.iter_child_nodes(node):
        yield from _assignments(child)


def _siblings(given: dict[str, ast.expr]) -> Iterator[tuple[str, ast.expr]]:
    """Leave out a lower-case `c`, which is just a letter, and the `alpha` of a quantile or Huber loss."""
    words = {str(value.value).lower() for value in given.values() if isinstance(value, ast.Constant)}
    fixed = {"c", "alpha"} if words & {"quantile", "huber"} else {"c"}
    return ((name, value) for name, value in given.items() if name not in fixed)
