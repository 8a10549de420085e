"""A model under evaluation: one connection and one part of the caps, over all the tasks."""

import asyncio

from openmle_evo.journal import Journal
from openmle_evo.llm.caps import Spend
from openmle_evo.llm.profile import PromptProfile
from openmle_evo.proposers.language_model import ModelProposer
from openmle_evo.records.call import Call
from openmle_evo.records.context import Context
from openmle_evo.records.node import Program
from openmle_evo.settings.model import ModelSettings
from openmle_gym.errors import InfrastructureError, PermanentError

PAUSES = (1, 4, 15)
"""Seconds between attempts at a move, while the model's server fails."""


class EvaluatedModel:
    """Wraps a model's proposer, and logs its calls in the journal of the current task."""

    _journal: Journal

    def __init__(self, model: ModelSettings, profile: PromptProfile, spend: Spend) -> None:
        spend.admit(model)
        self.model, self._profile, self._spend = model, profile, spend
        self._proposer: ModelProposer | None = None

    async def begin(self, journal: Journal) -> None:
        """Switch to a task. The server is checked only once: a later outage is not the user's mistake."""
        self._journal = journal
        if not self._proposer:
            model, templates = self._profile.applied(self.model), self._profile.templates
            self._proposer = ModelProposer(model, templates, self, self._spend)
            await self._proposer.check()

    async def propose(self, context: Context) -> Program:
        """Ask for a program, retrying after each of `PAUSES` while the server fails."""
        assert self._proposer
        for pause in PAUSES:
            try:
                return await self._proposer.propose(context)
            except PermanentError:
                raise
            except InfrastructureError:
                await asyncio.sleep(pause)
        return await self._proposer.propose(context)

    async def close(self) -> None:
        """Release the connection or the weights, until the next `begin`."""
        if proposer := self._proposer:
            self._proposer = None
            await proposer.close()

    def add_call(self, call: Call) -> None:
        self._journal.add_call(call)

    def calls(self, move: int) -> list[Call]:
        return self._journal.calls(move)
