"""The header of best.py: comments that give a staged program's score and plan."""

import ast
import re
import textwrap

from openmle_evo.records.node import Node
from openmle_gym.system.digits import score_text
from openmle_gym.task import Task

WIDTH = 110
TOP = re.compile(r"(#!.*\n)?(?:# OpenMLE's node \d+: .*\n(?:#.*\n)*\n)?")
"""A shebang, which must stay first, and the header from an earlier search of a program that was passed on."""


def with_header(code: str, node: Node, task: Task) -> str:
    """Put the header above a scored node's code."""
    assert node.score is not None
    better = "higher" if task.higher_is_better else "lower"
    score = f"{task.metric} {score_text(node.score)} out of fold ({better} is better)"
    lines = [f"OpenMLE's node {node.id}: {_printable(score)}."]
    # A program made from decisions states its whole plan in its docstring; the node's tells only the changes.
    if node.plan and not (node.decisions and ast.get_docstring(ast.parse(code))):
        lines += textwrap.wrap(_printable(f"Plan: {node.plan}"), WIDTH - 2)
    top = TOP.match(code)
    assert top
    # Python reads "coding: NAME" in the first two lines as the file's encoding.
    header = re.sub(r"coding(?=[:=])", "coding ", "".join(f"# {line}\n" for line in lines))
    return f"{top[1] or ''}{header}\n{code[top.end() :]}"


def _printable(text: str) -> str:
    """Keep text on one line, so that it cannot leave its comment."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
