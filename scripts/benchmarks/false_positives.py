"""How often simulated arms are called different: when they are not, and when one is better by 0.02."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.evo.experiments.simulated import called_different

EXPERIMENTS = 4000

if __name__ == "__main__":
    print("| Tasks | No effect | Planted effect |")
    for tasks in (4, 8, 50):
        rates = called_different(tasks, EXPERIMENTS), called_different(tasks, EXPERIMENTS // 4, 0.02)
        print(f"| {tasks} | {rates[0]:.1%} | {rates[1]:.1%} |", flush=True)
