"""Import a published OpenMLE task package: data/public, data/private/test_answer.csv, utils/metric.py."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from openmle_gym.errors import InputError
from openmle_gym.loading.importers import kaggle
from openmle_gym.loading.output_spec import infer_output_spec
from openmle_gym.metrics.builtin import Metric
from openmle_gym.metrics.custom import KINDS, MetricFailure, PackageGrader, read_code
from openmle_gym.source import Source
from openmle_gym.tables import parsing
from openmle_gym.task import Form
from openmle_gym.task_config import RawTask

PROBE_ROWS = 500


def read(folder: Path, source: Source, name: str) -> RawTask:
    answers = folder / "data" / "private" / "test_answer.csv"
    raw = kaggle.gather(folder / "data" / "public", source, name, answers if answers.is_file() else None)
    if raw is None:
        raise InputError(f"{folder / 'data' / 'public'} has no training table")
    raw = replace(raw, originals=(folder,))
    grader = folder / "utils" / "metric.py"
    if source.metric:
        return raw
    if grader.is_file():
        try:
            return _graded(raw, read_code(grader))
        except MetricFailure as error:
            raise InputError(f"{grader} fails ({error.detail[:200]}); name a metric with --metric") from error
    if infer_output_spec(raw).form != "label":
        raise InputError(f"{name} has no utils/metric.py; give --metric, such as auc or rmse")
    return raw


def _graded(raw: RawTask, code: str) -> RawTask:
    """Use the package's grader as the metric.

    It does not say what predictions it expects, so it is probed with training labels and near misses.
    """
    if raw.sample is None:
        raise InputError(f"{raw.folder} has no sample submission")
    if raw.config.weight or raw.config.positive:
        raise InputError(
            "the package's grader takes neither --weight nor --positive; give a --metric with them"
        )
    spec = infer_output_spec(raw)
    id = next((name for name in raw.sample.column_names if name not in spec.asked), "id")
    own_names = raw.answers is not None and set(spec.names) <= set(raw.answers.column_names)
    grader = PackageGrader(code, id, spec.names if own_names else spec.asked, spec.asked)
    form = raw.config.form
    if len(spec.asked) > len(spec.names):
        known = spec.targets.y_true[:PROBE_ROWS]
        one_hot = list(np.eye(len(spec.asked))[known].T)
        y_true = [np.array(spec.targets.classes)[known]] if own_names else one_hot
        exact = grader.ask(y_true, one_hot)
    else:
        rows = raw.train.select(spec.names).filter(spec.targets.known)
        rows = rows.take(np.random.default_rng(0).permutation(len(rows))[: 20 * PROBE_ROWS])
        y_true = [parsing.trimmed(column) for column in rows.columns]
        exact = grader.ask(y_true, y_true)
    direction = raw.config.direction
    higher = exact.higher_is_better if direction is None else direction == "maximize"
    if higher is None:
        raise InputError(
            "the package's metric has no higher_is_better; give --direction maximize or minimize"
        )
    if len(spec.asked) == len(spec.names):
        form = form or _form(grader, y_true, spec.targets.classes, higher)
    return replace(
        raw,
        config=raw.config.model_copy(update={"form": form}),
        grader=Metric("package", grader, higher, None, KINDS, code),
    )


def _form(
    grader: PackageGrader, y_true: list[np.ndarray], classes: tuple[str, ...], higher: bool
) -> Form | None:
    """Infer whether the grader takes probabilities, labels or numbers, from how it scores near misses."""

    def beats(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
        try:
            lead = grader.ask(y_true, first).score - grader.ask(y_true, second).score
        except MetricFailure:
            return False
        return lead > 0 if higher else lead < 0

    if len(classes) == 2:
        # Rightly ranked but all below a half: better than zeros only if the grader takes probabilities.
        ranked = [0.1 + 0.1 * (np.asarray(column) == classes[1]) for column in y_true]
        return "probability" if beats(ranked, [0 * column for column in ranked]) else "label"
    numbers = [
        np.asarray(values) for column in y_true if (values := parsing.plain_numbers(column)) is not None
    ]
    if len(numbers) < len(y_true) or any((column % 1).any() for column in numbers):
        return None
    # A near miss beats a wider one only if the grader takes numbers.
    return "number" if beats([each + 0.01 for each in numbers], [each + 0.3 for each in numbers]) else "label"
