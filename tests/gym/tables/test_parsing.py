"""Outliers, lists, zoned times and rows of totals are read alike for training and for new rows."""

import numpy as np
import pandas as pd
import pytest

from openmle_gym.errors import InputError
from openmle_gym.inference.input_schema import InputSchema
from openmle_gym.inference.new_rows import read_rows
from openmle_gym.loading.load import load
from openmle_gym.loading.scaffold import scaffold
from openmle_gym.source import Source
from openmle_gym.tables.frames import frame_bytes
from tests.gym.inference.test_new_rows import learnt
from tests.gym.samples import frame, load_table, save, staged, text_frame

pytestmark = pytest.mark.usefixtures("cache")
RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(120, 3)).round(3)
TAGS = [RANDOM.choice(["red", "dark, blue", "it's"], RANDOM.integers(0, 3), False).tolist() for _ in VECTORS]
LISTS = frame(v=VECTORS.tolist(), tags=TAGS)


def types(dataset):
    return {column.name: column.type for column in dataset.task.columns}


def values(dataset, name):
    return dataset.features[name].to_pylist()


def new_rows(folder, train, new, **options):
    """Through JSON, as an export has the intake."""
    schema = learnt(save(folder / "train.csv", train), target="y", **options)[1]
    return read_rows(InputSchema.model_validate_json(schema.model_dump_json()), save(folder / "new.csv", new))


@pytest.mark.parametrize("usual", [np.arange(120) / 7, np.arange(120) * 7 % 50])
def test_one_very_long_number_leaves_a_column_of_numbers(tmp_path, usual):
    assert types(load_table(tmp_path, frame(a=["1" * 25, *usual[1:]])))["a"] == "number"


@pytest.mark.parametrize(
    "codes", [[f"{10**18 - 30 + n % 40}" for n in range(120)], [f"{9990 + n % 40:05}" for n in range(120)]]
)
def test_long_or_padded_codes_stay_codes(tmp_path, codes):
    assert values(load_table(tmp_path, frame(a=codes)), "a") == codes


