"""The example configs need GPUs to run, so they and their commands go through the libraries' own checks."""

import os
import shlex
from pathlib import Path
from unittest import mock

import pytest

from openmle_gym.errors import InputError
from openmle_gym.system.config import read
from openmle_rl.settings import GrpoSettings
from tests.rl.tiny import needs_extra

ROOT = Path(__file__).parents[3]
EXAMPLES = [ROOT / "examples" / f"grpo-{size}.toml" for size in ("7b", "32b")]


def command(example, program):
    """The words of the command in the example's comment that runs `program`."""
    lines = example.read_text().replace("\\\n#", "").splitlines()
    return shlex.split(next(line for line in lines if f" {program} " in line).removeprefix("#"))


def after(words, flag):
    return words[words.index(flag) + 1]


def launch(example):
    """accelerate's reading of the example's command, with its config file."""
    from accelerate.commands.launch import _validate_launch_command, launch_command_parser

    words = command(example, "accelerate launch")
    return _validate_launch_command(launch_command_parser().parse_args(words[words.index("launch") + 1 :]))[0]


def test_flags_override_the_example_config_and_mistakes_are_named():
    assert read(GrpoSettings, {"group": "4", "model": None}, EXAMPLES[0]).group == 4
    for flags, cause in (({"grop": 4}, "no setting grop"), ({"group": 1}, "Bad group")):
        with pytest.raises(InputError, match=cause):
            read(GrpoSettings, flags, EXAMPLES[0])


@needs_extra
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_trl_takes_the_config_and_can_send_its_adapter_to_the_server(tmp_path, base, example, monkeypatch):
    import peft
    import torch
    from trl.generation.vllm_generation import select_adapter_sync

    from openmle_evo.llm.local import weights
    from openmle_rl.trainers import grpo
    from openmle_rl.trainers.session import TrainingSession

    monkeypatch.chdir(ROOT)
    settings = read(GrpoSettings, {"model": str(base)}, example)
    with mock.patch.dict(os.environ):
        config, launched = grpo.configure(TrainingSession(settings, tmp_path), settings), launch(example)
    assert config.use_vllm and config.vllm_importance_sampling_mode == "token_truncate"
    assert config.generation_batch_size % (launched.num_processes * config.per_device_train_batch_size) == 0
    assert ROOT / after(launched.training_script_args, "--config") == example

    serve = command(example, "vllm serve")
    assert after(serve, "serve") == read(GrpoSettings, {}, example).model
    assert {"--enable-lora", "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"} <= {*serve}
    lora = {name: int(after(serve, "--" + name.replace("_", "-"))) for name in ("max_lora_rank", "max_loras")}
    server = {"lora_config": lora, "parallel_config": {"data_parallel_size": 1}}
    adapter = peft.LoraConfig(r=settings.lora, target_modules="all-linear")
    model = peft.get_peft_model(weights.model(str(base), torch.float32), adapter)
    assert select_adapter_sync(server, model, max_staleness=0)


@needs_extra
def test_accelerate_makes_an_fsdp_plugin_that_saves_whole_weights(monkeypatch):
    from accelerate.utils import FullyShardedDataParallelPlugin, prepare_multi_gpu_env

    monkeypatch.setattr("accelerate.utils.launch.is_port_in_use", lambda port: False)
    monkeypatch.chdir(ROOT)
    with mock.patch.dict(os.environ):
        launched = launch(EXAMPLES[1])
        os.environ.update(prepare_multi_gpu_env(launched))
        plugin = FullyShardedDataParallelPlugin()
    assert launched.use_fsdp and launched.num_processes == 4
    assert (plugin.fsdp_version, plugin.reshard_after_forward) == (2, True)
    assert plugin.state_dict_type.name == "FULL_STATE_DICT"
