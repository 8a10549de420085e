"""Split a task's labelled rows into sealed rows and folds."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError, Unscorable
from openmle_gym.rows import Rows, Split
from openmle_gym.task import Forecast, Task

SEALED = 0.1
"""The share of the labelled rows that is sealed."""
HELD_OUT = 0.2
"""The share of the other rows that is held out when there is only one fold."""
ENOUGH_ROWS = 1_000_000
"""Only about this many rows are split; the rest always train. More would add time, and little precision."""
ENOUGH_OF_A_CLASS = 5_000
MOST_FOR_RARE_CLASSES = 5_000_000
ENOUGH_GROUPS = 10_000
ENOUGH_TIMES = 300
HISTORY = 4
"""A sample of a forecast's rows keeps this many horizons or seasons."""


@dataclass(frozen=True)
class SplitPlan:
    """The sealed rows and the folds.

    A fold's query is only its own held-out rows. The last row of a class is never held out.
    """

    sealed: Rows
    folds: tuple[Split, ...]


def plan(dataset: Dataset, folds: int, seed: int) -> SplitPlan:
    """Seal a tenth of the labelled rows, and split the rest into at most `folds` folds.

    Folds go forward in time if the task has times, and are otherwise stratified and keep groups together.
    In a forecast, the sealed rows and each fold's held-out rows are one horizon of each series.
    `folds=1` gives a single holdout split. In a large table only a share of the rows is split in this way,
    and the others are added to every fold's training rows.
    """
    if folds < 1:
        raise InputError(f"--folds must be at least 1, not {folds}")
    random = np.random.default_rng(seed)
    y_true, units, times = dataset.y_true, dataset.units, dataset.times
    rows = _rows_to_split(dataset, random)
    if rows is not None:
        y_true = y_true[rows]
        units = None if units is None else np.unique(units[rows], return_inverse=True)[1]
        times = None if times is None else times[rows]
    if times is None:
        result = _stratified(dataset.task, y_true, units, folds, random)
    elif dataset.series is None or dataset.task.forecast is None:
        result = _forward(times, folds)
    else:
        result = _rolling(times, dataset.series, dataset.task.forecast, folds)
    if rows is not None:
        result = _with_the_rest(result, rows, dataset.task.rows)
    if not len(result.sealed) or not result.folds:
        what = (
            "distinct times" if dataset.times is not None else "rows" if dataset.units is None else "groups"
        )
        raise InputError(f"too few {what} to train on some and score on others; the task needs more data")
    held = np.concatenate([fold.query for fold in result.folds])
    try:
        dataset.score(held, dataset.constant(Split(held, held)))
    except Unscorable as error:
        raise InputError(f"the rows that can be held out cannot be scored: {error}") from error
    return result


def subsample(dataset: Dataset, rows: Rows, size: int, seed: int) -> Rows:
    """Draw `size` of the rows at random, or more if that is needed to keep every class.

    Of a forecast's rows it draws whole series, and cuts only long ones, at their start.
    """
    if size >= len(rows):
        return rows
    if dataset.series is not None and (forecast := dataset.task.forecast):
        numbers = dataset.series[rows]
        order = np.random.default_rng(seed).permutation(forecast.count)
        sizes = np.bincount(numbers, minlength=forecast.count)[order]
        rows = rows[np.isin(numbers, order[sizes.cumsum() - sizes < size])]
        return fewer(dataset, rows, max(size, HISTORY * max([forecast.horizon, *forecast.seasons])), seed)
    random, columns = np.random.default_rng(seed), _classes(dataset.task, dataset.y_true)
    if len(rows) > ENOUGH_ROWS:  # Shuffling them all would take long.
        drawn = np.zeros(len(rows), bool)
        drawn[random.choice(len(rows), size, replace=False, shuffle=False)] = True
        for classes in (column[rows] for column in columns):
            drawn |= (np.bincount(classes[drawn], minlength=classes.max() + 1) == 0)[classes]
        rows = rows[drawn]
    shuffled = random.permutation(rows)
    first = np.zeros(len(rows), bool)
    for classes in columns:
        first[np.unique(classes[shuffled], return_index=True)[1]] = True
    return np.sort(shuffled[np.argsort(~first, kind="stable")[: max(size, int(first.sum()))]])


