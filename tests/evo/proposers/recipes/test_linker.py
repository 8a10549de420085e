import ast
from collections import Counter

import pytest

from openmle_evo.proposers.recipes.linker import LIBRARY, literal
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.proposers.recipes.recipe import complete, families, modality
from openmle_evo.proposers.recipes.specialise import specialise
from openmle_gym.task import Column
from tests.evo.proposers.recipes.bench import AWKWARD, TORCH, WEIGHTS, brief, dataset, program, table
from tests.gym.pictures import load_pictures, pictures

SOURCE = """def mean(values: list[float], weight: Any = None, twice: bool = False) -> Any:
    total: float = add(values, weight[1:], weights=weight)  # kept
    if MODE == "a":
        # On a.
        total += 1
    elif MODE == "b":
        return total if twice else -total
    else:
        total -= 1
    if MODE != "c" and twice:
        total *= 2
    weight = 2 * weight
    result = 0 if MODE == "a" else total
    return result
"""
HEAD = "def mean(values, twice=False):\n    total = add(values)  # kept\n"


@pytest.mark.parametrize(
    ("mode", "rest"),
    [
        ("a", "    # On a.\n    total += 1\n    if twice:\n        total *= 2\n    return 0\n"),
        ("b", "    return total if twice else -total\n"),
        ("c", "    total -= 1\n    return total\n"),
    ],
)
def test_a_function_keeps_only_what_it_would_run(mode, rest):
    assert specialise(SOURCE, {"MODE": mode}, frozenset({"weight"})) == HEAD + rest


def test_any_name_is_written_as_a_literal():
    names = [AWKWARD, "\u2028", "x" * 200, *map(str, range(99))]
    assert ast.literal_eval(literal(names)) == names


def test_the_librarys_names_are_unique_within_a_program(tmp_path):
    task = load_pictures(pictures(tmp_path)).task
    columns = tuple(
        Column(name=type, type=type, distinct=9, missing=0) for type in ("image", "audio", "text")
    )
    for one in (task, task.model_copy(update={"array": None, "columns": columns})):
        profile = DataProfile.of(brief(one, TORCH, WEIGHTS))
        for family in families(profile):
            modules = modality(profile, family).source(profile, complete(profile, {"family": family})).modules
            code = "".join((LIBRARY / f"{module}.py").read_text() for module in ("constants", *modules))
            nodes = ast.parse(code).body
            names = Counter(node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef))
            names.update(node.target.id for node in nodes if isinstance(node, ast.AnnAssign))
            assert [name for name, count in names.items() if count > 1] == [], family


def test_a_typical_program_is_short_and_prepares_nothing(tmp_path):
    frame, signal = table()
    data = dataset(tmp_path, frame[["amount", "small", "gappy", "colour"]].assign(y=signal > 0))
    code = program(data.task, {"family": "lightgbm", "num_leaves": 31})
    assert len(code.splitlines()) < 125
    assert code.index('"num_leaves": 31') < code.index("def ")
    assert "prepare_" not in code
