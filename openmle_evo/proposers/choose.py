"""Build the proposers that a run's settings name. A new built-in proposer is constructed here."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from openmle_evo import plugins
from openmle_evo.journal import Journal
from openmle_evo.proposers.hyperparameters import HyperparameterProposer
from openmle_evo.proposers.move_tool import ToolSupport, turns_for
from openmle_evo.proposers.primer import Primer
from openmle_evo.proposers.recipes.proposer import Baselines, Recipes
from openmle_evo.records.context import Proposer
from openmle_evo.records.node import Decisions
from openmle_evo.settings.search import BUILT_IN, Settings
from openmle_gym.errors import InputError


@asynccontextmanager
async def proposers(
    settings: Settings,
    journal: Journal,
    seen: Callable[[str], bool],
    starts: Sequence[Decisions],
    tool: Callable[[], ToolSupport | None],
) -> AsyncIterator[list[Proposer]]:
    """Yield the run's proposers, once each model has passed its check, and close them afterwards.

    `seen` says whether a program was tried already. `starts` are recipes from the priors. `tool` gives
    what the `python` tool needs, once the search has begun.
    """
    found: list[Proposer] = []
    async with AsyncExitStack() as stack:
        if settings.models:  # The client is slow to import.
            from openmle_evo.llm.caps import Spend
            from openmle_evo.llm.profile import for_model
            from openmle_evo.proposers.language_model import ModelProposer

            prompt, completion, dollars = journal.spent()
            spend = Spend(settings.max_tokens, settings.max_dollars, prompt + completion, dollars)
            for model in settings.models:
                if model.name == Primer.name:
                    found.append(Primer(seen))
                    continue
                profile = await asyncio.to_thread(for_model, model, settings.templates)
                journal.add_templates(profile.templates)
                proposer = ModelProposer(
                    profile.applied(model),
                    profile.templates,
                    journal,
                    spend,
                    settings.private,
                    turns_for(settings, model, profile),
                    tool,
                )
                stack.push_async_callback(proposer.close)
                await proposer.check()
                found.append(proposer)
        for reference in settings.proposers:
            own = plugins.build(reference, ("name", "concurrency", "accepts", "propose"))
            if own.name in (*BUILT_IN, Primer.name, *(other.name for other in found)):
                raise InputError(f"{reference} is named {own.name!r}, which is taken; give it another name.")
            found.append(own)
        if settings.recipes:
            found.append(Recipes(seen, starts))
        if settings.runs_baselines:
            found.append(Baselines(seen, starts))
        if settings.tuning and not settings.refines:
            found.append(HyperparameterProposer(seen, settings.tuner_share))
        yield found
