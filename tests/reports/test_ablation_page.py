"""A real ablation with a decisive verdict: its cost beforehand, its page on a phone, and its CSV."""

import json

import pandas as pd
import pytest

from tests.command import model, openmle, predicting, table
from tests.scripted import Scripted, program

pytestmark = pytest.mark.slow


def test_the_cost_is_told_first_and_the_page_opens_with_the_verdict(tmp_path, browser):
    def script(request):
        return program(predicting("0 * test.a" if request.body.get("temperature") else "2 * test.a"))

    out, arms = tmp_path / "out", ["--arm", "hot: temperature=1", "--arm", "cold: temperature=0"]
    with Scripted(script) as server:
        flags = [*model(server), "--input-price", 1, "--output-price", 10, "--evals", 1, "--folds", 1]
        command = ["ablate", "custom", *table(tmp_path, rows=2000), *arms, *flags, "--seeds", 3, "--out", out]
        planned = json.loads(openmle(*command, "--dry-run", "--json").out)["arms"]
        assert not server.requests and not out.exists()
        assert [arm["runs"] for arm in planned] == [3, 3]
        assert all(0 < arm["dollars"][0] < 1 and 0 < arm["hours"][0] < 1 for arm in planned)
        assert openmle(*command).out.startswith("cold vs hot: the ensemble is better (+0.")

    results = pd.read_csv(out / "results.csv").groupby("arm")[["score", "dollars"]].mean()
    assert results.score["cold"] < results.score["hot"] and (results.dollars > 0).all()
    phone = browser.new_page(viewport={"width": 390, "height": 700})
    phone.goto((out / "report.html").as_uri())
    verdict = phone.locator(".verdict").bounding_box()
    assert verdict["x"] + verdict["width"] <= 390 and verdict["y"] + verdict["height"] < 700
    assert phone.locator("#forest .nsewdrag").bounding_box()["width"] > 300
    phone.get_by_role("link", name="cold/train.seed1").click()
    phone.wait_for_selector("body[data-ready]")
    assert phone.locator("#lineage .point").count() and phone.title() == "train"
    phone.close()
