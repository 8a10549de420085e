"""Reflexion (Shinn et al. 2023): attempt, write a lesson from the result, and start afresh with it."""

from random import Random

from openmle_evo.records.move import Move
from openmle_evo.strategies.refinement.chains import Chain, is_new

LESSONS = 3


def reflexion(_: Random) -> Chain:
    lessons: tuple[str, ...] = ()
    while True:
        attempt = yield Move(operator="draft", sees="results", lessons=lessons)
        if is_new(attempt):
            # A score teaches nothing by itself, so the lesson is written with the run's best in view.
            lesson = yield Move(question="lesson", operator="draft", parents=(attempt.id,), lessons=lessons)
            if lesson:
                lessons = (*lessons, lesson)[-LESSONS:]
