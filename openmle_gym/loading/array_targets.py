"""Read a target that is an image or an array for each row."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError
from openmle_gym.loading import units
from openmle_gym.loading.side_files import holds_arrays, suffix
from openmle_gym.loading.targets import Targets
from openmle_gym.metrics.builtin import FOR_MASKS, Metric
from openmle_gym.predictions import cells
from openmle_gym.predictions.cells import Array, Shape
from openmle_gym.task import ArrayTarget
from openmle_gym.task_config import RawTask

MAX_CELLS = 1_000_000_000
BLURRED = 0.1
"""A mask may have this many grey cells for each one inside it, as from JPEG or from resizing."""


def read_arrays(raw: RawTask, name: str, metric: Metric | None) -> Targets:
    """Decode the labelled rows' files. They are masks if the metric says so or, with none, if two-valued."""
    copies = raw.train[name].drop_null().to_pylist()
    if raw.config.kind != "array" or name not in raw.config.files or not holds_arrays(copies):
        what = f"{metric.name} scores masks" if raw.config.kind != "array" and metric else "the kind is array"
        raise InputError(f"{what}, so the target {name!r} must hold paths of existing images or .npy files")
    if len({suffix(copy) == ".npy" for copy in copies}) > 1:
        raise InputError(f"the target {name!r} names both images and .npy files; use one or the other")
    images, known = suffix(copies[0]) != ".npy", np.asarray(raw.train[name].is_valid())
    lines = dict(zip(copies, np.flatnonzero(known) + 1, strict=True))
    arrays = _decode({copy: (raw.files[copy], f"{name!r} of training row {n}") for copy, n in lines.items()})
    low, high = min(a.min() for a in arrays.values()), max(a.max() for a in arrays.values())
    if low == high:
        raise InputError(f"every cell of the target {name!r} is {low:g}, so there is nothing to learn")
    mask_above = None
    if metric.name in FOR_MASKS and not metric.source if metric else _two_valued(arrays, images):
        mask_above = _threshold(arrays, images, name)
        arrays = {copy: _mask(array, images, mask_above) for copy, array in arrays.items()}
    shapes = {array.shape for array in arrays.values()}
    largest = max(sorted(shapes), key=math.prod)
    target = ArrayTarget(largest=largest, varies=len(shapes) > 1, images=images, mask_above=mask_above)
    return Targets("array", (), cells.as_rows(arrays[copy] for copy in copies), known, target)


def read_array_answers(
    raw: RawTask, paths: pa.ChunkedArray, target: ArrayTarget
) -> tuple[Array, NDArray[np.bool_]]:
    """Return the array of each row of the table of answers, and whether it has one."""
    if lines := raw.answer_cells:
        if not np.isfinite(values := lines.values()).all():
            raise InputError(f"{lines.path} lacks the value of some cells")
        rows = cells.cut(values if target.mask_above is None else values > 0.5, list(lines.shapes.values()))
        return rows, np.ones(len(rows), bool)
    arrays = _decode({path: (Path(path), path) for path in paths.drop_null().to_pylist()})
    if target.mask_above is not None:
        arrays = {path: _mask(array, target.images, target.mask_above) for path, array in arrays.items()}
    return cells.as_rows(arrays.get(path, np.zeros(())) for path in paths.to_pylist()), np.asarray(
        paths.is_valid()
    )


def with_arrays(dataset: Dataset) -> Dataset:
    """Add the test rows' shapes, and keep rows with the same answer on one side of every split."""
    task, name = dataset.task, dataset.task.targets[0]
    copies = dataset.training_only[name]
    for column in dataset.features.keys() & dataset.file_columns:
        if pc.equal(dataset.features[column][: task.rows], copies).true_count == task.rows:
            raise InputError(
                f"{column!r} and the target {name!r} name the same files; write their folders into the paths"
            )
    dataset = replace(dataset, test_shapes=_test_shapes(dataset))
    # An empty mask tells nothing of another, and most rows may have one.
    blank = pa.array([bool(array.min() == array.max()) for array in dataset.y_true])
    same = units.groups(pc.if_else(blank, None, copies))
    if dataset.times is not None or not (repeats := task.rows - 1 - same.max()):
        return dataset
    note = f"Rows with the same {name!r} stay in one fold: {repeats:,} of {task.rows:,} repeat another's."
    return replace(dataset, units=units.join(dataset.units, same), notes=(*dataset.notes, note))


