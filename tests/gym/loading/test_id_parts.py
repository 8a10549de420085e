import uuid

import numpy as np
import pytest

from openmle_gym.inference.new_rows import read_rows
from openmle_gym.splits import plan
from tests.gym.inference.test_new_rows import learnt
from tests.gym.samples import frame, load_table, save, staged, text_frame

ROWS = np.arange(600)
FAMILIES = frame(
    600, id=[f"{n // 3:04}_{n % 3 + 1:02}" for n in ROWS], x=ROWS * 7 % 600, y=ROWS // 3 % 5 == 0
)
FAMILIES["y"] ^= np.random.default_rng(0).random(600) < 0.3


def test_what_rows_share_in_their_ids_reaches_programs_without_its_order(tmp_path):
    dataset = load_table(tmp_path, FAMILIES)
    given = text_frame(staged(dataset)["train.csv"])
    assert list(given) == ["id", "x", "colour", "id_part1", "id_part2", "y"]
    own = given.x.astype(int).map(FAMILIES.set_index("x").id)
    assert given.id_part2.equals(own.str[5:])
    assert given.id_part1.nunique() == len(set(zip(given.id_part1, own.str[:4], strict=True))) == 200
    assert abs(np.corrcoef(given.id_part1.rank(), own.rank())[0, 1]) < 0.2
    notes = " ".join(dataset.notes)
    assert "become 'id_part1', 'id_part2'" in notes and "dealt out at random" in notes


@pytest.mark.parametrize(("tested", "apart"), [(ROWS >= 480, True), (ROWS % 5 == 0, False), (ROWS < 0, True)])
def test_a_family_stays_in_one_fold_unless_the_test_rows_have_relatives(tested, apart, tmp_path):
    train, test = FAMILIES[~tested], {"test": FAMILIES[tested].drop(columns="y")} if tested.any() else {}
    fold, family = plan(load_table(tmp_path, train, **test), 3, 0).folds[0], train.id.str[:4].to_numpy()
    assert set(family[fold.train]).isdisjoint(family[fold.query]) == apart


def test_a_part_that_tells_the_target_is_left_out(tmp_path):
    dataset = load_table(tmp_path, frame(600, id=[f"batch{n // 70}-{n}" for n in ROWS], y=ROWS > 300))
    assert list(dataset.features) == ["x", "colour"]
    assert any("Left out part 1 of 'id'" in note for note in dataset.notes)


@pytest.mark.parametrize(
    "columns",
    [
        {"id": [f"C{n:04}" for n in ROWS]},
        {"id": [str(uuid.uuid5(uuid.NAMESPACE_DNS, str(n))) for n in ROWS]},
        {"id": [f"{n % 4}_{n}" for n in ROWS], "shop": ROWS % 4},
    ],
)
def test_ids_with_nothing_more_to_say_change_nothing(columns, tmp_path):
    new, old = (load_table(tmp_path, frame(600, **columns), reading_version=version) for version in (2, 1))
    assert new.fingerprint == old.fingerprint


@pytest.mark.parametrize("options", [{"reading_version": 1}, {"drop": "id"}])
def test_stored_runs_and_dropped_ids_get_no_parts(options, tmp_path):
    assert list(load_table(tmp_path, FAMILIES, **options).features) == ["x", "colour"]


def test_new_rows_get_the_same_parts(tmp_path):
    dataset, schema = learnt(save(tmp_path / "train.csv", FAMILIES), target="y")
    new = read_rows(
        schema, save(tmp_path / "new.csv", "id,x,colour\n0001_04,1,red\n9999_01,1,red\nodd,1,red\n")
    )
    relative, stranger, odd = new.table["id_part1"].to_pylist()
    families = dataset.features["id_part1"].to_pylist()
    assert relative == families[3] and stranger not in families and odd is None
    assert new.table["id_part2"].to_pylist() == ["04", "01", None]
