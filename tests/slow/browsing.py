"""What the tests of the pages share. SCREENSHOTS=<folder> keeps a picture of each page."""

import os
from contextlib import contextmanager
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect


@contextmanager
def watched_page(browser):
    """Fails the test if a page throws, opens an alert, or asks another host for anything."""
    context = browser.new_context(viewport={"width": 1180, "height": 900})
    page, trouble = context.new_page(), []
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: trouble.append(dialog.message) or dialog.dismiss())
    local = ("http://127.0.0.1:", "data:", "blob:")
    page.on("request", lambda request: request.url.startswith(local) or trouble.append(request.url))
    yield page
    context.close()
    assert trouble == []


def keep_picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def width_of(page):
    return page.evaluate("document.documentElement.scrollWidth")


def accessibility_faults(page):
    """What axe-core finds, by WCAG 2 A and AA and its own best practices."""
    violations = Axe().run(page).response["violations"]
    return [(each["id"], node["target"]) for each in violations for node in each["nodes"]]


def give_key(page, key):
    page.get_by_role("textbox", name="API key").fill(key)
    page.keyboard.press("Enter")


def open_operation(page, path):
    operation = page.locator(f'.opblock:has([data-path="{path}"])')
    operation.locator(".opblock-summary-control").click()
    return operation


def execute(operation, status="200"):
    """Gives the body of the reply."""
    operation.get_by_role("button", name="Execute").click()
    reply = operation.locator(".live-responses-table .response")
    expect(reply.locator(".response-col_status")).to_have_text(status)
    return reply.locator(".highlight-code")


def try_it_out(page, path):
    operation = open_operation(page, path)
    operation.get_by_role("button", name="Try it out").click()
    execute(operation)
    return operation
