import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.slow.browsing import watched_page

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "Put chromium on PATH, or set CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page
