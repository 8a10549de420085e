"""Load, configure, train and save a model. SFT and GRPO share this."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from openmle_evo.events import TrainingStep, announce
from openmle_evo.llm import profile
from openmle_evo.llm.local import weights
from openmle_evo.llm.local.client import TEMPERATURE
from openmle_evo.prompts.render import Message
from openmle_evo.settings.search import Compute
from openmle_evo.storage.overlap import Sketch
from openmle_gym.errors import InputError
from openmle_gym.system import atomic
from openmle_gym.system.logs import logger
from openmle_rl.settings import TrainingSettings
from openmle_rl.trainers import checkpoints

if missing := [name for name in ("trl", "peft") if not find_spec(name)]:
    raise InputError(f"Training needs {missing[0]}: in OpenMLE's folder, run pip install '.[rl]'.")

import datasets
import peft
import torch
import transformers

from openmle_rl.trainers import chat

MAIN = os.environ.get("RANK", "0") == "0"
"""Of the processes that accelerate starts, the one that speaks, judges and saves."""
FREE_TO_CHANGE = {*Compute.model_fields, "save_every", "report_to", "probe", "dev"}

CARD = """\
---
library_name: transformers
pipeline_tag: text-generation
tags: [openmle, trl, {method}]
---

# An OpenMLE proposer

Fine-tuned from `{base}` by {method} for {steps} steps on {tasks} task(s), to draft, improve, debug and cross
machine-learning programs. The licence of the base model applies.

```sh
openmle search TASK --model local:THIS_FOLDER
```

