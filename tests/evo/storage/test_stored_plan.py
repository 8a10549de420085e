import numpy as np

from openmle_evo.journal import Journal
from openmle_evo.settings.search import Settings
from openmle_evo.storage import reopening
from openmle_gym.source import Source
from openmle_gym.splits import plan
from tests.gym.samples import frame, load_table


def test_the_folds_of_a_large_table_are_stored_compressed(tmp_path, monkeypatch):
    monkeypatch.setattr(reopening, "COMPRESSED_FROM_BYTES", 1000)
    dataset = load_table(tmp_path, frame(2000))
    made = plan(dataset, 3, seed=0)
    Journal.create(tmp_path / "run", Source(task="any"), Settings(), dataset.task, dataset.fingerprint)
    with Journal.drive(tmp_path / "run") as journal:
        reopening.store_plan(journal, made)
        found = reopening.stored_plan(journal)
        assert len(journal.split[1]) < 3 * 2000 / 2
    assert np.array_equal(found.sealed, made.sealed)
    for one, other in zip(found.folds, made.folds, strict=True):
        assert np.array_equal(one.train, other.train)
        assert np.array_equal(one.query, other.query)
