"""Scoring a table on the home page."""

import gzip
import io
import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.live import serve
from tests.samples import DATA, FLOWER
from tests.slow.browsing import keep_picture

IRIS = pd.read_csv(DATA / "iris.csv")
HEADER = ",".join(FLOWER)
COMMAND_LINE = re.compile(r"--\w|\?\w+=|TABSERVE_|`tabserve ")


def as_file(name, content):
    data = content.encode() if isinstance(content, str) else content
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


def workbook(**sheets):
    with pd.ExcelWriter(stream := io.BytesIO()) as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False)
    return stream.getvalue()


def open_iris(page, url):
    page.goto(f"{url}/#iris")
    expect(page.locator("#label")).not_to_be_empty()


def choose(page, *files):
    page.locator("#file").set_input_files(files)


def downloaded(page, act):
    with page.expect_download() as download:
        act()
    return download.value.suggested_filename, pd.read_csv(download.value.path())


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("iris.csv", lambda: IRIS.to_csv(index=False)),
        ("iris.xlsx", lambda: workbook(only=IRIS)),
        ("iris.parquet", IRIS.to_parquet),
        ("iris.csv.gz", lambda: gzip.compress(IRIS.to_csv(index=False).encode())),
        ("iris.json", lambda: IRIS.to_json(orient="records")),
    ],
)
def test_a_table_comes_back_scored_with_its_reasons(page, server, name, write):
    open_iris(page, server.url)
    saved, scored = downloaded(page, lambda: choose(page, as_file(name, write())))
    assert saved == "iris-scored.csv"
    assert (scored.label == scored.species).mean() == 0.98
    assert set(scored.reason_3) <= set(FLOWER)
    assert (scored.contribution_1 >= scored.contribution_2).all()
    expect(page.locator("#scored")).to_contain_text("version 1 of iris")


def test_a_table_too_long_for_reasons_is_still_scored(page, server):
    open_iris(page, server.url)
    long = as_file("long.csv", pd.concat([IRIS] * 70).to_csv(index=False))
    _, scored = downloaded(page, lambda: choose(page, long))
    assert (len(scored), "reason_1" in scored) == (10_500, False)
    expect(page.locator("#scored")).to_contain_text("too long to have reasons")


def test_messages_offer_what_the_page_can_do(page, iris_folder):
    accents = f"{HEADER},species\n" + "5.1,3.5,1.4,0.2,très jolie fleur d'été à Orléans\n" * 9
    tables = [
        ("Name the sheet below", workbook(May=IRIS[:5], June=IRIS[5:9])),
        ("set the delimiter below", f"{HEADER}\n5,3,1,1\n5,3,1,1\n5,3,1\n"),
        ("set the decimal mark below", f'{HEADER}\n5.1,3,1,1\n5.2,3,1,1\n"5,3",3,1,1\n'),
        ("set the encoding below", accents.encode("cp1252")),
        ("say so below", "5.1,3.5,1.4,0.2\n5.2,3.5,1.4,0.2\n"),
        ("Rename one.", f"{HEADER},petal_width\n5,3,1,1,1\n"),
        ("limit of 100 rows. Split it.", IRIS.to_csv(index=False)),
        ("limit of 50,000 bytes. Split it.", HEADER + "\n5,3,1,1" * 1_000_000),
        ("12 faults", HEADER + "\n5,3,1,wide" * 12),
        ("4 faults", (DATA / "tumor.csv").read_text()[:600].rpartition("\n")[0]),
        ("This is a PDF document", "%PDF-1.7"),
    ]
    with serve(iris_folder, max_rows=100, max_body_bytes=50_000) as live:
        open_iris(page, live.url)
        for advice, content in tables:
            choose(page, as_file("table", content))
            expect(page.locator("#scored")).to_contain_text(advice)
            expect(page.locator("#scored")).not_to_contain_text(COMMAND_LINE)
        for typed, advice in ("", "A value is required"), ("1,234", "Write it plainly."):
            page.get_by_label("petal_width").fill(typed)
            expect(page.locator("#problem")).to_contain_text(advice)
            expect(page.locator("main")).not_to_contain_text(COMMAND_LINE)


def test_a_setting_that_is_asked_for_scores_the_file_again(page, server):
    open_iris(page, server.url)
    choose(page, as_file("months.xlsx", workbook(May=IRIS[:5], June=IRIS[5:9])))
    page.get_by_label("Sheet", exact=True).fill("June")
    keep_picture(page, "home-sheet")
    _, scored = downloaded(page, lambda: page.keyboard.press("Enter"))
    assert len(scored) == 4


def test_a_slow_a_failed_and_a_double_upload_each_say_so(page, server):
    open_iris(page, server.url)
    table, outcome, held = as_file("iris.csv", IRIS.to_csv()), page.locator("#scored"), []
    page.route("**/*reasons=*", lambda route: held.append(route))
    with page.expect_request("**/*reasons=*"):
        choose(page, table)
    expect(outcome).to_have_text("Scoring iris.csv…")
    held[0].abort()
    expect(outcome).to_contain_text("could not be sent")
    page.route("**/*reasons=*", lambda route: route.fulfill(status=502, body="Bad gateway"))
    choose(page, table)
    expect(outcome).to_contain_text("error 502")
    files = page.evaluate_handle("""() => {
        const dragged = new DataTransfer();
        for (const name of ["a.csv", "b.csv"]) dragged.items.add(new File(["1"], name));
        return dragged;
    }""")
    page.dispatch_event("h1", "drop", {"dataTransfer": files})
    expect(outcome).to_have_text("Choose one file at a time.")
