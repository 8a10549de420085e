"""A run's folder, as Python callers see it."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from openmle.api.arguments import Table
from openmle.api.notebook import frame_bytes, typed_frame
from openmle.reports import terminal
from openmle.reports.text.run import account, summarise
from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.storage.batch import one_run, runs_in
from openmle_evo.storage.summary import of_node
from openmle_gym.errors import InputError
from openmle_gym.system.logs import Say, reporting

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = "id operator parents proposer status score gain family plan seconds tokens finished"
ROW = "openmle row"


def describe(folder: Path) -> str:
    """What `openmle show` prints."""
    if output_folder.kind_of(folder) != "tuning":
        return account(folder, summarise(folder))
    from openmle.reports.text.tuning import standing
    from openmle_evo.experiments.harness_tuning.tune import read

    return standing(read(folder), folder)


class Run:
    """Every call reads the folder anew, so it may be a run that is under way."""

    def __init__(self, folder: "str | Path") -> None:
        self.folder = Path(folder).absolute()
        if not output_folder.kind_of(self.folder):
            raise InputError(f"{folder} holds no run: there is no {output_folder.JOURNAL} in it.")

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return describe(self.folder)

    @property
    def runs(self) -> list["Run"]:
        """Of a batch, an ablation or a tuning, those that have begun; otherwise this one alone."""
        return list(map(Run, runs_in([self.folder])))

    @property
    def estimate(self) -> float | None:
        """The ensemble's score on the sealed rows, in the metric's own units."""
        with Journal.read(one_run(self.folder)) as journal:
            result = journal.result
        return result.estimate if result else None

    def summary(self) -> dict[str, Any]:
        """What `openmle show --json` prints."""
        if output_folder.kind_of(self.folder) == "tuning":
            from openmle_evo.experiments.harness_tuning.tune import read

            return read(self.folder).model_dump(mode="json")
        return summarise(self.folder)

    def nodes(self) -> "pd.DataFrame":
        """A row for each node. Those of several runs have their run's name in front."""
        import pandas as pd

        rows = []
        for run in self.runs:
            name = str(run.folder.relative_to(self.folder))
            with Journal.read(run.folder) as journal:
                rows += [dict(node, run=name) for node in sorted(journal.nodes(), key=lambda node: node.id)]
        columns = ["run"] * (output_folder.kind_of(self.folder) != "run") + COLUMNS.split()
        return pd.DataFrame(rows, columns=columns).astype({"score": float, "gain": float})

    def node(self, id: int) -> dict[str, Any]:
        """One node, with its `code` and `log`."""
        return of_node(one_run(self.folder), id)

    def predict(
        self,
        new: Table,
        out: str | Path | None = None,
        *,
        data: str | Path | None = None,
        say: Say = terminal.say,
        **options: Any,
    ) -> "pd.DataFrame":
        """Refit the ensemble on all labelled rows, and predict `new`. A data frame's index is kept.

        `out` also gets the predictions, as CSV. `data` is the folder that the task's files were moved to.
        """
        from openmle.inference.predictor import Predictor
        from openmle_gym.inference.new_rows import check_out, save

        winner = Predictor.of(one_run(self.folder), Path(data) if data else None)
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(new) if isinstance(new, str | Path) else Path(scratch, "new.parquet")
            if not isinstance(new, str | Path):  # The reader would skip a row that is all gaps.
                path.write_bytes(frame_bytes(new.assign(**{ROW: 1})))
            if out:
                own = (self.folder / name for name in (output_folder.JOURNAL, output_folder.BEST))
                check_out(Path(out), [path, *winner.dataset.hidden, *own])
            with reporting(say):
                table = winner.predict(path, options)
        if out:
            save(table, Path(out))
        frame = typed_frame(table)
        return frame if isinstance(new, str | Path) else frame.set_axis(new.index)

    def export(self, folder: str | Path, *, data: str | Path | None = None) -> Path:
        """Write the ensemble, its training data and its requirements as a folder that needs no OpenMLE."""
        from openmle.inference.export import export
        from openmle.inference.predictor import Predictor

        export(Predictor.of(one_run(self.folder), Path(data) if data else None), Path(folder))
        return Path(folder)