SAVERS = {
    "t.parquet": lambda path: LISTS.to_parquet(path),
    "t.jsonl": lambda path: LISTS.to_json(path, orient="records", lines=True),
    "python.csv": lambda path: LISTS.to_csv(path, index=False),
    "commas.csv": lambda path: LISTS.to_csv(path, index=False, sep=";", decimal=","),
    "numpy.csv": lambda path: LISTS.assign(v=list(VECTORS), tags=list(map(np.array, TAGS))).to_csv(
        path, index=False
    ),
    "scalars.csv": lambda path: LISTS.assign(v=list(map(list, VECTORS))).to_csv(path, index=False),
    "frame.parquet": lambda path: path.write_bytes(
        frame_bytes(LISTS.assign(v=list(VECTORS), tags=list(map(set, TAGS))))
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_lists_of_one_length_become_numbers_and_lists_of_words_tags(tmp_path, name):
    SAVERS[name](tmp_path / name)
    dataset, schema = learnt(tmp_path / name, target="y")
    tags = ["tags_count", "tags_has_dark_blue", "tags_has_it_s", "tags_has_red"]
    assert list(types(dataset)) == ["x", "colour", "v_0", "v_1", "v_2", *tags]
    assert values(dataset, "v_1") == VECTORS[:, 1].tolist()
    assert values(dataset, "tags_has_it_s") == [int("it's" in tags) for tags in TAGS]
    new = read_rows(schema, tmp_path / name).table
    assert all(new[name].to_pylist() == values(dataset, name) for name in dataset.features)


@pytest.mark.slow
def test_a_data_frames_long_arrays_keep_every_number(tmp_path):
    vectors = RANDOM.normal(size=(12, 1001))
    (tmp_path / "t.parquet").write_bytes(frame_bytes(frame(12, v=list(vectors))))
    dataset = load(Source(task=str(tmp_path / "t.parquet"), target="y"))
    assert "v_500" in dataset.features and values(dataset, "v_500") == vectors[:, 500].tolist()


def test_lists_of_varying_length_are_summarised_and_kept(tmp_path):
    lists = [None, [], *([n + 0.5, *[2.0] * (n % 4)] for n in range(118))]
    dataset = load_table(tmp_path, frame(v=lists))
    assert {"v", "v_count", "v_mean", "v_last"} <= set(dataset.features)
    assert values(dataset, "v_count")[:4] == [None, 0, 1, 2]
    assert values(dataset, "v_mean")[:4] == [None, None, 0.5, 1.75]


def test_only_the_commonest_words_become_tags(tmp_path):
    dataset = load_table(tmp_path, frame(600, v=[["all", f"w{n % 300}"] for n in range(600)]))
    tags = [name for name in dataset.features if name.startswith("v_has_")]
    assert len(tags) == 100 and "v_has_all" in tags and "v" in dataset.features


def test_text_in_brackets_and_targets_are_no_lists(tmp_path):
    dataset = load_table(tmp_path, frame(v=["[deleted]", "[a] or [b]"] * 60, y=["[1, 2]", "[3, 4]"] * 60))
    assert list(dataset.features) == ["x", "colour", "v"] and dataset.task.classes == ("[1, 2]", "[3, 4]")


def test_options_take_the_lists_own_name_and_a_name_in_use_is_not_taken(tmp_path):
    assert list(load_table(tmp_path, LISTS, drop=("Tags", "v_1")).features) == ["x", "colour", "v_0", "v_2"]
    save(tmp_path / "train.csv", LISTS.assign(v_0=LISTS.x))
    save(tmp_path / "task.toml", 'target = "y"\nfeatures = ["v", "v_0"]')
    dataset = load(Source(task=str(tmp_path)))
    assert (
        set(dataset.features) == {"v_0", "v_0_", "v_1", "v_2"} and values(dataset, "v_0") == LISTS.x.tolist()
    )


def test_new_lists_of_another_length_are_refused(tmp_path):
    with pytest.raises(InputError, match="'v' held lists of 3 numbers in training, but here has one of 2"):
        new_rows(tmp_path, LISTS, LISTS.assign(v="[1, 2]"))
    with pytest.raises(InputError, match="lacks 'v', which"):
        new_rows(tmp_path, LISTS, LISTS.drop(columns="v"))


def zoned(rows=120):
    instants = pd.Series(pd.date_range("2024-01-01", periods=rows, freq="97min"))
    minutes = np.resize([330, -480, 0, -30], rows)
    local = instants + pd.to_timedelta(minutes, "min")
    zones = [f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" if m else "Z" for m in minutes]
    return frame(rows, seen=local.dt.strftime("%Y-%m-%dT%H:%M:%S") + zones), instants, local


def test_a_time_with_an_offset_keeps_its_local_hour_and_is_ordered_by_the_instant(tmp_path):
    train, instants, local = zoned()
    dataset = load_table(tmp_path, train)
    assert "seen_local_hour" in dataset.features
    assert values(dataset, "seen_local_hour") == local.dt.hour.tolist()
    assert values(dataset, "seen_local_weekday") == local.dt.day_of_week.tolist()
    assert values(dataset, "seen_utc_offset")[:4] == [5.5, -8, 0, -0.5]
    assert values(dataset, "seen") == instants.astype(str).tolist() and (np.diff(dataset.times) > 0).all()
    new = new_rows(
        tmp_path, train, frame(3, seen=["2024-06-15T01:00:00+02:00", "2024-06-15T05:00:00", None])
    ).table
    assert new["seen_local_hour"].to_pylist() == [1, 5, None]
    assert new["seen_utc_offset"].to_pylist() == [2, None, None]


SHOPS = pd.DataFrame({"shop": [f"shop {n % 7}" for n in range(60)], "area": RANDOM.integers(20, 90, 60)})
SHOPS = SHOPS.assign(share=RANDOM.random(60).round(2), y=(3 * SHOPS.area + RANDOM.normal(size=60)).round(2))


def summed(table, label, **cells):
    return pd.DataFrame([{"shop": label, **table.sum(numeric_only=True)} | cells])


def with_total(table, label="Total", **cells):
    return pd.concat([table, summed(table, label, **cells)])


TOTALS = {
    "plain": with_total(SHOPS),
    "any label": with_total(SHOPS, "Yhteensä"),
    "a usual label": with_total(SHOPS, "shop 1"),
    "one cell": with_total(SHOPS, None, area=None, share=None),
    "label among numbers": with_total(SHOPS, None, area="Razem"),
    "with an average": with_total(SHOPS, share=SHOPS.share.mean()),
    "of unrounded cells": with_total(SHOPS, y=round(SHOPS.y.sum() + 0.02, 2)),
    "on top": pd.concat([summed(SHOPS, "All"), SHOPS]),
    "above a mean": pd.concat(
        [with_total(SHOPS), summed(SHOPS, "Mean", **SHOPS.mean(numeric_only=True).round(1))]
    ),
    "above a footnote": pd.concat([with_total(SHOPS), pd.DataFrame({"shop": ["Source: our books"]})]),
    "subtotals": pd.concat(
        [with_total(SHOPS[:25], "North"), with_total(SHOPS[25:], "South"), summed(SHOPS, "")]
    ),
}


@pytest.mark.parametrize("name", TOTALS)
def test_a_row_of_totals_is_set_aside_and_mentioned(tmp_path, name):
    dataset = load_table(tmp_path, TOTALS[name])
    assert dataset.fingerprint == load_table(tmp_path, SHOPS).fingerprint
    assert any(note.startswith("Set aside") for note in dataset.notes)


def test_a_total_is_found_in_a_long_table_with_decimal_commas(tmp_path):
    table = with_total(pd.concat([SHOPS] * 50)).round(2).to_csv(index=False, sep=";", decimal=",")
    assert load_table(tmp_path, table).task.rows == 3000


@pytest.mark.slow
def test_real_rows_are_not_taken_for_totals(tmp_path):
    from openmle_gym.tables.io import from_columns
    from openmle_gym.tables.totals import total_rows

    random = np.random.default_rng(0)
    draws = [
        lambda shape: random.integers(0, 3, shape),
        lambda shape: random.integers(-2, 3, shape),
        lambda shape: random.integers(1, 6, shape) * 1000,
        lambda shape: (random.random(shape) < 0.1) * 1,
        lambda shape: random.pareto(0.8, shape).round(),
    ]
    for draw in draws:
        for shape in [(rows, width) for rows in (3, 4, 6, 30) for width in (1, 2, 5)] * 2:
            assert not total_rows(from_columns(dict(zip("abcde", draw(shape).T, strict=False))), ".")
    assert load_table(tmp_path, with_total(SHOPS, area=40, share=0.5, y=120)).task.rows == 61


def test_a_test_tables_total_gets_a_row_only_if_the_sample_has_one(tmp_path):
    test = with_total(SHOPS[:20].assign(id=[f"k{n}" for n in range(20)]), id="Total")
    train = SHOPS.assign(id=[f"t{n}" for n in range(60)])
    given = {"test": test.drop(columns="y"), "answers": test[["id", "y"]]}
    dataset = load_table(tmp_path, train, **given)
    assert dataset.task.test_rows == 20 and dataset.grade(SHOPS.y[:20].to_numpy()).score == 0
    asked = load_table(tmp_path, train, sample=test[["id", "y"]], **given)
    assert text_frame(asked.submission(np.zeros(21))).id.tolist() == test.id.tolist()


@pytest.mark.parametrize("count", [3, 20])
def test_a_new_tables_total_keeps_its_row_and_gets_no_prediction(tmp_path, count):
    from openmle_gym.inference.output import save as write

    rows = new_rows(tmp_path, SHOPS, with_total(SHOPS[:count]).drop(columns="y"))
    assert len(rows.table) == count and f"row {count + 1} ('Total')" in rows.notes[0]
    write([rows.answer(np.ones(count))], tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").y.isna().tolist() == [False] * count + [True]


def test_a_column_that_is_empty_in_all_new_rows_is_pointed_out(tmp_path):
    assert "'area' is empty in every row" in new_rows(tmp_path, SHOPS, SHOPS.assign(area=None)).notes[0]


def test_a_written_task_has_the_same_columns_and_reads_the_same_new_rows(tmp_path):
    train = zoned()[0].assign(v=LISTS.v, some=[[n / 2] * (n % 3) for n in range(120)])
    source = Source(task=str(save(tmp_path / "train.csv", train)), target="y")
    scaffold(source, tmp_path / "task")
    dataset, schema = learnt(tmp_path / "task")
    assert "v_0" in dataset.features and staged(dataset) == staged(load(source))
    assert read_rows(schema, tmp_path / "train.csv").table["v_2"].to_pylist() == VECTORS[:, 2].tolist()


def test_a_stored_source_is_read_by_the_rules_that_it_began_with(tmp_path):
    train = with_total(SHOPS).assign(v="[1, 2]", seen=zoned(61)[0].seen.tolist(), a=["1" * 25, *range(60)])
    dataset = load_table(tmp_path, train, reading_version=1)
    assert dataset.task.rows == 61 and list(dataset.features) == ["shop", "area", "share", "v", "seen", "a"]
    assert types(dataset)["a"] == "category"


def test_categories_that_a_spreadsheet_has_respelled_are_restored(tmp_path):
    train = frame(member=["true", "false"] * 60, zip=["00501", "98765"] * 60, grade=["ab", "Ab", "cd"] * 40)
    new = frame(2, member=["TRUE", "FALSE"], zip=["501", "98765.0"], grade=["CD", "ab"]).drop(columns="y")
    right = {"member": ["true", "false"], "zip": ["00501", "98765"], "grade": ["CD", "ab"]}
    assert new_rows(tmp_path, train, new).table.select(list(right)).to_pydict() == right
    dataset = load_table(tmp_path, train, test=new)
    assert {name: values(dataset, name)[120:] for name in right} == right


def test_a_column_with_no_known_category_is_pointed_out(tmp_path):
    (note,) = new_rows(tmp_path, frame(), frame(3, colour="rouge")).notes
    assert "'colour' holds only values that training lacked: 'rouge'" in note


def test_a_broken_json_line_is_named(tmp_path):
    with pytest.raises(InputError, match="line 4"):
        load(Source(task=str(save(tmp_path / "t.jsonl", '{"y": 1}\r{"y": 2}\n\n{"y": 3,}\n')), target="y"))
