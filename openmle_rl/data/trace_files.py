"""Read back the files that `openmle traces` writes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, JsonValue, ValidationError

from openmle_evo.records.node import Operator
from openmle_evo.storage.overlap import Sketch
from openmle_gym.errors import InputError
from openmle_rl.data.trace import Example


class _Message(BaseModel):
    role: str
    content: str
    reasoning_content: str = ""
    tool_calls: list[dict[str, JsonValue]] | None = None
    tool_call_id: str | None = None


class _Example(BaseModel):
    prompt: list[dict[str, str]] = Field(min_length=1)
    completion: list[_Message] = Field(min_length=1)
    tools: list[dict[str, JsonValue]] | None = None
    operator: Operator
    injected: bool = False
    split: Literal["train", "validation"]
    fingerprint: str
    sketch: Sketch | None = None
    run: str = ""
    prompts: str


def read(files: Sequence[Path], excluded: Sequence[Sketch], prompts: str | None) -> list[Example]:
    """Read examples, leaving out `excluded` tasks. All need the same prompts: `prompts`, if given."""
    rows = []
    for file in files:
        if not file.is_file():
            raise InputError(f"{file} is not a file. Give either runs or files of traces, not both.")
        for number, line in enumerate(file.read_bytes().splitlines(), 1):
            try:
                rows += (
                    [_Example.model_validate_json(line).model_dump(exclude_none=True)] if line.strip() else []
                )
            except ValidationError:
                raise InputError(
                    f"Line {number} of {file} is not a trace. Make it with `openmle traces --format sft`."
                ) from None
    known = {sketch.fingerprint: sketch for sketch in sketches(rows)}
    kept = {name: sketch.model_dump() for name, sketch in known.items() if not sketch.shares_data(*excluded)}
    rows = [row | {"sketch": kept[row["fingerprint"]]} for row in rows if row["fingerprint"] in kept]
    if not rows:
        raise InputError(
            "These files hold no usable traces. Make them with `openmle traces`, from other tasks."
        )
    if len(profiles := {row["prompts"] for row in rows} | ({prompts} if prompts else set())) > 1:
        raise InputError(
            f"A model learns one kind of prompts, not {' and '.join(sorted(profiles))}. Remake the traces."
        )
    return rows


def sketches(rows: Sequence[Example]) -> list[Sketch]:
    """Return a sketch of each task that the examples come from."""
    return [_sketch(row) for row in {row["fingerprint"]: row for row in rows}.values()]


def _sketch(row: Example) -> Sketch:
    """Find an example's sketch. The earliest files have none, but name a run that may still be there."""
    if row.get("sketch"):
        return Sketch.model_validate(row["sketch"])
    with suppress(InputError):
        if (found := Sketch.of_run(Path(row["run"]))).fingerprint == row["fingerprint"]:
            return found
    return Sketch(fingerprint=row["fingerprint"])


def identity(rows: Sequence[Example]) -> str:
    """Hash the examples, equally for equal runs. Injected bugs are left out: they hold run times."""
    texts = [(row["prompt"], row["completion"]) for row in rows if not row["injected"]]
    return blake2b(json.dumps(texts).encode(), digest_size=16).hexdigest()
