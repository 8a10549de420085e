"""Find the columns whose cells name files, and the file for each cell."""

from dataclasses import replace

from openmle_gym.loading.ids.id_column import ID_NAME
from openmle_gym.loading.importers.answer_files import answer_folders
from openmle_gym.loading.importers.file_index import SAMPLE, FileIndex
from openmle_gym.loading.side_files import TYPES, column_type, suffix
from openmle_gym.tables.column_names import match
from openmle_gym.tables.io import with_column
from openmle_gym.task_config import FileColumn, RawTask


def find_files(raw: RawTask, *, by_id: bool) -> RawTask:
    """Turn columns that name side files into file columns.

    Cells that end in a side file's suffix are looked up; with `by_id`, so are ids. A column that is also the
    id stays, and its files get a new column named for their type.
    """
    config, index = raw.config, FileIndex(raw.folder, answer_folders(raw))
    tables = {"train": raw.train, **({} if raw.test is None else {"test": raw.test})}
    names = raw.train.column_names
    targets = {match(name, names) for name in (*config.target, *config.drop)}
    id = match(config.id or "", names) if raw.sample is None else raw.sample.column_names[0]
    bare = len(set(names) - targets) == 1
    files: dict[str, FileColumn] = {}
    notes = []
    for name in names:
        head = [cell.strip() for cell in raw.train[name][:SAMPLE].drop_null().to_pylist()]
        named = bool(head) and all(suffix(cell) in TYPES and "://" not in cell for cell in head)
        like_id = name in (id, names[0]) or ID_NAME.fullmatch(name)
        if name in targets or not head or not (named or (like_id and (by_id or bare) and not files)):
            continue
        if any(name not in table.column_names for table in tables.values()):
            continue
        found = [path for cell in head if (path := index.find(cell, "train"))]
        if len(found) <= len(head) / 2:
            notes += [f"Found no files for the names in {name!r}, such as {head[0]!r}."] if named else []
            continue
        is_id = name == id or not named or (id is None and raw.test is not None and name == names[0])
        column = column_type(found) if is_id else name
        while is_id and (column in names or column in files):
            column += "_file"
        for part, table in tables.items():
            tables[part] = with_column(table, column, index.paths(table[name], name, part))
        files[column] = FileColumn(train=f"{{{column}}}")
        id = name if is_id and id is None else id
    update = {"files": files | config.files, "id": config.id or id} if files else {}
    return replace(
        raw,
        config=config.model_copy(update=update),
        train=tables["train"],
        test=tables.get("test"),
        notes=(*raw.notes, *notes),
    )
