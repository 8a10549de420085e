"""Build the strategy that a run's settings name. A new built-in strategy gets a case here."""

from openmle_evo import plugins
from openmle_evo.population import Population
from openmle_evo.settings.search import Settings
from openmle_evo.strategies.base import Strategy
from openmle_evo.strategies.evo import Evo
from openmle_evo.strategies.greedy import Greedy
from openmle_evo.strategies.refinement.autoreason import autoreason
from openmle_evo.strategies.refinement.chains import Chains
from openmle_evo.strategies.refinement.critic import critic
from openmle_evo.strategies.refinement.reflexion import reflexion
from openmle_evo.strategies.refinement.self_refine import self_refine
from openmle_evo.strategies.sample import Sample

CHAINS = {"self-refine": self_refine, "critic": critic, "reflexion": reflexion, "autoreason": autoreason}
LANES = 4
"""The refinement chains that run side by side, unless `in_flight` says otherwise."""
NODES_A_LANE = 12
"""The nodes that each lane needs. Chains that the budget cuts short are mere repeated sampling."""


def choose(settings: Settings, population: Population) -> Strategy:
    lanes = settings.in_flight or LANES
    if settings.evals:
        lanes = min(lanes, max(1, settings.evals // NODES_A_LANE))
    match settings.strategy:
        case "evo":
            return Evo(
                population, settings.first_drafts, settings, "recipes" if settings.runs_baselines else None
            )
        case "greedy":
            return Greedy(population, settings.first_drafts)
        case "sample":
            return Sample()
        case name if name in CHAINS:
            return Chains(CHAINS[name], lanes, settings.seed)
        case reference:
            own: Strategy = plugins.build(reference, ("ask", "tell"), population)
            return own
