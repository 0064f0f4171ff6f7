"""A real Chromium, for the tests of reports and widgets."""

import os
import shutil

import pytest


@pytest.fixture(scope="session")
def chromium():
    """The browser's path. CI installs one, so there its absence is a failure."""
    found = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium was found on PATH")
    return found


# Playwright keeps an event loop running in the test's thread, which asyncio.run() in later tests would meet.
@pytest.fixture(scope="module")
def browser(chromium):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium)
        yield launched
        launched.close()
