"""Render a recipe as a standalone program."""

import ast
import json
import sys
import zlib
from functools import cache
from typing import Any

from jinja2 import Environment, StrictUndefined, Template

from openmle_evo.proposers.recipes import frame
from openmle_evo.proposers.recipes.blocks import ENCODERS, TREES
from openmle_evo.proposers.recipes.families import FAMILIES, FitBudget
from openmle_evo.proposers.recipes.labels import LABELS, TUNED
from openmle_evo.proposers.recipes.profile import FEW, DataProfile
from openmle_evo.proposers.recipes.recipe import BLOCKS, LOOKUP
from openmle_evo.records.node import Decisions

LISTED = 40
"""More columns than this are not spelt out."""
LARGE = 5e6
"""With more cells than this, a program frees each table as soon as it can."""
MEMORY_SHARE = 0.45
"""The share of the memory limit that a program is sized for. The driver's copy of a table needs room too."""


class Code(str):
    """Source text that a template inserts as it is. Any other value is inserted as a Python literal."""


def _literal(value: object) -> str:
    if isinstance(value, Code):
        return value
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if value.isprintable() else repr(value)
    if isinstance(value, list):
        items = [_literal(item) for item in value]
        if sum(len(item) + 2 for item in items) < 80:
            return f"[{', '.join(items)}]"
        lines = ["   "]
        for item in items:
            if len(lines[-1]) + len(item) > 100:
                lines.append("   ")
            lines[-1] += f" {item},"
        return "\n".join(["[", *lines, "]"])
    return repr(value)


@cache
def _template(source: str) -> Template:
    # Unoptimised, so that constant expressions pass through `finalize` as the others do.
    environment = Environment(
        line_statement_prefix="%", finalize=_literal, undefined=StrictUndefined, optimized=False
    )
    environment.filters["code"] = Code
    # A line statement swallows the blank lines after it, unless they hold something.
    return environment.from_string(source.replace("\n\n", "\n{##}\n").replace("\n\n", "\n{##}\n"))


def _fill(source: str, values: dict[str, Any]) -> str:
    return _template(source).render(values).removeprefix("\n").rstrip(" \n")


def size(profile: DataProfile, decisions: Decisions) -> FitBudget:
    """Budget the rows and seconds for one fit. Models shrink first; rows go only to keep the limits."""
    choices: dict[str, Any] = decisions
    family, effort, limit = FAMILIES[choices["family"]], choices["effort"], profile.limits.seconds
    each = 1e-6 + 2e-7 * len(profile.task.columns)
    blocks = {name: block for name, block in BLOCKS.items() if choices.get(name)}
    each += sum(block.seconds(profile, choices[name]) for name, block in blocks.items())
    columns = len(profile.task.columns) + profile.media + sum(block.columns for block in blocks.values())
    dense = profile.width if family.view == "trees" else 0 if family.view == "boosted" else profile.inputs
    row_bytes = 400 + 40 * columns + 10 * dense
    fitting = MEMORY_SHARE * profile.limits.memory / row_bytes
    most = limit * min(0.25 * effort, 0.5)
    rows = min(
        family.rows(profile, most / profile.targets),
        most / each,
        max(fitting - profile.asked, fitting / 5) * min(2 * effort, 1),
    )
    seconds = limit * min(effort * min(0.6 / profile.folds, 0.25), 0.45)
    # With many classes, a sample that leaves each only a few rows costs more than it saves.
    enough = min(10 * profile.classes, limit / 2 / each) if effort >= 0.5 else 0
    rows = max(int(float(f"{max(rows, enough):.2g}")), 3 * profile.classes, 200)
    return FitBudget(profile, min(rows, profile.task.rows), seconds / profile.targets, effort, choices)


def render(profile: DataProfile, decisions: Decisions) -> str:
    """Write the program for a recipe, which must be `complete` for this profile."""
    values = {"profile": profile, "task": profile.task, "decisions": decisions}
    if decisions["family"] == LOOKUP:
        title, body = "A lookup table", _fill(frame.LOOKUP, values)
    else:
        title, body = FAMILIES[str(decisions["family"])].title, _learner(profile, decisions, values)
    return f'"""{title}. Reads input/train.csv and input/test.csv, and writes submission.csv."""\n\n' + (
        f"{_imports(body)}\n\n{body}\n"
    )


