"""A length of time in settings: a number of seconds, or text such as 90s, 5m or 1h30m."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
PART = r"(\d+(?:\.\d+)?) ?([smhd])"


def _seconds(value: object) -> object:
    if not isinstance(value, str) or re.fullmatch(r"[\d.]+", value):
        return value
    if not re.fullmatch(f"({PART} ?)+", value):
        raise ValueError("expected a duration such as 90s, 30m, 12h or 1h30m")
    return sum(float(number) * UNITS[unit] for number, unit in re.findall(PART, value))


Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0, allow_inf_nan=False)]
