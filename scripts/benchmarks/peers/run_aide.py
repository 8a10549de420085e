"""run_aide.py STEPS, in a folder that holds input/. Prints how many programs worked."""

import sys

from aide import Experiment

if __name__ == "__main__":
    experiment = Experiment("input", goal="Predict y.", eval="AUC")
    experiment.cfg.agent.code.model = experiment.cfg.agent.feedback.model = "scripted"
    experiment.run(int(sys.argv[1]))
    print(len(experiment.journal.good_nodes))
