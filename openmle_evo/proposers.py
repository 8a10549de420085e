"""Assemble the proposers that a run's settings name."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from openmle_evo import plugins
from openmle_evo.context import Proposer
from openmle_evo.node import Decisions
from openmle_evo.primer import Primer
from openmle_evo.recipes.proposer import Recipes
from openmle_evo.settings import FREE, USER, Settings
from openmle_evo.state import State
from openmle_evo.tuner import Tuner
from openmle_gym.errors import InputError


@asynccontextmanager
async def proposers(
    settings: Settings, state: State, starts: Sequence[Decisions], say: Callable[[str], None]
) -> AsyncIterator[list[Proposer]]:
    """Each model has answered a check by the time this yields."""
    found: list[Proposer] = []
    async with AsyncExitStack() as stack:
        if settings.models:  # The client is slow to import.
            from openmle_evo.model.profile import for_model
            from openmle_evo.model.proposer import ModelProposer
            from openmle_evo.model.spend import Spend

            prompt, completion, dollars = state.journal.spent()
            spend = Spend(settings.max_tokens, settings.max_dollars, prompt + completion, dollars)
            for model in settings.models:
                if model.name == Primer.name:
                    found.append(Primer(state.seen))
                    continue
                profile = await asyncio.to_thread(for_model, model, settings.templates)
                state.journal.add_templates(profile.templates)
                proposer = ModelProposer(
                    profile.applied(model), profile.templates, state.journal, spend, say, settings.private
                )
                stack.push_async_callback(proposer.close)
                await proposer.check()
                found.append(proposer)
        for reference in settings.proposers:
            own = plugins.build(reference, ("name", "concurrency", "accepts", "propose"))
            if own.name in (*FREE, USER, Primer.name, *(other.name for other in found)):
                raise InputError(f"{reference} is named {own.name!r}, which is taken; give it another name.")
            found.append(own)
        if settings.recipes:
            found.append(Recipes(state.seen, starts))
        if settings.tuning and not settings.refines:
            found.append(Tuner(state.seen))
        yield found
