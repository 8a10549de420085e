"""Load the very data that a run began with, though its files have moved or gained rows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from openmle_evo import relocation
from openmle_evo.journal import Journal
from openmle_gym.assemble import assemble
from openmle_gym.dataset import Dataset
from openmle_gym.definition import Material
from openmle_gym.errors import InputError
from openmle_gym.load import gather
from openmle_gym.question import ask
from openmle_gym.source import Source


@dataclass(frozen=True)
class Reopened:
    """`source` says where the files are now."""

    source: Source
    material: Material
    dataset: Dataset


def reopen(journal: Journal, data: Path | None = None) -> Reopened:
    """`data` is where the user says that the files went. Raises `InputError` if they are not to be had."""
    causes = []
    for source in relocation.sources(journal.source, journal.folder, data):
        try:
            material = first_rows(gather(source), journal.task.rows)
            dataset = assemble(material)
        except InputError as error:
            causes.append(str(error))
            continue
        if dataset.fingerprint == journal.get("fingerprint"):
            return Reopened(source, material, dataset)
        causes.insert(
            0, f"the data in {' or '.join(map(str, filter(None, [source.task, source.test])))} has changed"
        )
    cause = causes[0] if causes else f"{data} holds no {Path(journal.source.task).name}"
    raise InputError(
        f"{journal.folder} needs the files that it was searched on, but {cause.rstrip('.')}. "
        "Restore them, or say where they are with --data FOLDER."
    )


def first_rows(material: Material, labelled: int) -> Material:
    """Without the training rows that come after so many labelled ones."""
    if len(material.train) <= labelled:
        return material
    known = np.flatnonzero(ask(material).targets.known)
    if len(known) <= labelled:
        return material
    note = f"Left out the {len(known) - labelled:,} training row(s) that were added after the run began."
    return replace(material, train=material.train[: known[labelled]], notes=(*material.notes, note))
