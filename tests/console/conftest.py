import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*FLAGS, "--disable-sync", "--no-first-run"])


@pytest.fixture
def visit(browser):
    """Any page fails its test by asking another host, breaking its policy, throwing, or opening an alert."""
    context, faults = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []

    def open_page(server, path="/", width=1280):
        origin, page = f"http://127.0.0.1:{server.port}", context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.route(lambda url: not url.startswith(origin + "/"), lambda r: (faults.append(r.request.url), r.abort()))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(origin + path)
        return page

    yield open_page
    context.close()
    assert not faults
