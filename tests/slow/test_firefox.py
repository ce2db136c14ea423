"""The main flow in a stock Firefox, which Playwright cannot drive."""

import os
import shutil
import warnings
from pathlib import Path

import pandas as pd
import pytest

from tests.live import free_port
from tests.samples import DATA

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from marionette_driver import By, Wait, errors
    from marionette_driver.marionette import Marionette

# The driver leaves sockets open while it waits for Firefox to start.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture
def firefox(tmp_path):
    program = os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "Put firefox-esr on PATH, or set FIREFOX."
    downloads = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    driver = Marionette(
        "127.0.0.1",
        free_port(),
        bin=os.path.realpath(program),
        headless=True,
        prefs=downloads,
        gecko_log=str(tmp_path / "firefox.log"),
    )
    try:
        driver.start_session()
        driver.timeout.implicit = 20
        yield driver
    finally:
        driver.cleanup()


def test_a_record_a_table_the_report_and_the_docs(firefox, server, tmp_path):
    def find(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    def until(condition):
        wait = Wait(firefox, timeout=20, ignored_exceptions=errors.StaleElementException)
        wait.until(lambda _: condition())

    firefox.navigate(server.url)
    find('#model option[value="iris"]').click()
    until(lambda: find("#label").text == "versicolor")
    for field, value in ("#field-2", "1.4"), ("#field-3", "0.2"):
        find(field).clear()
        find(field).send_keys(value)
    until(lambda: find("#label").text == "setosa" and "setosa gets" in find("#base").text)
    assert "petal_width" in find("#contributions").text
    find("#file").send_keys(str(DATA / "iris.csv"))
    saved = tmp_path / "iris-scored.csv"
    until(lambda: saved.exists() and saved.stat().st_size)
    assert len(pd.read_csv(saved).reason_1) == 150
    if folder := os.environ.get("SCREENSHOTS"):
        Path(folder, "home-firefox.png").write_bytes(firefox.screenshot(format="binary"))
    find("#report").click()
    until(lambda: "Confusion matrix" in find("body").text)
    firefox.navigate(f"{server.url}/docs")
    for control in '[data-path="/models/iris/predict"]', ".try-out__btn", ".execute":
        find(control).click()
    assert "versicolor" in find(".live-responses-table .highlight-code").text
