"""Works a page in the browser."""

import json
import os
import subprocess

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

KEY = "console-test-key"


def enter(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")
    return page


def run_copied(page, folder):
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copied")).to_have_text("Copied")
    line = page.evaluate("navigator.clipboard.readText()")
    assert line.isascii()
    assert line.isprintable()
    assert KEY not in line
    environment = {"PATH": os.environ["PATH"], "DENSERVE_API_KEY": KEY}
    done = subprocess.run(["sh", "-c", line], cwd=folder, env=environment, capture_output=True, timeout=30, check=True)
    return json.loads(done.stdout)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")


def accessibility_faults(page):
    """Return what axe-core finds, in the light theme and in the dark one."""
    faults = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        violations = Axe().run(page).response["violations"]
        faults += [(scheme, each["id"], node["html"][:150]) for each in violations for node in each["nodes"]]
    return faults