def smaller(dataset: Dataset, split: Split, train: int, query: int, seed: int) -> Split:
    """Cut a split to about so many training and query rows. A forecast's are of the same series."""
    rows, asked = subsample(dataset, split.train, train, seed), split.query
    if dataset.series is not None and (known := np.isin(dataset.series[asked], dataset.series[rows])).any():
        asked = asked[known]
    return Split(rows, subsample(dataset, asked, query, seed))


def fewer(dataset: Dataset, rows: Rows, size: int, seed: int) -> Rows:
    """Cut training rows to about `size`: to the latest if folds go forward in time, or else at random.

    A forecast keeps enough steps to learn from, even if its series are so many that this takes more rows.
    """
    if dataset.series is not None and (forecast := dataset.task.forecast):
        steps = forecast.horizon + 2 * min(forecast.seasons, default=forecast.horizon)
        size = max(size, steps * int(np.count_nonzero(np.bincount(dataset.series[rows]))))
    if dataset.times is None or size >= len(rows):
        return subsample(dataset, rows, size, seed)
    return np.sort(rows[np.argpartition(dataset.times[rows], -size)[-size:]])


def _rows_to_split(dataset: Dataset, random: np.random.Generator) -> Rows | None:
    """Choose enough rows for precise scores: the latest, whole groups, or any. None stands for all."""
    task, units, times = dataset.task, dataset.units, dataset.times
    share = ENOUGH_ROWS / task.rows
    if share < 1 and task.classes:
        share = max(share, _share_for_classes(task, dataset.y_true))
    if share >= 1 or task.forecast:
        return None
    if times is not None:
        # The sealed rows should reach as far ahead as the test rows do.
        earlier = max(0, task.rows - int(max(share * task.rows, task.test_rows / SEALED)))
        start = min(np.partition(times, earlier)[earlier], times.max() - ENOUGH_TIMES + 1)
        return np.flatnonzero(times >= start)
    if units is None:
        return np.flatnonzero(random.random(task.rows, np.float32) < share)
    groups = units.max() + 1
    return np.flatnonzero((random.random(groups, np.float32) < max(share, ENOUGH_GROUPS / groups))[units])


def _share_for_classes(task: Task, y_true: NDArray[Any]) -> float:
    """The share of the rows that has enough of the rarest class, within a limit, and of two in any case.

    Taking more of the rare classes alone would change the scores.
    """
    counts = [np.sort(np.bincount(column)) for column in _classes(task, y_true)]
    rarest = min(each[each > 0][0] for each in counts)
    runner_up = max(each[:-1].max(initial=1) for each in counts)
    return float(
        max(min(ENOUGH_OF_A_CLASS / rarest, MOST_FOR_RARE_CLASSES / task.rows), ENOUGH_OF_A_CLASS / runner_up)
    )


def _with_the_rest(part: SplitPlan, rows: Rows, count: int) -> SplitPlan:
    """Turn a plan for `rows` into one for all `count` rows, in which the others always train."""
    folds = []
    for fold in part.folds:
        trains = np.ones(count, bool)
        trains[np.delete(rows, fold.train)] = False
        folds.append(Split(np.flatnonzero(trains), rows[fold.query]))
    return SplitPlan(rows[part.sealed], tuple(folds))


def _forward(times: NDArray[np.int64], folds: int) -> SplitPlan:
    """Split by time: the latest rows are sealed, and each fold trains on all that came before it."""
    ordered = np.sort(times)
    if ordered[0] == ordered[-1]:
        return SplitPlan(np.arange(0), ())
    second = ordered[ordered.searchsorted(ordered[0], "right")]
    end = max(ordered[int(len(times) * (1 - SEALED))], second)
    past = ordered[ordered < end]
    shares = [1 - HELD_OUT] if folds == 1 else np.linspace(0.5, 1, folds, endpoint=False)
    cuts = sorted({*(max(past[int(len(past) * share)], second) for share in shares), end})
    parts = [(times < start, (times >= start) & (times < stop)) for start, stop in pairwise(cuts)]
    return SplitPlan(np.flatnonzero(times >= end), tuple(Split(*map(np.flatnonzero, part)) for part in parts))


