"""`openmle`, with GRPO's rewards dictated by REWARDS, noting the advantage that each reply has in the loss.

SKILLS may dictate the results of its evaluations, in turn.
"""

import json
import os
from pathlib import Path

from openmle.cli.main import main
from openmle_rl.rollouts.manager import RolloutManager
from openmle_rl.trainers.grpo_trainer import Trainer

judge, compute_loss = RolloutManager.judge, Trainer._compute_loss
skills = json.loads(os.environ.get("SKILLS", "[]"))


def note(*values):
    with Path(os.environ["NOTES"]).open("a") as notes:
        notes.write(f"{json.dumps(values)}\n")


def dictate(manager, replies):
    if manager._workers._folder.name == "dev":
        note("dev", [group.prompt for group in manager._groups], len(replies))
        rewards, figures = judge(manager, replies)
        return rewards, figures | ({"draft/skill": skills.pop(0)} if skills else {})
    note("replies", [reply.text for reply in replies])
    return json.loads(os.environ["REWARDS"]), judge(manager, replies)[1]


def watch(trainer, model, inputs):
    text = trainer.processing_class.decode(inputs["completion_ids"][0], skip_special_tokens=True)
    note(
        "loss",
        text,
        inputs["advantages"].item(),
        trainer.accelerator.process_index,
        trainer.importance_sampling_level,
    )
    return compute_loss(trainer, model, inputs)


if __name__ == "__main__":
    RolloutManager.judge, Trainer._compute_loss = dictate, watch
    main()
