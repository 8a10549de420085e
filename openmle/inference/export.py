"""Write a run's ensemble as a folder that runs with no OpenMLE installed."""

import ast
import json
import re
import shutil
import warnings
from importlib import metadata
from pathlib import Path

import openmle_gym
from openmle.inference.predictor import Predictor
from openmle.inference.run_sandbox import RunSandbox
from openmle_gym.errors import InputError
from openmle_gym.inference.exported import VALIDATION
from openmle_gym.inference.member import Member
from openmle_gym.inference.schema import stage_training
from openmle_gym.system import atomic
from openmle_gym.system.digits import score_text

GYM = Path(openmle_gym.__file__).parent
PACKAGE = "runtime"
DISTRIBUTIONS = {
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
}
"""For the libraries that a sandbox may have and this machine may not, where the names differ."""
DECODERS = {"image": "PIL", "audio": "av"}
UNDERNEATH = ("numpy", "scipy", "torch")
"""These shape the predictions even where no program names them."""

README = """\
# An exported ensemble

```sh
pip install -r requirements.txt     # Python 3.11 or later; the search used {python}
python predict.py NEW.csv --out predictions.csv
```

```python
from predict import load

model = load()
model.predict(frame)
```

New rows need the feature columns that `ensemble.json` lists, and may be as untidy as the training table.
{how} {estimate}

| Path | Holds |
|---|---|
| `members/` | The programs. They run unconfined here, so read any that a language model wrote. |
| `models/` | Their fitted models, if any. These are pickles, which can run code when they are loaded. |
| `ensemble.json` | The weights, calibration and decision rule, and the columns' types and categories |
| `{package}/` | The code that reads and cleans new rows |
{inputs}{weights}"""
SIDE_FILES = "| `input/` | The task's side files and side tables |\n"
TRAINING_DATA = """\
| `input/` | **A cleaned copy of your training data** |
| `validation.npz` | One fold of the search, with its labels. A refit is checked against it. |

To run one program by itself, `python predict.py NEW.csv --stage DIR` writes the `DIR/input` that it expects.
"""


def export(predictor: Predictor, out: Path, box: RunSandbox, *, with_data: bool = False) -> None:
    """Write the export to `out`. The folder appears whole or not at all.

    It gets the training data if a member must be refitted, or with `with_data`.
    """
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} exists and would be overwritten. Choose another folder.")
    with atomic.replacing(out.resolve()) as draft:
        try:
            (draft / "input").mkdir(parents=True)
        except OSError as error:
            raise InputError(f"Cannot write to {out}: {error.strerror}.") from error
        predictor = predictor.checked(box)
        ensemble, copies = predictor.ensemble, {}
        if with_data := with_data or bool(ensemble.unfitted):
            predictor = predictor.with_training()
            _write_training(predictor, draft)
        else:
            copies = {f"input/{name}": path for name, path in ensemble.side_files.items()}
        for member in ensemble.members:
            copies |= zip(
                _model_names(member), (predictor.folder / path for path in member.models), strict=True
            )
        for name, path in copies.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, draft / name)
        for name, text in _texts(predictor, with_data).items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text, "utf-8")


def _write_training(predictor: Predictor, folder: Path) -> None:
    assert predictor.training
    stage_training(predictor.training.dataset, folder / "input")
    for name in ("test.csv", "sample_submission.csv"):
        (folder / "input" / name).unlink()
    predictor.training.validation.save(folder / VALIDATION)


def _model_names(member: Member) -> list[str]:
    return [f"models/node_{member.node}_{number}.model" for number in range(len(member.models))]


