import pytest

from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.records.result import Result
from openmle_evo.settings.search import Settings
from openmle_evo.storage import summary
from openmle_evo.storage.batch import Batch
from openmle_gym.source import Source
from tests.evo.nodes import TASK


def test_the_medal_rate_counts_failed_and_missing_runs_as_misses(tmp_path):
    batch = Batch.of([Source(task=name) for name in ("a", "b", "unranked")], Settings(seeds=2))
    (tmp_path / output_folder.BATCH).write_text(
        batch.model_copy(update={"ranked": ("a", "b")}).model_dump_json()
    )
    for order in batch.orders:
        if order.folder != "b.seed1":
            Journal.create(tmp_path / order.folder, order.source, Settings(), TASK, "fingerprint")
            with Journal.drive(tmp_path / order.folder) as journal:
                journal.set(state="failed")
                if order.folder != "a.seed1":
                    journal.set(
                        state="finished", result=Result(members={}, score=1, estimate=1, medal="gold")
                    )
    assert summary.of_batch(tmp_path)["medal_rate"] == pytest.approx({"mean": 0.5, "standard_error": 0.5})
