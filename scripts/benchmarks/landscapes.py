"""The published policy and our own strategies, on landscapes whose answers are known. Prints a table."""

import argparse
import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))
from openmle_evo.settings.policy import Policy
from openmle_evo.strategies.evo import Evo
from openmle_evo.strategies.greedy import Greedy
from tests.evo.landscapes import BASE, TRAINED, Slots, Valleys, mean_best

LANDSCAPES = {"components, base": BASE, "components, trained": TRAINED, "valleys": Valleys()}
STRATEGIES = {
    "published policy, no crossover": partial(Slots, crossover=False),
    "published policy": partial(Slots, crossover=True),
    "greedy": Greedy,
    "evo, no crossover": partial(Evo, policy=Policy(crossover=False)),
    "evo": Evo,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=600, help="for the published policy")
    parser.add_argument("--own-seeds", type=int, default=60, help="for ours, which take longer")
    options = parser.parse_args()
    print("| Strategy | Seeds |", " | ".join(LANDSCAPES), "|")
    for name, make in STRATEGIES.items():
        seeds = options.seeds if name.startswith("published") else options.own_seeds
        means = [f"{mean_best(make, landscape, seeds):.1%}" for landscape in LANDSCAPES.values()]
        print(f"| {name} | {seeds} |", " | ".join(means), "|", flush=True)
