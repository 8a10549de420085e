import base64
import gzip
import json
import shutil
import sqlite3
from typing import get_args

import pytest

from openmle.reports.html import details
from openmle.reports.html.report import write
from openmle.reports.html.run import REASONS
from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.records.node import NodeStatus
from openmle_evo.storage.batch import Batch
from openmle_gym.errors import InputError
from tests.command import openmle
from tests.reports.hostile import HOSTILE

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def journal(searched):
    with Journal.read(searched.run) as journal:
        yield journal


@pytest.fixture(scope="module")
def page(searched, browser):
    """Whatever the tests do on it, the page must raise nothing, fetch nothing and run no hostile text."""
    path = searched.run / "report.html"
    assert openmle("report", searched.run).out == f"{path}\n"
    page, faults = browser.new_page(viewport={"width": 1400, "height": 1100}), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or faults.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-ready]")
    yield page
    assert not faults and page.evaluate("typeof attacked") == "undefined"


def pane(page, node, tab):
    page.evaluate(
        "([id, tab]) => { location.hash = `node-${id}`; document.querySelector(`[data-tab=${tab}]`).click() }",
        [node.id, tab],
    )
    page.wait_for_selector(f'#pane[data-showing="{node.id} {tab}"]')
    assert not page.locator("img, #inspector b, #inspector script").count()
    return page.locator("#pane pre").all_text_contents()


def unpacked(chunks):
    found = {}
    for chunk in (json.loads(gzip.decompress(base64.b64decode(text))) for text in chunks):
        found |= {int(id): node | {"systems": chunk["systems"]} for id, node in chunk["nodes"].items()}
    return found


def test_hostile_names_stay_text(page, searched, journal):
    assert page.locator("h1").text_content() == page.title() == journal.task.name
    assert f"y{HOSTILE}" in page.locator("p.note").first.text_content()
    assert HOSTILE in page.locator("#members").text_content()
    ticks = page.locator("#confusion .xtick").all_text_contents()
    assert [tick[:18] for tick in ticks] == ["a<b>x</b></script>", "b<b>x</b></script>"]
    assert not page.locator("img").count()


def test_a_node_shows_its_code_log_prompt_and_reply_as_text(page, searched, journal):
    failed = next(node for node in journal.nodes() if node.status == "error")
    assert pane(page, failed, "code") == [journal.code(failed.id)]
    assert pane(page, failed, "log") == [journal.log(failed.id)] and HOSTILE in journal.log(failed.id)
    assert pane(page, failed, "prompt") == [m["content"] for m in searched.sent[failed.plan].body["messages"]]
    reasoning, reply = pane(page, failed, "reply")
    assert reasoning == f"Thinking {HOSTILE}" and reply.startswith(failed.plan)


def test_the_page_has_each_folds_score_and_log_and_where_the_time_went(page, journal):
    node = next(node for node in journal.nodes() if node.status == "ok")
    assert (
        pane(page, node, "folds") == journal.fold_logs(node.id) and HOSTILE in journal.fold_logs(node.id)[1]
    )
    titles = [f"Fold {at}: auc {score:.5g}" for at, score in enumerate(node.fold_scores, 1)]
    assert page.locator("#pane h3").all_text_contents() == titles
    time = journal.time
    share = page.locator("#time tr", has_text="Fitting").locator("meter").get_attribute("value")
    assert float(share) == pytest.approx(time.fit / (sum(dict(time).values()) - time.model))


def test_clicking_a_crossover_shows_its_diff_from_each_parent(page, journal):
    child = next(node for node in journal.nodes() if node.operator == "crossover")
    pane(page, journal.node(1), "diff")
    point = page.locator("#lineage .trace:has(.point)").nth(-2).locator(".point").first
    point.click(force=True)
    page.wait_for_selector(f'#pane[data-showing="{child.id} diff"]')
    new = set(journal.code(child.id).splitlines())
    for at, parent in enumerate(child.parents):
        old, shown = set(journal.code(parent).splitlines()), page.locator("#pane pre").nth(at)
        assert set(shown.locator("del").all_text_contents()) == old - new != set()
        assert set(shown.locator("ins").all_text_contents()) == new - old


def test_the_lineage_has_every_node_and_an_edge_from_every_parent(page, journal):
    traces, nodes = page.evaluate("lineage.data"), list(journal.nodes())
    edges = {
        (t["legendgroup"], *t["x"][at : at + 2])
        for t in traces
        if t["mode"] == "lines"
        for at in range(0, len(t["x"]), 3)
    }
    assert edges == {(node.operator, parent, node.id) for node in nodes for parent in node.parents}
    points = {(t["name"], id) for t in traces if "name" in t for id in t["customdata"]}
    assert points == {(node.operator, node.id) for node in nodes}


def test_the_curves_yields_members_and_diagnostics_agree_with_the_run(page, searched, journal):
    nodes = list(journal.nodes())
    best = max(node.score or 0 for node in nodes)
    for axis, total in {"time": nodes[-1].finished, "nodes": 16, "tokens": sum(journal.spent()[:2])}.items():
        line = page.evaluate("id => document.getElementById(id).data[0]", f"by-{axis}")
        assert (line["x"][-1], line["y"][-1]) == (total, best) and line["y"] == sorted(line["y"])
    row = page.locator("#yields tr", has_text="scripted").locator("td").all_text_contents()
    assert row[1:4] == ["16", "94%", "6%"]
    assert page.locator("#yields tr", has_text="debug").locator("td").nth(4).text_content() == "-"
    assert {int(id) for id in page.locator("#members a").all_text_contents()} == set(journal.result.members)
    assert sum(map(int, page.locator("#confusion .heatmap-label").all_text_contents())) == 270
    assert page.locator("#calibration .point").count() == 10


