"""The home page, in Chromium."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tabserve.bundles import store
from tests.live import running, serve
from tests.samples import DATA, customers, draft_for, model_for, published, records
from tests.slow.browsing import (
    accessibility_faults,
    give_key,
    keep_picture,
    try_it_out,
    width_of,
)


def test_the_form_predicts_explains_and_marks_faults_as_you_type(page, server):
    before = server.traffic("iris")["requests"]
    page.goto(f"{server.url}/#iris")
    length, width = page.get_by_label("petal_length"), page.get_by_label("petal_width")
    length.fill("1.4")
    page.keyboard.press("Tab")
    page.keyboard.type("0.05")
    expect(page.locator("#label")).to_have_text("setosa")
    expect(page.locator("#base")).to_contain_text("setosa")
    expect(page.locator("#contributions .track")).to_have_count(4)
    expect(width).to_have_accessible_description(re.compile("Outside the training range"))
    width.fill("wide")
    expect(width).to_have_attribute("aria-invalid", "true")
    expect(page.locator(".field .error").last).to_contain_text("Expected a finite number")
    assert server.traffic("iris")["requests"] == before


def test_users_text_stays_text_in_the_page_and_the_copied_commands(page, server):
    page.goto(f"{server.url}/#awkward")
    expect(page.locator("#probabilities")).to_contain_text("<i>yes</i>")
    expect(page.locator("#record")).to_contain_text("<img src=x onerror=alert(1)>")
    assert page.locator("main img, main i, main b").count() == 0
    page.get_by_label("city").fill("'; echo $(id) \"\\ `x`")
    expect(page.locator("#snippet")).to_contain_text("echo")
    # With these flags, Python finds no installed package.
    for language, runner in ("curl", ["sh", "-c"]), ("Python", [sys.executable, "-I", "-S", "-c"]):
        page.get_by_label("Language").select_option(language)
        printed = subprocess.run(
            [*runner, page.locator("#snippet").text_content()],
            capture_output=True,
            text=True,
            check=True,
        ).stdout
        assert "unknown_category" in printed
        assert "uid=" not in printed
    page.goto(f"{server.url}/models/awkward/report")
    expect(page.locator("body")).to_contain_text("<img src=x onerror=alert(1)>")
    assert page.locator("img").count() == 0
    assert page.locator("svg").count() >= 4
    keep_picture(page, "report-awkward")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1180), ("dark", 1180), ("light", 360)])
def test_pages_fit_a_phone_follow_the_colour_scheme_and_are_accessible(page, server, scheme, width):
    cars = json.loads(pd.read_csv(DATA / "auto.csv").query("year > 72").to_json(orient="records"))
    server.client.post("/models/auto-origin/predict", json=cars)
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    for name, path, loaded in (
        ("home", "/", "#contributions .track"),
        ("report", "/models/auto-origin/report", "svg"),
    ):
        page.goto(server.url + path)
        expect(page.locator(loaded).first).to_be_visible()
        assert width_of(page) <= width
        red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
        assert (red < 50) == (scheme == "dark")
        keep_picture(page, f"{name}-{scheme}-{width}")
        if name == "home":
            assert accessibility_faults(page) == []


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_pages_ask_for_the_key_and_work_behind_a_prefix(page, iris_folder, path):
    with serve(iris_folder, api_key="s3cret") as live:

        def strip_prefix(route):
            url = route.request.url
            route.fulfill(
                response=route.fetch(url=url.replace("/ml/", "/", 1))
            ) if "/ml/" in url else route.abort()

        page.route(re.compile("^http"), strip_prefix)
        page.goto(f"{live.url}/ml{path}")
        for key in "wrong", "s3cret":
            expect(page.locator("#key-dialog")).to_contain_text(
                "needs" if key == "wrong" else "refused"
            )
            give_key(page, key)
        if path == "/docs":
            try_it_out(page, "/models/iris/predict")
        else:
            expect(page.locator("#contributions .track")).to_have_count(4)
            assert "s3cret" not in page.locator("#snippet").text_content()
            page.get_by_role("link", name="Report", exact=True).click()
            expect(page.frame_locator("iframe").locator("h1")).to_have_text("iris")
        page.unroute_all(behavior="ignoreErrors")


def test_an_answer_is_never_shown_as_current_when_it_is_not(page, iris_folder):
    result, length = page.locator("#result"), page.get_by_label("petal_length")
    with serve(iris_folder) as live:
        page.goto(live.url)
        length.fill("1.4")
        page.get_by_label("petal_width").fill("0.2")
        expect(page.locator("#label")).to_have_text("setosa")
        held = []
        page.route("**/predict_proba*", lambda route: held.append(route))
        length.fill("1.5")
        expect(page.locator("#answer")).to_have_attribute("aria-busy", "true")
        expect(result).to_have_class("stale")
        page.unroute("**/predict_proba*")
        page.route("**/explain*", lambda route: route.fulfill(status=500))
        length.fill("1.6")
        expect(page.locator("#base")).to_contain_text("could not")
        expect(page.locator("#contributions .track")).to_have_count(0)
        page.unroute("**/explain*")
    length.fill("9")
    expect(page.locator("#status")).to_contain_text("not answering")
    expect(result).to_have_class("stale")
    with running(live.process.args, live.port):
        expect(page.locator("#label")).not_to_have_text("setosa")
        expect(result).not_to_have_class("stale")


def test_the_page_follows_the_models_and_keeps_what_was_typed(page, iris_folder):
    with serve(iris_folder) as live:
        page.goto(f"{live.url}/#iris")
        page.get_by_label("petal_length").fill("2.5")
        published(draft_for("iris", estimator="logistic"), iris_folder, "iris")
        store.set_current(iris_folder / "iris", "2")
        expect(page.locator("#facts")).to_contain_text("Version 2")
        page.reload()
        expect(page.get_by_label("petal_length")).to_have_value("2.5")
        shutil.move(iris_folder / "iris", iris_folder / ("flowers_" * 6))
        expect(page.locator("#model option")).to_have_text(["flowers_" * 6])
        expect(page.locator("#label")).not_to_be_empty()
        page.set_viewport_size({"width": 360, "height": 800})
        assert width_of(page) <= 360


def test_with_a_key_a_report_opens_in_a_new_tab(page, iris_folder):
    with serve(iris_folder, api_key="s3cret") as live:
        assert page.goto(f"{live.url}/models/iris/report?version=1").status == 401
        expect(page.locator("#key-dialog")).to_be_visible()
        assert accessibility_faults(page) == []
        give_key(page, "s3cret")
        report = page.frame_locator("iframe")
        expect(report.locator("body")).to_contain_text("version 1")
        page.mouse.wheel(0, 100_000)
        expect(report.get_by_text("SHA-256")).to_be_in_viewport()
        assert "detail" in live.client.get("/models/iris/report").json()


def test_a_model_that_is_deleted_or_replaced_stops_answering(page, iris_folder):
    model_for(customers(), iris_folder, "churn", estimator="lda")
    with serve(iris_folder) as live:
        page.goto(f"{live.url}/#churn")
        expect(page.locator("#answer-title")).to_have_text("Predicted outcome")
        expect(page.locator("#facts")).to_contain_text("Version 1")
    shutil.rmtree(iris_folder / "churn")
    shutil.copytree(iris_folder / "iris", iris_folder / "churn")
    with running(live.process.args, live.port):
        expect(page.locator("#answer-title")).to_have_text("Predicted species")
        shutil.rmtree(iris_folder / "churn")
        expect(page.locator("#status")).to_contain_text("no model called churn")
        expect(page.locator("#model")).to_have_value("iris")
        expect(page.locator("#label")).to_have_text("versicolor")


def test_a_failed_prediction_is_shown_and_tried_again(page, server):
    page.goto(f"{server.url}/#iris")
    expect(page.locator("#label")).to_have_text("versicolor")
    page.route("**/predict_proba*", lambda route: route.fulfill(status=500, body="Oops"))
    page.get_by_label("petal_length").fill("4.5")
    expect(page.locator("#problem")).to_contain_text("error 500")
    expect(page.locator("#result")).to_be_hidden()
    page.unroute("**/predict_proba*")
    expect(page.locator("#result")).to_be_visible()
    expect(page.locator("#problem")).to_be_empty()


def test_a_long_form_has_fitting_controls_names_its_fault_and_outlasts_going_back(page, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((300, 40)).round(3)).add_prefix("share_")
    frame.loc[:1, "share_0"] = 0, 1
    frame["smoker"] = rng.integers(0, 2, 300)
    frame["joined"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 700, 300), "D")
    frame["ill"] = np.where(frame.share_1 + frame.smoker + rng.normal(0, 0.5, 300) > 1, "Yes", "No")
    model_for(frame, tmp_path, "wide", estimator="logistic")
    with serve(tmp_path) as live:
        live.client.post("/models/wide/predict", content=frame.to_parquet())
        page.set_viewport_size({"width": 360, "height": 800})
        page.goto(live.url)
        expect(page.get_by_label("smoker").locator("option")).to_have_count(2)
        expect(page.get_by_label("joined")).to_have_attribute("type", "date")
        expect(page.locator("#drift")).to_contain_text("share_39")
        assert page.locator("#drift .track").count() > 40
        page.get_by_label("share_0").fill("0.5")
        expect(page.locator("#brief")).to_contain_text("%")
        expect(page.locator("#brief")).to_be_in_viewport()
        expect(page.locator("#contributions")).to_contain_text("32 more")
        expect(page.locator("#contributions")).not_to_contain_text(re.compile("−0.0"))
        page.get_by_label("share_39").fill("most")
        expect(page.locator("#problem")).to_contain_text("share_39: Expected a finite number")
        expect(page.locator("#brief")).to_have_text("Check share_39.")
        assert accessibility_faults(page) == []
        page.get_by_role("link", name="Report", exact=True).click()
        page.go_back()
        expect(page.get_by_label("share_39")).to_have_value("most")


def test_versions_show_their_shares_and_their_live_accuracy(page, tmp_path):
    folder, new = tmp_path / "models", customers(600, seed=1)
    for estimator in "logistic", "lda":
        published(draft_for(customers(), tmp_path, estimator=estimator), folder, "churn")
    store.set_current(folder / "churn", "1")
    store.set_trial(folder / "churn", store.Trial("2", 0.2))
    with serve(folder, "--journal", tmp_path / "journal.db") as live:
        for row in records(new):
            body = {"model": "churn", "id": row["id"], "features": row}
            assert live.client.post("/predict", json=body).is_success
        outcomes = records(new[["id", "outcome"]].rename(columns={"outcome": "label"}))
        assert live.client.post("/models/churn/outcomes", json=outcomes).json()["added"] == 600
        page.goto(live.url)
        expect(page.locator("#versions tr")).to_have_text(
            [
                re.compile(rf"Version {version}{share}\d+\.\d% of \d+\.\d%")
                for version, share in [(2, "20.0%"), (1, "80.0%")]
            ]
        )
        expect(page.locator("#live")).to_contain_text("Promised")
        expect(page.locator("#live .mark")).to_have_count(2)
        keep_picture(page, "home-loop")
        assert accessibility_faults(page) == []
