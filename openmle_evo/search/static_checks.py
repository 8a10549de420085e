"""Check a program without running it (syntax, duplicates, family), and group equal errors."""

import ast
import re
import traceback
import warnings
from dataclasses import dataclass
from hashlib import blake2b

# A name that contains one of the words marks the family.
FAMILIES = {
    "lightgbm": ("lightgbm", "LGBM"),
    "xgboost": ("xgboost",),
    "catboost": ("catboost",),
    "boosting": ("GradientBoosting", "AdaBoost"),
    "forest": ("RandomForest", "ExtraTrees"),
    "tree": ("DecisionTree",),
    "linear": ("LogisticRegression", "LinearRegression", "Ridge", "Lasso", "ElasticNet", "LinearSV", "SGDC",
               "SGDR", "HuberRegressor", "PoissonRegressor", "DiscriminantAnalysis"),
    "svm": (".SVC", ".SVR", "Nystroem", "GaussianProcess"),
    "kernel": ("KernelRidge", "cho_factor", "cho_solve", "cholesky"),
    "neighbours": ("Neighbors",),
    "bayes": ("naive_bayes",),
    "mlp": ("MLPClassifier", "MLPRegressor"),
    "pretrained": ("timm.", "transformers.", "torchvision.models"),
    "deep": ("torch.optim", "keras", "flax"),
}  # fmt: skip


@dataclass(frozen=True)
class StaticCheck:
    """What a program's source shows.

    `digest` ignores comments, docstrings and layout. `error` is set if the program does not compile.
    """

    digest: str
    family: str = ""
    error: str = ""


def inspect(code: str) -> StaticCheck:
    """Compile a program, hash it, and read its family from the library functions that it calls."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code, "main.py")
            compile(tree, "main.py", "exec")
        imported: dict[str, str] = {}
        calls = []
        for node in ast.walk(tree):
            match node:
                case ast.Import(names):
                    imported |= dict(map(_binding, names))
                case ast.ImportFrom(module, names):
                    imported |= {name.asname or name.name: f"{module}.{name.name}" for name in names}
                case ast.Call(function):
                    calls.append(_dotted(function))
                case ast.Module() | ast.FunctionDef() | ast.ClassDef() if ast.get_docstring(node) is not None:
                    del node.body[0]
        digest = _hash(ast.dump(tree))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return StaticCheck(_hash(code), error="".join(traceback.format_exception_only(error))[-2000:])
    used = " ".join(".".join([imported[first], *rest]) for first, *rest in calls if first in imported)
    families = [family for family, words in FAMILIES.items() if any(word in used for word in words)]
    return StaticCheck(digest, "+".join(families) or "other")


def signature(status: str, log: str) -> str:
    """Reduce a failure to its last error line, without the numbers in which equal failures differ."""
    if status not in ("error", "invalid_submission"):
        return status
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    named = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b|Invalid submission", line)]
    return re.sub(r"\b(0x[0-9a-f]+|\d+(\.\d+)?)\b", "N", (named or lines or [status])[-1][:120])


def _binding(name: ast.alias) -> tuple[str, str]:
    """The name that an `import` binds, and the module that it stands for."""
    package = name.name.partition(".")[0]
    return (name.asname, name.name) if name.asname else (package, package)


def _dotted(node: ast.expr) -> list[str]:
    if isinstance(node, ast.Attribute):
        return [*_dotted(node.value), node.attr]
    return [node.id if isinstance(node, ast.Name) else ""]


def _hash(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=10).hexdigest()
