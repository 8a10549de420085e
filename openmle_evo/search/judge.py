"""The steps that search and training share: freeze a move's context, and score the program that it gets."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from openmle_evo.records.context import Board
from openmle_evo.records.move import Move, MoveRecord
from openmle_evo.records.node import Program
from openmle_evo.search import memory, static_checks
from openmle_evo.search.fold_runner import Candidate, CandidateResult, FoldRunner
from openmle_evo.search.state import SearchState


def freeze(
    state: SearchState,
    move: Move,
    proposer: str,
    brief: int,
    drafts: int,
    seed: int,
    seconds_left: float | None = None,
    running: Sequence[str] = (),
    errors: Sequence[str] = (),
) -> MoveRecord:
    """Fix all that the proposer may know for this move, and journal it. `errors` describe the parents'."""
    population, settings = state.population, state.settings
    recalls = settings.recall and move.sees == "memory"
    contends = move.operator == "improve" and not move.question and move.sees != "code"
    frozen = MoveRecord(
        **dict(move),
        id=0,
        proposer=proposer,
        brief=brief,
        cards=tuple(node.id for node in memory.cards(population, move, settings.cards)) if recalls else (),
        board=memory.board(population, move, running) if recalls and settings.board else Board(),
        errors=tuple(errors) if move.sees != "code" else (),
        drafts=drafts,
        seconds_left=seconds_left,
        seed=seed,
        forecast=contends and (settings.forecast or settings.skip_below is not None),
    )
    return state.issue(frozen)


def to_candidate(
    id: int, program: Program, may_have_typos: bool, priority: float | None = None
) -> Candidate | None:
    """Make a candidate of a program, unless it has no code."""
    if not program.code.strip():
        return None
    found = static_checks.inspect(program.code)
    found = replace(found, family=program.family or found.family)
    return Candidate(id, program.code, found, may_have_typos, id if priority is None else priority)


class Judge:
    """Scores candidates. It runs no duplicate, none that does not compile, and none below `skip_below`."""

    def __init__(self, state: SearchState, runner: FoldRunner) -> None:
        self._state, self._runner = state, runner
        self._running: dict[str, asyncio.Event] = {}

    async def run(self, program: Program, candidate: Candidate | None) -> CandidateResult:
        """Score the candidate on the folds, or say why it was not run."""
        if candidate is None:
            return CandidateResult("skipped" if program.passed else "no_program", program.plan)
        digest, digests = candidate.syntax.digest, self._state.digests
        if digest in digests:
            return CandidateResult("duplicate", f"The same program as node {digests[digest]}.")
        if candidate.syntax.error:
            return CandidateResult("error", candidate.syntax.error)
        if program.chance is not None and program.chance < (self._state.settings.skip_below or 0):
            return CandidateResult(
                "skipped", f"[Not run: its stated chance of a gain was {program.chance:.0%}]"
            )
        digests[digest], self._running[digest] = candidate.id, asyncio.Event()
        try:
            return await self._runner.run(candidate)
        finally:
            del digests[digest]
            self._running.pop(digest).set()

    async def wait_for_original(self, candidate: Candidate) -> None:
        """Wait until no equal program is running."""
        while running := self._running.get(candidate.syntax.digest):
            await running.wait()
