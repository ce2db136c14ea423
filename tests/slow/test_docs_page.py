"""`/docs`, in a browser."""

from playwright.sync_api import expect

from tabserve.bundles import store
from tests.live import serve
from tests.samples import customers, model_for
from tests.slow.browsing import execute, give_key, keep_picture, open_operation, try_it_out


def test_try_it_out_works_unedited_for_each_model(page, server):
    page.goto(f"{server.url}/docs")
    for model in "auto-origin", "iris", "tumor", "customers":
        try_it_out(page, f"/models/{model}/predict_proba")
    for path in "/predict", "/models/{name}", "/invocations":
        try_it_out(page, path)


def test_changing_the_model_of_invocations_changes_its_example(page, server):
    page.goto(f"{server.url}/docs")
    operation = try_it_out(page, "/invocations")
    for model, field, label in (
        ("iris", "petal_width", "versicolor"),
        ("tumor", "mitoses", "benign"),
    ):
        operation.locator('tr[data-param-name="model"] select').select_option(model)
        expect(operation.locator("textarea")).to_contain_text(field)
        expect(execute(operation)).to_contain_text(label)


def test_it_names_the_version_and_leads_to_the_others_the_report_and_home(page, iris_folder):
    model_for(customers(), iris_folder, "iris", estimator="lda")
    store.set_current(iris_folder / "iris", "1")

    def follow(name):
        link = page.get_by_role("link", name=name, exact=True)
        page.goto(link.evaluate("link => link.href"))

    with serve(iris_folder) as live:
        page.goto(f"{live.url}/docs")
        expect(page.locator("main")).to_contain_text("Version 1, the current one, predicts species")
        shown = open_operation(page, "/models/iris/predict").locator(".responses-table")
        expect(shown).to_contain_text('"label": "versicolor"')
        keep_picture(page, "docs")
        follow("2")
        expect(execute(try_it_out(page, "/models/iris/predict"))).to_contain_text('"version": "2"')
        follow("report")
        expect(page.locator("body")).to_contain_text("version 2")
        page.goto(f"{live.url}/docs")
        follow("home page")
        expect(page.locator("#label")).to_have_text("versicolor")


def test_a_wrong_key_is_called_wrong_and_logging_out_lasts(page, iris_folder):
    def log_out():
        page.locator(".auth-wrapper").get_by_role("button", name="Authorize").click()
        page.get_by_role("button", name="Remove authorization").click()

    with serve(iris_folder, api_key="s3cret") as live:
        page.goto(f"{live.url}/docs")
        give_key(page, "s3cret")
        operation = try_it_out(page, "/models/iris/predict")
        log_out()
        page.locator(".auth-container input").fill("wrong")
        page.get_by_role("button", name="Apply credentials").click()
        page.locator(".auth-container").get_by_role("button", name="Close").click()
        expect(execute(operation, "401")).to_contain_text("That key is wrong")
        log_out()
        page.reload()
        expect(page.locator("#key-dialog")).to_contain_text("needs its API key")
