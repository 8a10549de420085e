"""The constants that describe a task and a recipe, and the types that the library shares."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Features = dict[str, Any]
"""What each `prepare_NAME` gave for the rows, by NAME."""
Learnt = dict[Any, Any]
"""All that is learnt from the training rows. Functions fill it in while `training`, and else only read it."""

SEED: int = 0
TARGET: str = ""
TARGETS: list[str] = []
WEIGHT: str = ""
CLASSES: list[Any] = []
NUMBERS: list[str] = []
FIRST_NUMBER: str = ""
LAST_NUMBER: str = ""
NOT_NUMBERS: list[str] = []
CATEGORIES: list[str] = []
CODES: list[str] = []
DATES: list[str] = []
TEXTS: list[str] = []
NAMES: list[str] = []
IMAGES: list[str] = []
SOUNDS: list[str] = []
FILES: list[str] = []
TIME_SHARE: float = 1.0  # of the seconds that fit is given
STEP_SECONDS: float = 1e-3  # the rough cost of a training step,
ROW_SECONDS: float = 1e-6  # and what each row adds to it

# These appear only in conditions, so no program names them.
RECIPE: dict[str, Any] = {}
KIND: str = "binary"
FORM: str = "probability"
METRIC: str = ""
REGRESSION: bool = False
SEVERAL: bool = False
"""Whether a model is fitted for each of `TARGETS`."""
CATEGORICAL: bool = False
TREES: bool = False
SPARSE: bool = False
LARGE: bool = False
"""Whether time, and not the data, limits what a fit learns. Only then does a program read the clock."""
SAMPLED: bool = False
ONE_THREAD: bool = False