def _test_shapes(dataset: Dataset) -> tuple[Shape | None, ...]:
    template, answers = dataset.template, dataset.answers
    shapes: dict[int, Shape] = {}
    if template and template.cells:
        shapes = dict(zip(template.rows, template.cells.shapes.values(), strict=True))
    for row, array in zip(answers.places, answers.y_true, strict=True) if answers else ():
        if shapes.setdefault(row, array.shape) != array.shape:
            raise InputError(
                f"test row {row + 1} has the shape {shapes[row]} in the sample submission, "
                f"but {array.shape} in the answers"
            )
    axes = {array.ndim for array in dataset.y_true}
    if odd := next((shape for shape in shapes.values() if len(shape) not in axes), None):
        raise InputError(
            f"a test row needs an array of shape {odd}, but the training rows have arrays such as "
            f"{dataset.y_true[0].shape}; save them alike, for example as grey images"
        )
    return tuple(map(shapes.get, range(dataset.task.test_rows)))


def _decode(files: Mapping[str, tuple[Path, str]]) -> dict[str, Array]:
    """Decode files, each given with what to call it in an error."""
    arrays, count = {}, 0
    for key, (path, called) in files.items():
        try:
            array = np.load(path, mmap_mode="r") if suffix(path.name) == ".npy" else _image(path)
            if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
                raise ValueError(f"it holds {array.dtype} of shape {array.shape}, and no array of numbers")
        except Exception as error:  # Each format has errors of its own.
            raise InputError(f"cannot read {called}: {str(error).replace(str(path), 'the file')}") from error
        if (count := count + array.size) > MAX_CELLS:
            raise InputError(f"the target's arrays have over {MAX_CELLS:,} cells; shrink them, or use fewer")
        with np.errstate(over="ignore"):
            arrays[key] = np.array(array, np.float32, order="C")
        if not np.isfinite(arrays[key]).all():
            raise InputError(f"{called} holds NaN or infinity; fill those cells")
    return arrays


def _image(path: Path) -> Array:
    """Decode an image to values from 0 to 1, with the axes height, width and any colours."""
    from PIL import Image

    with Image.open(path) as image:
        pixels = np.asarray(image.convert("RGB") if image.mode == "P" else image)
    if pixels.dtype.kind in "bf":
        if pixels.min() < 0 or pixels.max() > 1:
            raise ValueError("its pixels do not run from 0 to 1; save it as .npy")
        return pixels
    return np.asarray(pixels / np.float32(255 if pixels.dtype == np.uint8 else 65535))


def _levels(array: Array, images: bool) -> Array:
    """Reduce an image with colours to its brightest one, without any alpha channel."""
    if not images or array.ndim == 2:
        return array
    return np.asarray(array[..., : 3 if array.shape[2] > 2 else 1].max(axis=2))


def _mask(array: Array, images: bool, above: float) -> Array:
    return _levels(array, images) > above


def _two_valued(arrays: Mapping[str, Array], images: bool) -> bool:
    """Whether every cell is 0 or one positive value."""
    top = max(_levels(array, images).max() for array in arrays.values())
    levels = (_levels(array, images) for array in arrays.values())
    return bool(top > 0) and all(((each == 0) | (each == top)).all() for each in levels)


def _threshold(arrays: Mapping[str, Array], images: bool, name: str) -> float:
    """Return half of the masks' largest value, which may be 1 or 255. Refuse masks of several classes."""
    half = float(max(_levels(array, images).max() for array in arrays.values())) / 2
    grey = inside = 0
    for array in arrays.values():
        levels = _levels(array, images)
        grey += int(np.count_nonzero((abs(levels - half) < half / 2) | (levels < 0)))
        inside += int(np.count_nonzero(levels > half))
    may_blur = images and half > 0.25  # In a dark image, the levels are numbers of classes.
    if half <= 0 or not (grey <= BLURRED * inside if may_blur else _two_valued(arrays, images)):
        raise InputError(
            f"masks must hold 0 and one other value, but those of {name!r} hold more; for several classes, "
            "use a .npy array of 0 and 1 with an axis for the class, or a metric of your own"
        )
    return half
