"""Summarise a sample of a column's values in part of a line."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

EXAMPLES = 3
FEW = 8
"""A column with no more values than this has them all listed."""
CELLS = 20_000
"""How many cells of each array are looked at."""


def cell(value: object, length: int = 40) -> str:
    """Quote a cell on one line."""
    if isinstance(value, str):
        return repr(value if len(value) <= length else value[: length - 3] + "...")
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def examples(values: pa.Array, length: int = 40, count: int = EXAMPLES) -> str:
    return ", ".join(cell(value, length) for value in values[:count].to_pylist())


def percent(share: float) -> str:
    """Write a share so that a rare one does not become 0% and a common one 100%."""
    rest = min(share, 1 - share)
    decimals = 0 if rest <= 0 or rest >= 0.095 else 1 - int(np.floor(np.log10(100 * rest)))
    return f"{share:.{decimals}%}"


def shares(counts: Counter[Any], most: int) -> str:
    """List the commonest values with their shares."""
    total, ranked = counts.total(), counts.most_common()
    shown = ", ".join(f"{cell(value)} ({percent(count / total)})" for value, count in ranked[:most])
    return f"{shown}, ..." if len(ranked) > most else shown


def span(numbers: ArrayLike) -> str:
    """Give the range and the median."""
    low, median, high = (f"{x:.6g}" for x in np.quantile(np.asarray(numbers), [0, 0.5, 1], method="lower"))
    return low if low == high else f"{low} to {high} (median {median})"


def spread(numbers: NDArray[Any]) -> str:
    """Describe a numeric target, so that skew, outliers and a mass at zero show."""
    quantiles = np.quantile(numbers, [0, 0.01, 0.25, 0.5, 0.75, 0.99, 1], method="lower")
    with np.errstate(all="ignore"):
        text = f"mean {numbers.mean():.4g}, sd {numbers.std():.4g}; min, 1%, quartiles, 99%, max: "
    text += ", ".join(f"{number:.5g}" for number in quantiles)
    if (zeros := np.mean(numbers == 0)) >= 0.05:
        text += f"; {percent(zeros)} are 0"
    return f"{text}; all whole" if (numbers == numbers.round()).all() else text


def balance(indices: NDArray[Any], classes: Sequence[object], most: int) -> str:
    """Give the classes' shares, or of many classes the commonest and the rarest."""
    counts = np.bincount(indices, minlength=len(classes))
    order = np.argsort(-counts, kind="stable")

    def share(index: int) -> str:
        return f"{cell(classes[index])} ({percent(counts[index] / len(indices))})"

    if len(classes) <= most:
        return ", ".join(map(share, order))
    return f"from {', '.join(map(share, order[: most // 2]))} down to {share(order[-1])}"


def cells(arrays: Sequence[NDArray[Any]]) -> str:
    """Describe the cells of an array target."""
    random = np.random.default_rng(0)
    values = np.concatenate([array.flat[random.integers(array.size, size=CELLS)] for array in arrays])
    if values.dtype == bool:
        return f"{percent(values.mean())} of cells are inside the mask"
    return f"cells as scored: {spread(values.astype(float))}"


def texts(values: pa.Array, length: int) -> str:
    """Give the texts' lengths, and examples of this many characters."""
    characters = pc.utf8_length(values).to_numpy()
    words = pc.count_substring(values, " ").to_numpy() + 1
    return (
        f"{span(characters)} characters; median {np.median(words):.0f} words, 95% within "
        f"{np.quantile(words, 0.95):.0f}; such as {examples(values, length)}"
    )


def dates(values: pa.Array) -> str:
    ends = pc.min_max(values).as_py()
    return f"{cell(ends['min'])} to {cell(ends['max'])}"


def numbers_or_categories(values: pa.Array, distinct: int) -> str:
    """List a few values with their shares. Of many, give the range, the commonest or examples."""
    if distinct > FEW and (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return span(values.to_numpy())
    counts = Counter(values.to_pylist())
    if distinct > FEW and max(counts.values()) < max(2, len(values) / 100):
        return f"such as {examples(values)}"
    return shares(counts, FEW if distinct <= FEW else EXAMPLES)
