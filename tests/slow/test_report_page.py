"""The report, with long names and many classes, on a desktop, on a phone and on paper."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.samples import model_for
from tests.slow.browsing import accessibility_faults, keep_picture, width_of

# A4 less its margins, in CSS pixels.
PAPER = 718
LONG = "measurement_of_the_specimen_taken_in_the_field_by_hand_number"
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("main *")]
    .map((each) => parseFloat(getComputedStyle(each).fontSize)))"""
OVERFLOWING = """(all) => all.filter((each) => each.scrollWidth > each.clientWidth)
    .map((each) => each.ariaLabel)"""


def specimens(classes):
    rng = np.random.default_rng(0)
    kinds = np.arange(40 * classes) % classes
    numbers = {
        f"{LONG}_{at}": (kinds * (at + 1)) % 7 + rng.normal(size=len(kinds)) for at in range(3)
    }
    island = [f"{LONG}{at}" for at in rng.integers(0, 3, len(kinds))]
    names = [f"Chinstrap penguin (Pygoscelis antarcticus), colony {kind}" for kind in kinds]
    return pd.DataFrame({**numbers, "island": island, "species": names}).round(2)


@pytest.fixture(scope="module", params=[3, 20, 40])
def report(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    model = model_for(specimens(request.param), folder, "penguins_" * 6, estimator="lda")
    return request.param, (model.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("media", "scheme", "width"),
    [("screen", "dark", 1180), ("screen", "light", 360), ("print", "dark", PAPER)],
)
def test_nothing_is_cut_off_or_too_small(page, report, media, scheme, width):
    classes, html = report
    page.emulate_media(media=media, color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(html)
    keep_picture(page, f"report-{classes}-classes-{width}")
    assert width_of(page) <= width
    assert page.evaluate(SMALLEST_TEXT) >= 12
    scrolled = page.locator(".scroll").evaluate_all(OVERFLOWING)
    # Only a phone may scroll, and then only a table with many columns.
    wide = {"Measures by class", "Cut-offs", "Leaderboard"}
    if classes > 4:
        wide.add("Confusion matrix")
    assert set(scrolled) <= (wide if width == 360 else set())
    assert accessibility_faults(page) == []


def test_it_opens_with_the_version_the_target_and_a_verdict(page, report):
    classes, html = report
    page.set_viewport_size({"width": 360, "height": 800})
    page.set_content(html)
    for words in "version 1", "It predicts species", "clearly better than always giving":
        expect(page.get_by_text(words)).to_be_in_viewport()
    for at in range(3):
        expect(page.locator("table.bars").first).to_contain_text(f"{LONG}_{at}")
    expect(page.get_by_text(f"the 8 largest of {classes} classes")).to_have_count(int(classes > 8))
