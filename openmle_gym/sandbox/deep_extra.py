"""Tell the user when a task would gain from the `deep` extra, which the sandbox lacks."""

from collections.abc import Collection
from importlib.util import find_spec

from openmle_gym.sandbox.weights import DEFAULTS
from openmle_gym.task import Task

NOUNS = {"image": "images", "text": "text", "audio": "sound"}
INSTALL = "In OpenMLE's folder, run pip install '.[deep]'; or run scripts/openmle with OPENMLE_EXTRAS=deep."
SWITCH = "To use those of this Python, pass --sandbox local, with no --python or --image."


def what_is_missing(task: Task, libraries: Collection[str]) -> str:
    """Say in a line which libraries the task's images, text or sound call for, or nothing if it has them all.

    Text counts only where it is at least half of the columns, so that a table's column of names does not.
    """
    types = [column.type for column in task.columns]
    media = [type for type in NOUNS if type in types]
    if 2 * types.count("text") < len(types):
        media = [type for type in media if type != "text"]
    needed = [name for one in DEFAULTS if one.type in media for name in ("torch", one.library)]
    missing = [name for name in dict.fromkeys(needed) if name not in libraries]
    if not missing:
        return ""
    return (
        f"The sandbox lacks {', '.join(missing)}, which the best models for "
        f"{' and '.join(NOUNS[type] for type in media)} need. "
        + (SWITCH if all(map(find_spec, missing)) else INSTALL)
    )