def _learner(profile: DataProfile, decisions: Decisions, values: dict[str, Any]) -> str:
    task, family, budget = profile.task, FAMILIES[str(decisions["family"])], size(profile, decisions)
    lists = {
        "NUMBERS": profile.numbers,
        "CATEGORIES": profile.categories,
        "DATES": profile.dates,
        "TEXTS": profile.texts,
        "NAMES": profile.names if decisions.get("names") else [],
    }
    numbers = set(profile.numbers)
    others = [task.id, *(column.name for column in task.columns if column.name not in numbers)]
    wide = len(numbers) > max(LISTED, len(others))
    weighted = task.sample_weight is not None
    tuned = bool(decisions.get("ordered")) or TUNED in (decisions.get("balance"), decisions.get("threshold"))
    values |= {
        **family.sizes(budget),
        # Recipes that shared a seed would share their luck too, which no blend could then average out.
        "seed": zlib.crc32(json.dumps(decisions, sort_keys=True).encode()) % 10_000,
        "family": family,
        "view": family.view,
        "sparse": family.view == "linear" and bool(profile.many_valued or profile.texts),
        "rows": budget.rows,
        "one_thread": profile.environment.cores > 1
        and not (profile.images or decisions.get("meanings"))
        and (budget.rows * profile.width < 2e6 or decisions["family"] == "network"),
        "large": task.rows * len(task.columns) > LARGE,
        "FEW": FEW,
        "TREES": TREES,
        "lists": {name: names for name, names in lists.items() if names and not (wide and name == "NUMBERS")},
        "wide": wide and others,
        "single_class": task.kind in ("binary", "multiclass"),
        "outputs": "CLASSES" if task.outputs == task.classes else _literal(list(task.outputs)),
        "wanted": "y[:, None]" if profile.regression else "np.eye(y.max() + 1)[y]",
        "weights": Code(", sample_weight=sample_weight" if weighted else ""),
        "weights_in_folds": Code(', params={"sample_weight": sample_weight}' if weighted else ""),
        "and_weights": Code(", sample_weight" if weighted else ""),
        "tuned": tuned,
        "and_held_out": Code(", held_out" if tuned else ""),
        "absolute": task.metric == "mae",
        "role": "Regressor" if profile.regression else "Classifier",
        "predict": "predict" if profile.regression else "predict_proba",
        "vocabulary": min(100_000, 600_000 // profile.classes // max(1, len(profile.texts + profile.names))),
        "has_categories": bool(profile.categories or decisions.get("codes") or decisions.get("levels"))
        or decisions.get("dates") == "levels",
    }
    blocks = {
        name: text
        for name, block in BLOCKS.items()
        if decisions.get(name) and (text := _fill(block.code, values | {"choice": decisions[name]}))
    }
    features = "".join(f"\n{text}\n" for name, text in blocks.items() if name not in ENCODERS).rstrip()
    encoders = "\n\n".join(text for name, text in blocks.items() if name in ENCODERS)
    parts = {
        "features": features,
        "encoders": encoders,
        "labels": _fill(LABELS, values) if tuned else "",
        "model": _fill(family.code, values),
        "needs_goal": "goal" in _names(features) | _names(encoders) or decisions.get("relevance"),
    }
    return _fill(frame.PROGRAM, values | parts)


def _names(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


def _imports(body: str) -> str:
    """Write the import lines for the names that the program uses."""
    used = _names(body)
    standard: list[str] = []
    installed = [f"import {module}" for name, module in frame.MODULES.items() if name in used]
    for module, names in frame.IMPORTS.items():
        if wanted := [name for name in names.split() if name in used]:
            line = f"from {module} import {', '.join(wanted)}"
            if len(line) > 110:
                line = f"from {module} import (\n    {', '.join(wanted)}\n)"
            (standard if module in sys.stdlib_module_names else installed).append(line)
    return "\n\n".join("\n".join(group) for group in (standard, installed) if group)
