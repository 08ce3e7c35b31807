"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support import require

FLAGS = ["--disable-gpu", "--disable-quic"]


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    require(path, "Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS, timeout=120_000)
        yield browser
        browser.close()


class Reader:
    """One tab. It notes every script error, and every request for another file."""

    def __init__(self, browser, path):
        self.page, self.path, self.complaints = browser.new_page(), path, []
        self.page.set_default_timeout(120_000)
        self.page.on("pageerror", lambda error: self.complaints.append(str(error)))
        self.page.on("request", self._note)

    def _note(self, request):
        if not request.url.startswith(self.path.as_uri()):
            self.complaints.append(request.url)

    def open(self, html, fragment="", width=1440):
        self.path.write_text(html, encoding="utf-8")
        self.page.set_viewport_size({"width": width, "height": 800})
        self.page.goto("about:blank")
        self.page.goto(self.path.as_uri() + fragment)

    def text(self, selector):
        return self.page.locator(selector).all_text_contents()

    def count(self, selector):
        return self.page.locator(selector).count()

    def click(self, selector, position=0):
        self.page.locator(selector).nth(position).click()

    def search(self, query, enter=False):
        self.page.fill("#search", query)
        if enter:
            self.press("Enter")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def places(self, selector):
        return self.page.eval_on_selector_all(selector, "all => all.map((e) => e.getBoundingClientRect())")

    def focus(self):
        """The id of what has it, and whether that shows."""
        script = """() => {
            const style = getComputedStyle(document.activeElement);
            return [document.activeElement.id, style.outlineStyle !== "none" && style.clipPath === "none"];
        }"""
        return tuple(self.page.evaluate(script))
