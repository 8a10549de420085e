"""A run's folder, as Python callers see it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from openmle.api.options import Place, PredictOptions
from openmle.reports import terminal
from openmle.reports.text.run import account, summarise
from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.storage.batch import one_run, runs_in
from openmle_evo.storage.summary import of_node
from openmle_gym.errors import InputError
from openmle_gym.system.keywords import keywords
from openmle_gym.system.logs import Say, reporting
from openmle_gym.tables.frames import DataFrame, Table, as_frame

COLUMNS = "id operator parents proposer status score gain family plan seconds tokens finished"


def describe(folder: Path) -> str:
    """What `openmle show` prints."""
    if output_folder.kind_of(folder) != "tuning":
        return account(folder, summarise(folder))
    from openmle.reports.text.tuning import standing
    from openmle_evo.experiments.harness_tuning.tune import read

    return standing(read(folder), folder)


class Run:
    """A run, batch, ablation or tuning, read from its folder.

    Every call reads the folder again, so the run may still be under way. Printing it shows a summary.

    Args:
        folder: What was given as `out`.

    Example:
        >>> run = openmle.Run("run")
        >>> run.nodes().sort_values("score")
    """

    def __init__(self, folder: Place) -> None:
        self.folder = Path(folder).absolute()
        if not output_folder.kind_of(self.folder):
            raise InputError(f"{folder} holds no run: there is no {output_folder.JOURNAL} in it.")

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return describe(self.folder)

    @property
    def runs(self) -> list["Run"]:
        """The runs of a batch, an ablation or a tuning that have begun. A single run gives itself."""
        return list(map(Run, runs_in([self.folder])))

    @property
    def estimate(self) -> float | None:
        """The ensemble's score on the sealed rows, in the metric's own units."""
        with Journal.read(one_run(self.folder)) as journal:
            result = journal.result
        return result.estimate if result else None

    def summary(self) -> dict[str, Any]:
        """Return the state, scores, ensemble and spending, as `openmle show --json` prints them."""
        if output_folder.kind_of(self.folder) == "tuning":
            from openmle_evo.experiments.harness_tuning.tune import read

            return read(self.folder).model_dump(mode="json")
        return summarise(self.folder)

    def nodes(self) -> DataFrame:
        """Return a data frame with a row for each node. For several runs, it has a `run` column too."""
        import pandas as pd

        rows = []
        for run in self.runs:
            name = str(run.folder.relative_to(self.folder))
            with Journal.read(run.folder) as journal:
                rows += [dict(node, run=name) for node in sorted(journal.nodes(), key=lambda node: node.id)]
        columns = ["run"] * (output_folder.kind_of(self.folder) != "run") + COLUMNS.split()
        return pd.DataFrame(rows, columns=columns).astype({"score": float, "gain": float})

    def node(self, id: int) -> dict[str, Any]:
        """Return this node as a dict, with its `code`, `log`, `fold_logs` and the model's `turns`."""
        return of_node(one_run(self.folder), id)

    @keywords
    def predict(
        self,
        new: Table | Mapping[str, Any] | Sequence[Mapping[str, Any]],
        out: Place | None = None,
        *,
        data: Place | None = None,
        best_only: bool = False,
        say: Say = terminal.say,
        **options: Unpack[PredictOptions],
    ) -> DataFrame:
        """Predict new rows with the ensemble's fitted models.

        Members that have none are refitted on all labelled rows. Programs run in the search's sandbox unless
        the options name another. Each call starts that anew, so for many calls, load an export.

        Args:
            new: A data frame, a table's path, one row as a dict, or a list of dicts.
            out: A CSV file that also gets the predictions.
            data: The folder that the task's files were moved to, if they were. Only a refit needs them.
            best_only: Use only the member with the best score.
            say: Called with each line of progress. By default, the lines go to stderr.

        Returns:
            A row of predictions for each new row. A data frame's index is kept.

        Example:
            >>> run.predict(new_frame)
            >>> run.predict({"rooms": 3, "district": "north"})
        """
        from openmle.inference.run_sandbox import RunSandbox

        rows = Path(new) if isinstance(new, str | os.PathLike) else as_frame(new)
        with reporting(say), RunSandbox(run := one_run(self.folder), options) as box:
            import pyarrow as pa

            from openmle.inference.predictor import Predictor
            from openmle_gym.inference.output import save, typed_frame

            predictor = Predictor.of(run, Path(data) if data else None, best_only=best_only)
            if out:
                predictor.check_out(Path(out), rows)
            table = predictor.predict(rows, box, pa.concat_tables)
        if out:
            save([table], Path(out))
        return typed_frame(predictor.ensemble.schema.task, table, rows)

    @keywords
    def export(
        self,
        folder: Place,
        *,
        data: Place | None = None,
        best_only: bool = False,
        with_data: bool = False,
        say: Say = terminal.say,
    ) -> Path:
        """Write the ensemble, its fitted models and its requirements as a folder that needs no OpenMLE.

        Args:
            folder: Where to write it.
            data: The folder that the task's files were moved to, if they were. Only a refit needs them.
            best_only: Keep only the member with the best score.
            with_data: Include the training data, even if no member must be refitted.
            say: Called with each line of progress. By default, the lines go to stderr.

        Returns:
            The folder. Its predict.py is a command, and a module whose `load()` gives the model.

        Example:
            >>> run.export("model")
        """
        from openmle.inference.run_sandbox import RunSandbox

        with reporting(say), RunSandbox(run := one_run(self.folder), {}) as box:
            from openmle.inference.export import export
            from openmle.inference.predictor import Predictor

            predictor = Predictor.of(run, Path(data) if data else None, best_only=best_only)
            export(predictor, Path(folder), box, with_data=with_data)
        return Path(folder)
