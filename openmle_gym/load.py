"""From what the user typed to a dataset."""

from pathlib import Path

from openmle_gym.assemble import assemble
from openmle_gym.dataset import Dataset
from openmle_gym.definition import Definition, Material
from openmle_gym.errors import InputError
from openmle_gym.importers.builtin import builtin, definitions
from openmle_gym.source import Options, Source
from openmle_gym.tables import read_table


def load(source: Source) -> Dataset:
    path = Path(source.task)
    given = source.model_dump(include=set(Options.model_fields), exclude_defaults=True)
    if not path.exists():
        if source.task not in definitions():
            raise InputError(f"{source.task} does not exist")
        return assemble(builtin(definitions()[source.task].model_copy(update=given)))
    tables = [p and read_table(p) for p in (path, source.test, source.sample, source.answers)]
    originals = tuple(p for p in (path, source.test, source.answers) if p)
    return assemble(Material(Definition(name=path.stem, **given), path.parent, *tables, originals=originals))
