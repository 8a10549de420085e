"""Say where a node's out-of-fold errors lie: by target, by class and by group of rows.

Only aggregates over many rows are given, so that they cannot serve to read held-out labels.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.predictions.agreement import distances
from openmle_gym.predictions.arrays import Predictions, perfect
from openmle_gym.rows import Rows
from openmle_gym.task import Column

MOST_ROWS = 20_000
MOST_COLUMNS = 100
FEWEST_ROWS = 20
SHOWN = 4
LEVELS = 30
ROOTS = ("rmse", "rmsle")
STANDARD_ERRORS = 3.0
"""A group is named only if its error is this far above the mean, since many groups are looked at."""

Groups = tuple[Rows, list[str]]
"""Each row's group, and the groups' names."""


class ErrorAnalysis:
    """Describes out-of-fold predictions in a few lines. Use it only once the folds are settled."""

    def __init__(self, cv: CrossValidation) -> None:
        self._cv, self._task = cv, cv.dataset.task

    def describe(self, predictions: Predictions) -> str:
        own = self._cv.dataset.decided(self._rows, predictions[self._places])
        losses = distances(self._task, own, self._truth)
        if len(own) < 2 * FEWEST_ROWS or not losses.mean() > 0:
            return ""
        lines = (*self._by_target(own), *self._by_class(own, losses), *self._by_size(own, losses))
        return "\n".join(f"- {line}" for line in (*lines, *self._by_group(losses)))

    @cached_property
    def _places(self) -> Rows:
        count = len(self._cv.held_out)
        return np.linspace(0, count, min(count, MOST_ROWS), endpoint=False).astype(np.int64)

    @cached_property
    def _rows(self) -> Rows:
        return self._cv.held_out[self._places]

    @cached_property
    def _truth(self) -> Predictions:
        return perfect(self._task, self._cv.dataset.y_true[self._rows])

    @cached_property
    def _groups(self) -> list[Groups]:
        features, columns = self._cv.dataset.features, self._task.columns[:MOST_COLUMNS]
        found = (_grouped(column, features[column.name].take(self._rows)) for column in columns)
        return [groups for groups in found if groups]

    def _by_target(self, own: Predictions) -> Iterator[str]:
        task = self._task
        if len(task.targets) > 1:
            losses = np.array(
                [distances(task, own[:, at], self._truth[:, at]).mean() for at in range(own.shape[1])]
            )
            name, sizes = (
                ("Root mean square error", np.sqrt(losses))
                if task.metric in ROOTS
                else ("Mean error", losses)
            )
            worst = (f"{task.targets[at]!r} {sizes[at]:.3g}" for at in (-sizes).argsort()[: 2 * SHOWN])
            yield f"{name}{' of the logarithms' * (task.metric == 'rmsle')}, by target: {', '.join(worst)}"

    def _by_class(self, own: Predictions, losses: NDArray[np.float64]) -> Iterator[str]:
        task, labels = self._task, self._cv.dataset.y_true[self._rows]
        if task.kind not in ("binary", "multiclass"):
            return
        chosen = (
            own if task.form == "label" else own.argmax(axis=1) if own.ndim > 1 else (own > 0.5).astype(int)
        )
        totals = np.bincount(labels, losses) * (np.bincount(labels) >= FEWEST_ROWS)
        for label in (-totals).argsort()[: min(SHOWN, np.count_nonzero(totals))]:
            inside = labels == label
            wrong = chosen[inside & (chosen != label)]
            usual = f", most often for {task.classes[np.bincount(wrong).argmax()]!r}" if len(wrong) else ""
            yield (
                f"Class {task.classes[label]!r}: {inside.mean():.0%} of the rows, "
                f"{totals[label] / losses.sum():.0%} of the error; {len(wrong) / inside.sum():.1%} mistaken"
                f"{usual if task.kind == 'multiclass' else ''}"
            )

    def _by_size(self, own: Predictions, losses: NDArray[np.float64]) -> Iterator[str]:
        """Say whether a few rows hold the error and, of one number, whether it leans at either end."""
        if self._task.form in ("label", "string") or len(own) < 20 * FEWEST_ROWS:
            return
        worst = np.sort(losses)[-len(own) // 20 :].sum() / losses.sum()
        yield f"The worst 5% of the rows hold {worst:.0%} of the error"
        if self._task.form == "number" and own.ndim == 1:
            leans = (f"{(own - self._truth)[part].mean():+.3g}" for part in np.array_split(own.argsort(), 5))
            yield f"Mean of prediction less truth, by fifths of the predictions: {', '.join(leans)}"

    def _by_group(self, losses: NDArray[np.float64]) -> Iterator[str]:
        """Name the worst group of each column, for the columns in which it stands out most."""
        mean, spread, found = losses.mean(), losses.std() + 1e-30, []
        for codes, names in self._groups:
            sizes = np.bincount(codes, minlength=len(names))
            means = np.bincount(codes, losses, len(names)) / np.maximum(sizes, 1)
            excess = (means - mean) * np.sqrt(sizes) / spread * (sizes >= FEWEST_ROWS)
            if excess[worst := excess.argmax()] > STANDARD_ERRORS:
                share, times = sizes[worst] / len(losses), means[worst] / mean
                line = f"Where {names[worst]} ({share:.0%} of the rows): {times:.1f} times the mean error"
                found.append((-excess[worst], line))
        yield from (line for _, line in sorted(found)[:SHOWN])


def _grouped(column: Column, values: pa.Array) -> Groups | None:
    """Group rows by a column's values, or by the quartiles of a number or of a text's length."""
    name = repr(column.name)
    if column.type == "text":
        name, values = f"the length of {name}", pc.utf8_length(values)
    elif column.type == "date":
        name, values = f"the year of {name}", pc.utf8_slice_codeunits(values, 0, 4)
    elif column.type not in ("number", "category"):
        return None
    if not pa.types.is_primitive(values.type) or (column.type == "number" and column.distinct <= LEVELS):
        encoded = values.dictionary_encode(null_encoding="encode")
        levels = ("empty" if level is None else repr(level)[:40] for level in encoded.dictionary.to_pylist())
        return np.asarray(encoded.indices, np.int64), [f"{name} is {level}" for level in levels]
    numbers = np.asarray(values.cast(pa.float64(), safe=False).fill_null(np.nan))
    if np.isnan(numbers).all():
        return None
    edges = np.unique(np.nanquantile(numbers, [0, 0.25, 0.5, 0.75, 1]))
    names = [f"{name} is {low:.4g} to {high:.4g}" for low, high in pairwise(edges)] or [f"{name} is filled"]
    codes = np.where(np.isnan(numbers), len(names), edges[1:-1].searchsorted(numbers, "right"))
    return codes, [*names, f"{name} is empty"]
