import shutil

import pytest
from playwright.sync_api import sync_playwright

from support import need


@pytest.fixture(scope="module")
def chromium():
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