def _texts(predictor: Predictor, with_data: bool) -> dict[str, str]:
    ensemble = predictor.ensemble
    members = {f"members/node_{member.node}.py": member for member in ensemble.members}
    code = _runtime() | {name: predictor.programs[member.node] for name, member in members.items()}
    model = {
        "members": {name: member.weight for name, member in members.items()},
        "fits": {
            name: member.model_dump(exclude={"weight"}) | {"models": _model_names(member)}
            for name, member in members.items()
        },
        **predictor.result.model_dump(include={"calibration", "rule"}),
        "intake": ensemble.schema.model_dump(mode="json"),
    }
    estimate, weights = predictor.result.estimate, ", ".join(predictor.environment.weights)
    readme = README.format(
        python=predictor.environment.python,
        package=PACKAGE,
        how=f"Each call fits {len(ensemble.unfitted)} of the {len(members)} member(s) again."
        if ensemble.unfitted
        else "The members predict from their fitted models.",
        estimate=""
        if estimate is None
        else f"On unseen rows, the ensemble's {ensemble.schema.task.metric} was {score_text(estimate, 4)}.",
        inputs=TRAINING_DATA if with_data else SIDE_FILES * bool(ensemble.side_files),
        weights=weights
        and f"\nPrograms may download these pretrained models from Hugging Face: {weights}.\n",
    )
    return code | {
        "ensemble.json": json.dumps(model, indent=1),
        "requirements.txt": _requirements(_modules(code, predictor), predictor.environment.libraries),
        "README.md": readme,
    }


def _runtime() -> dict[str, str]:
    """The Gym's own reader with relative imports, so that an export cannot read a table differently."""
    texts = {"predict.py": (GYM / "inference" / "predict_script.py").read_text("utf-8")}
    waiting = [GYM / "inference" / "exported.py"]
    while waiting:
        file = waiting.pop()
        if (name := f"{PACKAGE}/{file.relative_to(GYM)}") not in texts:
            source, dots = file.read_text("utf-8"), "." * len(file.relative_to(GYM).parts)
            texts[name] = re.sub(rf"\bfrom {GYM.name}\b\.?", f"from {dots}", source)
            waiting += [
                found for path in _imports(source) if path[0] == GYM.name for found in _files(path[1:])
            ]
    return texts


def _files(parts: list[str]) -> list[Path]:
    """The Gym's modules that importing this dotted name runs."""
    places = (GYM.joinpath(*parts[:count]) for count in range(len(parts) + 1))
    files = (place / "__init__.py" if place.is_dir() else place.with_suffix(".py") for place in places)
    return [file for file in files if file.is_file()]


def _imports(code: str) -> list[list[str]]:
    """Each imported thing's dotted name, in parts."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(code)
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            found += [f"{prefix}{alias.name}".split(".") for alias in node.names]
    return found


def _modules(code: dict[str, str], predictor: Predictor) -> set[str]:
    """Those that the export imports. It loads a decoder only for a column of that type."""
    imported = {name: {path[0] for path in _imports(text)} for name, text in code.items()}
    types = {column.type for column in predictor.ensemble.schema.task.columns}
    imported[f"{PACKAGE}/tables/media.py"] -= {
        module for kind, module in DECODERS.items() if kind not in types
    }
    return set.union(*imported.values())


def _requirements(modules: set[str], libraries: dict[str, str]) -> str:
    """Pinned as in the sandbox. A name that nothing here provides is left out: it may be made up."""
    installed = metadata.packages_distributions()
    pins = {}
    for module in modules:
        local = installed.get(module, [])
        for name in (DISTRIBUTIONS.get(module, module), *local):
            name = re.sub(r"[_.]", "-", name.lower())
            if name in libraries or (local and name == local[0].lower().replace("_", "-")):
                pins[name] = libraries.get(name) or metadata.version(name)
                break
    deep = pins.keys() & {"timm", "transformers", "sentence-transformers"}
    pins |= {name: libraries[name] for name in UNDERNEATH if name in libraries and (deep or name != "torch")}
    # A local version such as +cpu is on no public index.
    return "".join(f"{name}=={version.partition('+')[0]}\n" for name, version in sorted(pins.items()))
