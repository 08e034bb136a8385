import shutil

import pytest
from playwright.sync_api import sync_playwright

from informer_fast.forecast.report import render_report


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium")
    if executable is None:
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a report offline. A request for anything else, an error or a dialog fails the test."""
    path = tmp_path / "report.html"
    pages, events = [], []

    def open_report(data, width=1000, **options):
        path.write_text(render_report(data), encoding="utf-8")
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        pages.append(page)
        page.on("request", lambda sent: sent.url == path.as_uri() or events.append(sent.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda content: events.append(str(content)))
        page.goto(path.as_uri())
        return page

    yield open_report
    for page in pages:
        page.close()
    assert events == []
