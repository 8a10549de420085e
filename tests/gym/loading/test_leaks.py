import numpy as np
import pytest

from openmle_gym.rows import Split
from tests.gym.samples import frame, load_table, staged, text_frame

ROWS = np.arange(400)
SORTED = np.where(ROWS < 200, "no", "yes")
SPLIT = Split(ROWS[::2], ROWS[1::2])


@pytest.mark.parametrize("ids", [ROWS, [f"{label}_{n:03}" for n, label in enumerate(SORTED)], None])
def test_neither_position_nor_id_tells_the_label_of_a_sorted_table(ids, tmp_path):
    table = frame(400, y=SORTED, line=ROWS, visit_id=ROWS * 3, **({} if ids is None else {"id": ids}))
    dataset = load_table(tmp_path, table, **({} if ids is None else {"id": "id"}))
    given = text_frame(staged(dataset, SPLIT)["test.csv"]).rename(columns={dataset.task.id: "id"})
    assert list(given) == ["id", "x", "colour"]
    labels = given.x.astype(float).map(table.drop_duplicates("x").set_index("x").y) == "yes"
    by_id = given.id.str.startswith("yes") if given.id.str.contains("_").all() else given.id.astype(int)
    for clue in (np.arange(200), by_id):
        assert abs(np.corrcoef(clue, labels)[0, 1]) < 0.2


def test_ids_keep_their_form_and_never_collide(tmp_path):
    train = frame(400, id=[f"{n:04}_01" for n in ROWS])
    assert text_frame(staged(load_table(tmp_path, train))["train.csv"]).id.str.fullmatch(r"\d{4}_01").all()
    dataset = load_table(tmp_path, train, test=train.drop(columns="y"))
    files = staged(dataset, Split(SPLIT.train, np.concatenate([SPLIT.query, dataset.test])))
    assert len({*text_frame(files["train.csv"]).id, *text_frame(files["test.csv"]).id}) == 800
    assert list(text_frame(dataset.submission(np.zeros(400))).id) == list(train.id)


def test_held_out_labels_and_columns_that_test_rows_lack_change_nothing(tmp_path):
    def files(y):
        train = frame(400, y=y, diagnosis=y)
        return staged(load_table(tmp_path, train, test=frame(5, y="yes")), SPLIT)

    assert files(SORTED) == files(np.where(ROWS % 2, SORTED[::-1], SORTED))
    assert files(SORTED) != files(SORTED[::-1])


NOISE = np.random.default_rng(1).normal(size=400)
CLASSES = np.where(NOISE > 1, "yes", "no")


@pytest.mark.parametrize(
    ("y", "column", "warned"),
    [
        (CLASSES, np.where(NOISE > 1, "paid", "open"), True),
        (CLASSES, NOISE, True),
        (CLASSES, np.where(NOISE > 1, ROWS % 9, np.nan), True),
        (CLASSES, [f"{label}-{n}.dat" for n, label in enumerate(CLASSES)], True),
        (NOISE, np.exp(NOISE) * 100, True),
        (CLASSES, NOISE + np.random.default_rng(2).normal(size=400) / 3, False),
        (NOISE, NOISE + np.random.default_rng(2).normal(size=400) / 3, False),
        (SORTED, "constant", False),
    ],
)
def test_a_column_that_gives_the_target_away_is_named(y, column, warned, tmp_path):
    warnings = [
        note for note in load_table(tmp_path, frame(400, y=y, odd=column)).notes if "target away" in note
    ]
    assert ["'odd' alone" in note for note in warnings] == [True] * warned


def test_a_trend_is_no_leak_but_a_copy_of_the_target_in_it_is(tmp_path):
    y = ROWS / 4 + NOISE
    days = np.datetime64("2022-01-01") + ROWS
    table = frame(400, date=days, odometer=ROWS**2 + 9 * NOISE[::-1], y=y, invoiced=1.2 * y)
    (warning,) = (note for note in load_table(tmp_path, table).notes if "target away" in note)
    assert warning.startswith("Warning: 'invoiced' alone")