def _rolling(times: Rows, series: Rows, forecast: Forecast, folds: int) -> SplitPlan:
    """Split at rolling origins: the last horizon is sealed, and each fold holds out an earlier one.

    There are only as many folds as leave the median series a third of its steps to train on.
    """
    horizons = (times.max() - times) // forecast.horizon
    labelled, oldest = series[: len(times)], np.zeros(forecast.count, np.int64)
    np.maximum.at(oldest, labelled, horizons)
    most = max(1, int(2 / 3 * (np.median(oldest[np.unique(labelled[horizons == 0])]) + 1)) - 1)
    # A series with no history is scored only if the test rows have such a series too.
    scored = (horizons < oldest[labelled]) | (series.max() >= forecast.count)
    parts = ((horizons > back, (horizons == back) & scored) for back in range(min(folds, most), 0, -1))
    splits = (Split(np.flatnonzero(train), np.flatnonzero(held)) for train, held in parts)
    return SplitPlan(np.flatnonzero(horizons == 0), tuple(s for s in splits if len(s.train) and len(s.query)))


def _stratified(
    task: Task, y_true: NDArray[Any], groups: Rows | None, folds: int, random: np.random.Generator
) -> SplitPlan:
    """Split by stratified, grouped k-fold: sort the units by stratum, then assign them to folds in turn."""
    units = np.arange(len(y_true)) if groups is None else groups
    sizes = np.bincount(units)
    classes = _classes(task, y_true)
    strata = np.full(len(sizes), np.iinfo(np.int64).max)
    np.minimum.at(strata, units, _strata(task, y_true))
    line = np.lexsort((random.random(len(sizes)), np.log2(sizes).astype(int), strata))

    def rows(chosen: Rows) -> NDArray[np.bool_]:
        mask = np.zeros(len(sizes), bool)
        mask[chosen] = True
        return mask[units]

    def spare(held: NDArray[np.bool_], among: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """`held`, less one unit of each class that training would otherwise lack."""
        for column in classes:
            trained = np.bincount(column[among & ~held], minlength=column.max() + 1) > 0
            lacking = np.flatnonzero(held & ~trained[column])
            held = held & ~rows(units[lacking[np.unique(column[lacking], return_index=True)[1]]])
        return held

    def pick(line: Rows, share: float, leave: int) -> Rows:
        """Evenly spaced units from the strata that have more than `leave`; from each, if strata are few."""
        count = max(1, round(len(line) * share))
        parts = [line]
        if classes:
            present, members = np.unique(strata[line], return_counts=True)
            large = present[members > leave]
            if not len(large):
                return line[-1:]
            parts = [line[np.isin(strata[line], large)]]
            if len(large) <= max(2, count):
                parts = np.split(parts[0], np.cumsum(members[members > leave])[:-1])
        total = sum(map(len, parts))
        picked = []
        for part in parts:
            size = min(len(part), max(1, round(count * len(part) / total)))
            picked.append(part[((np.arange(size) + random.random()) * len(part) / size).astype(int)])
        return np.concatenate(picked)

    everything = np.ones(len(units), bool)
    sealed = spare(rows(pick(line, SEALED, leave=2)), everything)
    line = line[~np.isin(line, units[sealed])]
    if len(line) < 2:
        return SplitPlan(np.flatnonzero(sealed), ())
    parts = (
        [pick(line, HELD_OUT, leave=1)]
        if folds == 1
        else [line[i::folds] for i in range(min(folds, len(line)))]
    )
    held = (spare(rows(part), ~sealed) for part in parts)
    splits = (Split(np.flatnonzero(~sealed & ~part), np.flatnonzero(part)) for part in held if part.any())
    return SplitPlan(np.flatnonzero(sealed), tuple(splits))


def _classes(task: Task, y_true: NDArray[Any]) -> list[Rows]:
    """Each row's class, for each target that has classes."""
    return list(y_true.reshape(len(y_true), -1).T) if task.classes else []


def _strata(task: Task, y_true: NDArray[Any]) -> Rows:
    """Each row's stratum: its rarest class, numbered from the rarest, or its target's decile."""
    y_true = y_true.reshape(len(y_true), -1)
    if task.kind in ("string", "array"):
        return np.zeros(len(y_true), np.int64)
    if task.kind == "regression":
        return np.digitize(y_true[:, 0], np.quantile(y_true[:, 0], np.linspace(0.1, 0.9, 9)))
    if task.kind == "multilabel":
        by_rarity = y_true[:, y_true.sum(axis=0).argsort()]
        return np.where(by_rarity.any(axis=1), by_rarity.argmax(axis=1), y_true.shape[1])
    return np.asarray(np.bincount(y_true[:, 0]).argsort(kind="stable").argsort()[y_true[:, 0]])
