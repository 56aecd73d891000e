"""A real Chromium with no network. Import the fixtures `chromium` and `visit` together."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

# Only to end a hang: a test of 32 ranks may have the cores meanwhile.
PATIENCE_MS = 200_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def chromium():
    executable = shutil.which("chromium")
    if executable is None:
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        browser.close()


@pytest.fixture
def visit(chromium):
    """Opens a report and waits until it is drawn. A request or console error fails the test."""
    context = chromium.new_context(offline=True, viewport={"width": 1280, "height": 1400})
    context.set_default_timeout(PATIENCE_MS)
    problems = []

    def open_report(path):
        address = path.resolve().as_uri()

        def on_request(request):
            if request.url != address and not request.url.startswith(("data:", "blob:")):
                problems.append(f"request for {request.url}")

        def on_console(message):
            if message.type == "error":  # whatever the page's policy refuses is one too
                problems.append(message.text)

        page = context.new_page()
        page.on("request", on_request)
        page.on("console", on_console)
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.goto(address)
        page.wait_for_selector("main[aria-busy=false]")
        return page

    yield open_report
    context.close()
    assert not problems, problems
