"""A node's turns in the report."""

import pytest

from tests.command import model, openmle, predicting, table
from tests.reports.hostile import HOSTILE
from tests.scripted import Scripted, program, python


@pytest.mark.slow
def test_the_reply_tab_shows_each_call_with_its_output_and_picture(tmp_path, browser):
    code = f"from PIL import Image\nImage.new('RGB', (9, 5)).save('a.png')\nprint({HOSTILE!r})"
    answer, run = program(predicting("test.a")), tmp_path / "run"
    with Scripted(lambda request: answer if request.results else python(code)) as server:
        openmle(
            "search",
            *table(tmp_path),
            *model(server),
            "--evals",
            1,
            "--folds",
            1,
            "--workers",
            1,
            "--out",
            run,
        )
    openmle("report", run)
    page = browser.new_page()
    page.goto((run / "report.html").as_uri())
    page.wait_for_selector("body[data-ready]", timeout=120_000)

    def pane(tab):
        page.click(f"[data-tab={tab}]")
        page.wait_for_selector(f'#pane[data-showing="1 {tab}"]')
        return page.locator("#pane pre").all_text_contents()

    assert pane("prompt") == [message["content"] for message in server.requests[0].body["messages"]]
    assert pane("reply") == [code, f"{HOSTILE}\n", answer]
    page.wait_for_function("() => document.querySelector('#pane img').naturalWidth === 9")
    assert page.evaluate("typeof attacked") == "undefined"