`{file}` holds the prompts that it was trained on, which a search uses by itself, and hashes by which its
training data is recognised. Its programs are untrusted code: run them only in a sandbox. `openmle train eval`
measures its worth on other tasks.
"""


class TrainingSession:
    """A model under training. It locks the output folder from `begin` until the `with` block ends."""

    def __init__(self, settings: TrainingSettings, out: Path) -> None:
        self.settings, self.out = settings, out
        own = profile.origin(settings.model)
        self.ancestry = profile.named(own)
        self.profile = profile.named(settings.prompts or own)
        self.context_size = weights.context_size(settings.model)
        self.tokenizer = weights.tokenizer(settings.model)
        self._held, self._open_ended = ExitStack(), False
        datasets.disable_progress_bars()

    def __enter__(self) -> "TrainingSession":
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def begin(self, data: object, steps: int | None = None) -> bool:
        """Claim the output folder. Return False if this same training has already ended.

        `data` identifies what it learns from and is judged on. A training with no schedule gives its
        `steps`: it keeps its checkpoints, and goes on from them if it is later given more.
        """
        self._open_ended = steps is not None
        if MAIN:
            order = self.settings.model_dump(mode="json", exclude=FREE_TO_CHANGE) | {"data": data}
            self._held.enter_context(checkpoints.claim(self.out, order, {"steps"} if steps else ()))
        if not checkpoints.finished(self.out):
            return True
        if not steps or steps <= checkpoints.saved_steps(self.out):
            logger.info(f"{self.out} already holds the trained model.")
            return False
        if not checkpoints.latest(self.out):
            raise InputError(
                f"{self.out} has no checkpoint to carry on from. Give it as --model, with another --out."
            )
        return True

    def leaves_room(self, reply: int) -> Callable[[list[Message]], bool]:
        """A test of whether a prompt fits the context beside a reply of so many tokens."""
        return lambda prompt: len(self.tokens(prompt)) + reply <= self.context_size

    def tokens(self, prompt: list[Message]) -> list[int]:
        """Tokenise a prompt as a search does."""
        return weights.tokens(self.tokenizer, chat.accepted(self.tokenizer, prompt))

    def config(self, kind: Any, **options: Any) -> Any:
        """TRL's config of this kind, from `options` and then the user's own."""
        settings, gpu = self.settings, torch.cuda.is_available()
        os.environ.setdefault("TENSORBOARD_LOGGING_DIR", str(self.out / checkpoints.TENSORBOARD))
        shared = {
            "output_dir": str(self.out / checkpoints.CHECKPOINTS),
            "use_cpu": not gpu,
            "bf16": weights.precision() == torch.bfloat16,
            "activation_checkpointing": gpu,
            "dataloader_pin_memory": gpu,
            "save_steps": settings.save_every,
            "save_total_limit": 2,
            "logging_steps": 1,
            "disable_tqdm": True,
            "report_to": [name for name in settings.report_to if name != "none"],
            "seed": settings.seed,
        }
        try:
            return kind(**shared | options | settings.trl)
        except (TypeError, ValueError) as error:
            raise InputError(f"TRL refuses these settings: {error}") from error

    def trainer(self, kind: Any, config: Any, **options: Any) -> Any:
        """Load the model into a TRL trainer. Trained weights are float32; an adapter's base need not be."""
        rank, name = self.settings.lora, self.settings.model
        if (Path(name) / "adapter_config.json").exists():
            raise InputError(f"{name} is an adapter. Merge it into its base model, and train that.")
        transformers.set_seed(self.settings.seed)
        model = weights.model(name, weights.precision() if rank else torch.float32)
        weights.stop_at_end_of_turn(model, self.tokenizer)
        lora = rank and peft.LoraConfig(
            task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear"
        )
        try:
            trainer = kind(
                model=model, args=config, processing_class=self.tokenizer, peft_config=lora or None, **options
            )
        except (
            ImportError,
            RuntimeError,
            ValueError,
        ) as error:  # Such as for a logger that is not installed.
            raise InputError(f"TRL refuses these settings: {error}") from error
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(_Progress())
        return trainer

    def train(self, trainer: Any) -> None:
        if checkpoint := checkpoints.latest(self.out):
            logger.info(f"Carrying on from {checkpoint}.")
        trainer.train(resume_from_checkpoint=checkpoint)

    def save(
        self, trainer: Any, method: str, tasks: Sequence[Sketch], output_limit: int, tool_turns: bool = False
    ) -> None:
        """Save whole weights, with any adapter merged in: the best checkpoint's, or else the last step's.

        `tasks` are those that it learnt from.
        """
        last = self.out / checkpoints.CHECKPOINTS / "last"
        trainer.save_model(str(last))
        trainer.accelerator.wait_for_everyone()
        if not MAIN:
            return
        step = trainer.state.best_global_step
        if not step or not (chosen := checkpoints.at_step(self.out, step)).is_dir():
            step, chosen = trainer.state.global_step, last
        model = (
            _merged(self.settings.model, chosen)
            if self.settings.lora
            else weights.model(str(chosen), torch.float32)
        )
        model.config.use_cache = True
        model.generation_config.update(do_sample=True, temperature=TEMPERATURE)
        weights.stop_at_end_of_turn(model, self.tokenizer)
        (self.out / profile.FILE).unlink(missing_ok=True)  # An earlier result is about to be overwritten.
        model.save_pretrained(self.out)
        self.tokenizer.save_pretrained(self.out)
        trainer.state.save_to_json(str(self.out / checkpoints.STATE))
        base = self.settings.model
        facts = {
            "method": method,
            "steps": step,
            "tasks": len(tasks),
            "file": profile.FILE,
        }
        card = CARD.format(base=Path(base).name if Path(base).is_dir() else base, **facts)
        (self.out / "README.md").write_text(card, encoding="utf-8")
        own = self.ancestry.noting("trained_on", tasks).model_copy(
            update={
                "templates": self.profile.templates,
                "output_limit": output_limit,
                "tool_turns": tool_turns or self.ancestry.tool_turns,
            }
        )
        atomic.write(self.out / profile.FILE, own.model_dump_json(indent=2).encode())
        shutil.rmtree(last if self._open_ended else last.parent)


def _merged(base: str, adapter: Path) -> Any:
    model = peft.PeftModel.from_pretrained(
        weights.model(base, weights.precision()), str(adapter), torch_device="cpu"
    )
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                weight = layer.get_base_layer().weight
                weight.copy_(rounded(weight.float() + layer.get_delta_weight("default"), weight.dtype))
    return model.unload()


def rounded(exact: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Round stochastically, without bias. Rounding to nearest would undo updates as small as GRPO's."""
    if dtype != torch.bfloat16:
        return exact
    bits = exact.view(torch.int32)
    return ((bits + torch.randint_like(bits, 1 << 16)) & -(1 << 16)).view(torch.float32).to(dtype)


class _Progress(transformers.TrainerCallback):  # type: ignore[misc]
    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        figures = {
            name: value
            for name, value in logs.items()
            if value is not None
            and name.endswith(("loss", "/valid", "/no_op", "/reward", "/skill", "eval_skill"))
            and name != "train_loss"
        }
        if shown := [f"{name} {value:.3g}" for name, value in figures.items()]:
            announce(TrainingStep(state.global_step, state.max_steps, figures))
            logger.info(f"Step {state.global_step} of {state.max_steps}: {', '.join(shown)}")
