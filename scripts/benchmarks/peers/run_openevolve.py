"""run_openevolve.py STEPS inside|subprocess, beside input/, answers.csv and first.py.

Prints how many programs worked. This file is also the evaluator that OpenEvolve's workers load.
"""

import contextlib
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score


def evaluate(program):
    home = Path(os.environ["BENCHMARK_HOME"])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("input").symlink_to(home / "input")
        if os.environ["BENCHMARK_MODE"] == "inside":
            runpy.run_path(program)
        else:
            subprocess.run([sys.executable, program], check=True)
        score = roc_auc_score(pd.read_csv(home / "answers.csv").y, pd.read_csv("submission.csv").y)
    with (home / "worked").open("a") as worked:
        worked.write(".")
    return {"combined_score": score}


if __name__ == "__main__":
    from openevolve import run_evolution
    from openevolve.config import Config, LLMModelConfig

    os.environ.update(BENCHMARK_HOME=str(Path.cwd()), BENCHMARK_MODE=sys.argv[2])
    config = Config(diff_based_evolution=False, log_level="ERROR")
    config.llm.models = [LLMModelConfig(name="scripted")]
    config.llm.evaluator_models = [LLMModelConfig(name="scripted")]
    server = {"api_base": os.environ["OPENAI_BASE_URL"], "api_key": "none", "retries": 0, "timeout": 60}
    config.llm.update_model_params(server, overwrite=True)
    config.evaluator.parallel_evaluations = os.cpu_count()
    run_evolution(Path("first.py").absolute(), __file__, config, iterations=int(sys.argv[1]))
    print(Path("worked").stat().st_size)
