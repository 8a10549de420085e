"""Make a staged program run by itself, beside the input/ that a plain script gets."""

from collections.abc import Sequence

from openmle_gym.predictions.calibration import DecisionRule
from openmle_gym.predictions.cells import EXPRESSION
from openmle_gym.predictions.labels import probability_columns
from openmle_gym.staged.source import parse
from openmle_gym.task import Task

MAIN = '''


if __name__ == "__main__":

    def _main():
        """Fit on input/train.csv, predict input/test.csv, and write submission.csv."""
        import numpy as np
        import pandas as pd

        def plain(value):
            value = value.detach().cpu().numpy() if hasattr(value, "detach") else value
            return value.tocsr() if hasattr(value, "tocsr") else value

        options = {{"keep_default_na": False, "na_values": [""]}}
        if pd.__version__ < "3.1":
            options["float_precision"] = "round_trip"
        texts = dict.fromkeys({texts!r}, str)
        train, test = (pd.read_csv(f"input/{{t}}.csv", dtype=texts, **options) for t in ("train", "test"))
        key, outputs = {task.id!r}, {outputs!r}
        prepare = {{{prepare}}}
        model = fit(train, {{n: plain(f(train[test.columns])) for n, f in prepare.items()}}, {seconds:g})
        result = plain(predict(model, test.copy(), {{n: plain(f(test.copy())) for n, f in prepare.items()}}))
        if isinstance(result, pd.DataFrame) and set(outputs) <= set(map(str, result)):
            result = result.rename(columns=str)[outputs]
{encode}        submission = pd.DataFrame(np.asarray(result).reshape(len(test), -1), columns=outputs)
        submission.insert(0, key, test[key])
        submission.to_csv("submission.csv", index=False)

    _main()
'''
ENCODE_ARRAYS = f"""\
        import base64

        result = result.iloc[:, -1] if isinstance(result, pd.DataFrame) else result
        arrays = (np.asarray(a.detach().float().cpu() if hasattr(a, "detach") else a) for a in result)
        result = np.array([{EXPRESSION} for array in arrays], object)
"""
BY_CLASS = """\
        classes = {classes!r}
        if isinstance(result, pd.DataFrame) and set(classes) <= set(map(str, result)):
            result = result.rename(columns=str)[classes]
        result = np.asarray(result).reshape(len(test), -1)
        if result.shape[1] == len(classes):  # Probabilities.
"""
BY_TARGET = """\
        classes, result = {classes!r}, np.asarray(result)
        numbers = pd.to_numeric([name for name in classes if "." in name], errors="coerce")
        if result.dtype.kind == "f" and not np.isin(result, numbers).all():  # Probabilities.
"""
DECIDE = """\
            result = np.array(classes)[{indices}]
"""
DECIDE_UNLESS_BLENDED = """\
            import os

            if os.environ.get("OPENMLE_PURPOSE") == "refit":  # The ensemble blends them as they are.
                outputs = {columns!r}
            else:
                result = np.array(classes)[{indices}]
"""


def standalone(
    code: str,
    task: Task,
    texts: Sequence[str],
    seconds: float,
    rule: DecisionRule | None = None,
    *,
    member: bool = False,
) -> str:
    """Add a main guard that calls the stages in turn. `texts` are the columns that hold strings.

    `rule` makes labels of its probabilities, except when it is refitted as the `member` of an ensemble.
    A plain script comes back as it is.
    """
    if (program := parse(code)) is None:
        return code
    return program.whole.rstrip() + MAIN.format(
        task=task,
        outputs=list(task.outputs),
        texts=list(texts),
        prepare=", ".join(f'"{name}": prepare_{name}' for name in program.prepare),
        seconds=seconds,
        encode=ENCODE_ARRAYS if task.array else _labels(task, rule or DecisionRule(), member),
    )


def _labels(task: Task, rule: DecisionRule, member: bool) -> str:
    """Write the lines that do what `decide` does."""
    if not task.takes_probabilities:
        return ""
    if task.kind != "multiclass":
        positive = "result" if len(task.outputs) > 1 else "result[:, 1]"
        indices = f"({positive} > {list(rule.thresholds) or 0.5}).astype(int)"
    elif rule.cuts:
        indices = f"np.searchsorted({list(rule.cuts)}, result @ np.arange(len(classes)))"
    else:
        indices = f"(result * {list(rule.class_weights)})" if rule.class_weights else "result"
        indices += ".argmax(axis=1)"
    lines = (BY_TARGET if len(task.outputs) > 1 else BY_CLASS) + (DECIDE_UNLESS_BLENDED if member else DECIDE)
    return lines.format(classes=list(task.classes), indices=indices, columns=probability_columns(task))