def test_each_prompt_is_the_one_that_was_sent_though_it_was_shrunk_and_its_templates_are_gone(
    searched, journal
):
    nodes = list(journal.nodes())
    found, systems = unpacked(details.chunks(journal, nodes)), set()
    for node in nodes:
        call = found[node.id]["calls"][-1]
        system = found[node.id]["systems"][call["system"]]
        assert [system, call["user"]] == [m["content"] for m in searched.sent[node.plan].body["messages"]]
        systems.add(system.splitlines()[0])
    assert systems == {"Its own words, at detail 2.", "Its own words, at detail 1."}


def test_a_prompt_that_cannot_be_rendered_again_is_not_guessed(searched, tmp_path):
    run = shutil.copytree(searched.run, tmp_path / "run")
    with sqlite3.connect(run / output_folder.JOURNAL) as database:
        database.execute(
            "UPDATE facts SET value = replace(value, 'own words', 'new words') WHERE typeof(value) = 'text'"
        )
    with Journal.read(run) as journal:
        (call,) = unpacked(details.chunks(journal, [journal.node(1)]))[1]["calls"]
    assert call["reply"] and "user" not in call


def test_past_the_size_limit_nodes_keep_their_code_and_log(journal, monkeypatch):
    monkeypatch.setattr(details, "CHUNK", 4)
    found = unpacked(details.chunks(journal, list(journal.nodes()), most_bytes=1))
    assert [node["calls"] is not None for node in found.values()] == [True] * 4 + [False] * 12
    assert all(
        node["code"] == journal.code(id) and node["log"] == journal.log(id) for id, node in found.items()
    )


def test_a_run_that_has_just_begun_gets_a_page_that_says_so(journal, tmp_path):
    Journal.create(tmp_path, journal.source, journal.settings, journal.task, "")
    with Journal.drive(tmp_path):
        assert "A snapshot" in write(tmp_path).read_text()
    assert "Interrupted." in write(tmp_path).read_text()


def test_a_batch_gets_an_index_of_the_runs_that_have_begun(searched, journal, tmp_path):
    batch = Batch.of([journal.source], journal.settings.model_copy(update={"seeds": 2}))
    (tmp_path / output_folder.BATCH).write_text(batch.model_dump_json())
    begun, waiting = (order.folder for order in batch.orders)
    shutil.copytree(searched.run, tmp_path / begun, ignore=shutil.ignore_patterns("*.html"))
    index = write(tmp_path).read_text()
    assert f'href="./{begun}/report.html"' in index and (tmp_path / begun / "report.html").exists()
    assert waiting in index and f"{waiting}/report.html" not in index


def test_what_is_no_run_or_no_node_is_refused(searched, tmp_path):
    with pytest.raises(InputError, match="holds no run"):
        write(tmp_path)
    with pytest.raises(InputError, match="no node 99"):
        write(searched.run, [99])
    assert not list(tmp_path.iterdir())


def test_a_search_does_not_take_a_folder_with_someone_elses_report(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        output_folder.refuse_to_overwrite(tmp_path)


def test_a_node_with_no_score_says_why_and_a_missing_one_says_so(page, journal):
    failed = next(node for node in journal.nodes() if node.status == "error")
    pane(page, failed, "code")
    assert page.locator("#reason").text_content() == f"No score. It raised an error. {failed.signature}"
    page.evaluate("location.hash = 'node-4100'")
    page.wait_for_selector('#pane[data-showing="nothing"]')
    assert page.locator("#verdict").text_content() == "This page has no node 4100."
    assert not page.locator("#pane").text_content() and page.locator("#copy").is_hidden()


def test_every_status_without_a_score_has_a_reason():
    assert set(REASONS) == set(get_args(NodeStatus)) - {"ok", "unseen"}


def test_code_can_be_copied_and_downloaded(page, journal):
    node = next(node for node in journal.nodes() if node.status == "ok")
    pane(page, node, "log")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("#copy")
    page.wait_for_selector("#copy:text('Copied')")
    assert page.evaluate("navigator.clipboard.readText()") == journal.code(node.id)
    with page.expect_download() as download:
        page.click("#download")
    assert download.value.path().read_text() == journal.code(node.id)


def test_the_nodes_and_tokens_by_outcome_add_up(page, journal):
    nodes = list(journal.nodes())
    rows = [row.locator("td").all_text_contents() for row in page.locator("#outcomes tbody tr").all()]
    totals = [sum(int(row[at].replace(",", "")) for row in rows) for at in (1, 4)]
    assert totals == [len(nodes), sum(node.tokens for node in nodes)]
    remark = page.locator(".tiles div", has_text="Nodes").locator("span").last.text_content()
    assert sum(int(part.split()[0]) for part in remark.split(", ")) == len(nodes)


def test_on_a_dark_phone_a_link_scrolls_to_its_node_and_a_swipe_scrolls_the_page(page, browser):
    options = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
    phone = browser.new_page(**options, color_scheme="dark")
    phone.goto(page.url.partition("#")[0] + "#node-1")
    phone.wait_for_selector("body[data-ready]", timeout=120_000)
    assert phone.evaluate("inspector.getBoundingClientRect().top < innerHeight && scrollY > 0")
    assert phone.evaluate("document.documentElement.scrollWidth") <= 390
    assert phone.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 24, 39)"
    phone.wait_for_function(
        "() => [...document.querySelectorAll('.js-plotly-plot')].every(p => p.layout.dragmode === false)"
    )
    phone.close()
