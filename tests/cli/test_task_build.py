"""`openmle task build`, with a scripted model, on layouts that no importer reads."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.command import openmle
from tests.scripted import Scripted, error, program, python

ORDERS = """
import json, pathlib
import pandas as pd

orders = [json.loads(path.read_text()) | {"id": path.stem} for path in sorted(pathlib.Path("input").glob("*/*.order"))]
returned = pathlib.Path("input/RETURNS").read_text().split()
rows = pd.json_normalize(orders)
rows["returned"] = rows["id"].isin(returned).astype(int)
pathlib.Path("task").mkdir()
rows.to_csv("task/train.csv", index=False)
pathlib.Path("task/task.toml").write_text('target = "returned"\\nid = "id"\\nmetric = "auc"\\n')
"""
SCANS = """
import os, pathlib
import xml.etree.ElementTree as xml
import pandas as pd

scans = pd.DataFrame(scan.attrib for scan in xml.parse("input/index.xml").getroot())
pathlib.Path("task").mkdir()
os.symlink(os.path.abspath("input/blobs"), "task/images")
scans.dropna().to_csv("task/train.csv", index=False)
scans[scans["grade"].isna()][["scan"]].to_csv("task/test.csv", index=False)
pathlib.Path("task/task.toml").write_text(
    'test = "test.csv"\\ntarget = "grade"\\nid = "scan"\\n[files.image]\\ntrain = "images/{scan}.png"\\n'
)
"""


@pytest.fixture
def orders(tmp_path):
    """A file of nested JSON for each order, and a list of those that were returned."""
    folder, rng = tmp_path / "download", np.random.default_rng(0)
    for number in range(80):
        (shop := folder / f"shop{number % 3}").mkdir(parents=True, exist_ok=True)
        (shop / f"o{number}.order").write_text(
            json.dumps({"item": {"price": rng.random(), "size": number % 5}})
        )
    (folder / "RETURNS").write_text(" ".join(f"o{number}" for number in rng.choice(80, 30, replace=False)))
    return folder


def build(folder, server, *flags, expect=0):
    model = ["--model", "scripted", "--base-url", server.url, "--sandbox", "local"]
    return openmle("task", "build", folder, *model, "--out", folder.parent / "task", *flags, expect=expect)


def test_files_of_json_become_a_task_once_a_leak_is_sent_back(tmp_path, orders):
    openmle("task", "check", orders, expect=2)
    (tmp_path / "private").write_text("mine")
    (orders / "link").symlink_to(tmp_path / "private")
    (orders / ".env").write_text("mine")
    before = (orders / "RETURNS").read_text()
    look = python("import os\nsorted(os.listdir('input'))", "open('input/RETURNS', 'w')")
    leaky = ORDERS.replace(
        'pathlib.Path("task").mkdir()', 'pathlib.Path("task").mkdir()\nrows["refund"] = 9 * rows["returned"]'
    )
    replies = look, program(leaky), program(ORDERS)
    with Scripted(lambda request: replies[request.number]) as server:
        build(orders, server, "--goal", "Predict returns.")
    first, second, third = server.requests
    assert "Predict returns." in first.prompt and "'shop1', 27 file(s)" in first.prompt
    listed, written = second.results
    assert listed == "['.stage', 'RETURNS', 'shop0', 'shop1', 'shop2']"
    assert "Read-only" in written and (orders / "RETURNS").read_text() == before
    assert "'refund' does" in third.body["messages"][-1]["content"]
    assert "80 labelled rows" in openmle("task", "check", tmp_path / "task").out
    assert (tmp_path / "task/build.py").read_text().strip() == ORDERS.strip()


def test_pictures_that_xml_labels_become_a_task_without_links(tmp_path):
    folder, rng = tmp_path / "download", np.random.default_rng(0)
    (folder / "blobs").mkdir(parents=True)
    for number in range(50):
        Image.fromarray(rng.integers(255, size=(8, 8), dtype=np.uint8)).save(folder / f"blobs/s{number}.png")
    grades = [f'grade="{rng.choice(["low", "high"])}"' * (number < 40) for number in range(50)]
    scans = "".join(f'<s scan="s{number}" {grade}/>' for number, grade in enumerate(grades))
    (folder / "index.xml").write_text(f"<scans>{scans}</scans>")
    openmle("task", "check", folder, expect=2)
    with Scripted(lambda request: program(SCANS)) as server:
        build(folder, server)
    assert not any(path.is_symlink() for path in (tmp_path / "task").rglob("*"))
    said = openmle("task", "check", tmp_path / "task").out
    assert "40 labelled rows and 10 test rows" in said and "1 image" in said


def test_four_failures_write_nothing(tmp_path, orders):
    (tmp_path / "private").write_text("mine")
    endings = [
        "1 / 0",
        f"import os\nos.symlink({str(tmp_path / 'private')!r}, 'task/notes.txt')",
        "import os, zipfile\nwith zipfile.ZipFile('output', 'w') as z: z.writestr('../private', '')\nos._exit(0)",
        "open('task/metric.py', 'w')",
    ]
    with Scripted(lambda request: program(ORDERS + endings[request.number])) as server:
        said = build(orders, server, expect=1).err
    assert all(fault in said for fault in ("ZeroDivisionError", "broken link", "leads out", "is code"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["download", "private"]
    assert (tmp_path / "private").read_text() == "mine"


def test_a_cap_a_refusal_and_a_folder_in_use_each_end_it_with_a_message(tmp_path, orders):
    with Scripted(lambda request: python("print('x' * 5000)")) as server:
        assert "the cap leaves no room" in build(orders, server, "--max-tokens", 15_000, expect=1).err
        assert 0 < server.tokens <= 15_000
        server.script = lambda request: error(400, "This model does not support tools")
        assert "needs tool calls" in build(orders, server, expect=2).err
        (tmp_path / "task").mkdir()
        (tmp_path / "task/mine").touch()
        assert "already holds something" in build(orders, server, expect=2).err
