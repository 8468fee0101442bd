"""Remakes the README's picture from the page that `make demo` writes. Needs Chromium."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1180, "height": 850}, device_scale_factor=1.5)
    page.goto(Path("build/demo.html").resolve().as_uri())
    page.locator(".observation").first.hover()
    page.screenshot(path="docs/page.jpg", quality=88)
