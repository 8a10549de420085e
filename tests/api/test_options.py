"""The API's keywords: visible to help and type checkers, and in step with the settings and the flags."""

import inspect
import subprocess
import sys
import typing
from importlib.metadata import version

import pandas as pd
import pytest

import openmle
from openmle.api import options, searching, training
from openmle.cli.main import openmle as root
from openmle_evo.settings.search import Budgets, Compute, Settings
from openmle_gym.env import ProgramEnv
from openmle_gym.source import Source
from openmle_gym.tables.frames import as_frame
from openmle_rl.settings import GrpoSettings, SftSettings

COMMANDS = {
    openmle.search: "search",
    openmle.resume: "resume",
    openmle.tell: "tell",
    openmle.add: "add",
    openmle.stop: "stop",
    openmle.logs: "logs",
    openmle.dry_run: "search",
    openmle.first_prompt: "search",
    openmle.evaluate: "eval",
    openmle.ablate: "ablate",
    openmle.ablation_costs: "ablate",
    openmle.tune: "tune",
    openmle.train: "train",
    openmle.Run.predict: "predict",
    openmle.Run.export: "export",
}
TASK_FIELDS = Source.model_fields.keys() - {"task", "reading_version"}


def keywords_of(function):
    return inspect.signature(function).parameters.keys() - {"self"}


def flags_of(command):
    if subcommands := getattr(command, "commands", None):
        return flags_of(subcommands["sft"]) | flags_of(subcommands["grpo"])
    return {parameter.name for parameter in command.params}


@pytest.mark.parametrize("function", [*COMMANDS, ProgramEnv.__init__])
def test_every_keyword_is_typed_and_documented(function):
    parameters = inspect.signature(function).parameters.values()
    assert all(one.kind != one.VAR_KEYWORD for one in parameters)
    hints = typing.get_type_hints(function)
    assert hints.keys() == keywords_of(function) | {"return"} and "ForwardRef" not in str(hints)
    assert all(f"    {name}: " in function.__doc__ for name in keywords_of(function))
    assert ">>> " in function.__doc__


def test_a_data_frame_is_among_the_hints():
    assert pd.DataFrame in typing.get_args(typing.get_type_hints(openmle.search)["test"])
    assert typing.get_type_hints(openmle.Run.nodes)["return"] is pd.DataFrame


@pytest.mark.parametrize(("function", "command"), COMMANDS.items())
def test_the_keywords_are_the_commands_flags(function, command):
    flags = flags_of(root.commands[command]) - {"tasks", "task", "run", "as_json", "dry_run"}
    without_flag = {
        "task",
        "run",
        "say",
        "started",
        "method",
        "trl",
        *options.AdvancedOptions.__annotations__,
    }
    assert keywords_of(function) - without_flag == flags ^ {
        openmle.ablation_costs: {"out"},
        openmle.dry_run: {"out", "on_best", "on_end"},
        openmle.first_prompt: {"out", "on_best", "on_end"},
    }.get(function, set())


def test_the_options_are_the_settings():
    of_models = {"model", "base_url", "input_price", "cached_input_price", "output_price"}
    search = TASK_FIELDS | of_models | Settings.model_fields.keys() - {"models", "foreign_code"}
    assert options.SearchOptions.__annotations__.keys() == search
    assert options.ResumeOptions.__annotations__.keys() == {
        *Budgets.model_fields,
        *Compute.model_fields,
        *of_models,
        "goal",
        "turns",
    }
    train = {*SftSettings.model_fields, *GrpoSettings.model_fields} - {"model"}
    assert options.TrainOptions.__annotations__.keys() == train
    assert keywords_of(ProgramEnv) >= TASK_FIELDS


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: openmle.evaluate("wells", "a.py", budget="5m"), "evaluate has no option budget"),
        (lambda: openmle.evaluate("wells", "a.py", model="any"), "no option model"),
        (lambda: openmle.evaluate(["wells", "glass"], "a.py"), "one task"),
        (lambda: openmle.first_prompt("wells", out="run"), "no option out"),
        (lambda: openmle.search("wells", reading_version=1), "no option reading_version"),
        (lambda: openmle.search("wells", models=[{"name": "any"}]), "Did you mean model"),
        (lambda: openmle.resume("run", seed=1), "no option seed"),
        (lambda: openmle.tune("wells", "glass", round=1), "Did you mean rounds"),
        (lambda: openmle.train("sft", "run", out="sft", group=4), "not of sft"),
        (lambda: openmle.Run.predict(None, "new.csv", workers=2), "no option workers"),
        (lambda: openmle.Run.predict(None, 3), "a dict or a list of dicts, not int"),
        (lambda: openmle.Run.export(None, "model", date="moved"), "Did you mean data"),
    ],
)
def test_what_would_be_ignored_is_refused(call, cause):
    with pytest.raises(openmle.InputError, match=cause):
        call()


def test_values_take_the_commands_forms(tmp_path, monkeypatch):
    monkeypatch.setattr(searching, "_launch", lambda batch, *_: batch)
    frame = pd.DataFrame({"a": [1], "b": [2], "y": [3]})
    forms = {"timeout": "5m", "memory": "8GB", "weights": "one", "model": ["recipes"], "seed": None}
    batch = openmle.search(frame, target="y", drop=frame.columns[:2], test=frame, out=tmp_path, **forms)
    chosen, source = batch.settings, batch.orders[0].source
    assert (chosen.timeout, chosen.memory, chosen.weights, chosen.seed) == (300, 8e9, ("one",), 0)
    assert (source.target, source.drop, source.test.name) == (("y",), ("a", "b"), "test.parquet")


def test_training_takes_one_value_for_what_may_be_repeated(monkeypatch):
    seen = []
    monkeypatch.setattr(training, "_grpo", lambda *arguments: seen.extend(arguments))
    assert openmle.train("grpo", "run", model="any", report_to="none", timeout="2m", out="new") == "local:new"
    assert (seen[0].report_to, seen[0].timeout, seen[1]) == (("none",), 120, ["run"])


def test_a_missing_value_leaves_the_other_rows_integers():
    assert as_frame([{"zip": 10115}, {"zip": None}]).zip.astype("string")[0] == "10115"


def test_the_version_is_the_packages():
    assert openmle.__version__ == version("openmle")


@pytest.mark.parametrize(
    ("code", "heavy"),
    [("import openmle.cli.main", {"pydantic", "numpy"}), ("from openmle import search", {"pandas", "ray"})],
)
def test_the_types_cost_no_heavy_import(code, heavy):
    subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; assert not {heavy} & {{*sys.modules}}"], check=True
    )
