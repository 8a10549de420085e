"""Write a run's ensemble as a folder that runs with no OpenMLE installed."""

import ast
import json
import re
import warnings
from importlib import metadata
from pathlib import Path

import openmle_gym
from openmle.inference.predictor import Predictor
from openmle_gym.errors import InputError
from openmle_gym.inference.schema import stage_training
from openmle_gym.system import atomic

GYM = Path(openmle_gym.__file__).parent
SCRIPT = GYM / "inference" / "predict_script.py"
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

`NEW.csv` needs the feature columns that `ensemble.json` lists, and may be as untidy as the training table.
Each call fits the members again on the training rows and blends their predictions. {estimate}

| Path | Holds |
|---|---|
| `members/` | The programs. They run unconfined here, so read any that a language model wrote. |
| `ensemble.json` | Their weights and calibration, and the columns and their types |
| `input/` | **A cleaned copy of your training data** |
| `validation.npz` | One fold of the search, with its labels. A refit is checked against it. |
| `{package}/` | The code that reads and cleans new rows |

To run one program by itself, `python predict.py NEW.csv --stage DIR` writes the `DIR/input` that it expects.
{weights}"""


def export(predictor: Predictor, out: Path) -> None:
    """Write the export to `out`. The folder appears whole or not at all."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} exists and would be overwritten. Choose another folder.")
    with atomic.replacing(out.resolve()) as draft:
        try:
            (draft / "input").mkdir(parents=True)
        except OSError as error:
            raise InputError(f"Cannot write to {out}: {error.strerror}.") from error
        stage_training(predictor.dataset, draft / "input")
        for name in ("test.csv", "sample_submission.csv"):
            (draft / "input" / name).unlink()
        predictor.validation.save(draft / "validation.npz")
        for name, text in _texts(predictor).items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text, "utf-8")


def _texts(predictor: Predictor) -> dict[str, str]:
    members = {f"members/node_{member.node}.py": member for member in predictor.members}
    code = _runtime() | {name: predictor.programs[member.node] for name, member in members.items()}
    model = {
        "members": {name: member.weight for name, member in members.items()},
        "checks": {name: member.model_dump(exclude={"weight"}) for name, member in members.items()},
        "calibration": predictor.result.model_dump()["calibration"],
        "intake": predictor.schema.model_dump(mode="json"),
    }
    estimate, weights = predictor.result.estimate, ", ".join(predictor.environment.weights)
    readme = README.format(
        python=predictor.environment.python,
        package=PACKAGE,
        estimate=""
        if estimate is None
        else f"On unseen rows, its {predictor.schema.task.metric} was {estimate:.4g}.",
        weights=weights
        and f"\nPrograms may download these pretrained models from Hugging Face: {weights}.\n",
    )
    return code | {
        "ensemble.json": json.dumps(model, indent=1),
        "requirements.txt": _requirements(_modules(code, predictor), predictor.environment.libraries),
        "README.md": readme,
    }


def _runtime() -> dict[str, str]:
    """The Gym's own reader under another name, so that an export cannot read a table differently."""
    texts, waiting = {}, [SCRIPT]
    while waiting:
        file = waiting.pop()
        name = "predict.py" if file == SCRIPT else f"{PACKAGE}/{file.relative_to(GYM)}"
        if name not in texts:
            source = file.read_text("utf-8")
            texts[name] = re.sub(rf"\bfrom {GYM.name}\b", f"from {PACKAGE}", source)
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
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            found += [f"{prefix}{alias.name}".split(".") for alias in node.names]
    return found


def _modules(code: dict[str, str], predictor: Predictor) -> set[str]:
    """Those that the export imports. It loads a decoder only for a column of that type."""
    imported = {name: {path[0] for path in _imports(text)} for name, text in code.items()}
    types = {column.type for column in predictor.schema.task.columns}
    imported[f"{PACKAGE}/tables/media.py"] -= {
        module for kind, module in DECODERS.items() if kind not in types
    }
    return set.union(*imported.values()) - {PACKAGE}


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
