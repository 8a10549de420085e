"""`Record`, the frozen pydantic base of everything that is stored or sent between processes."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
