"""Headless Chromium on proa's pages. Pictures of them go to the folder in PROA_SCREENSHOTS."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from harness import require
from playwright.sync_api import expect, sync_playwright

WIDE, NARROW = {"width": 1360, "height": 900}, {"width": 390, "height": 800}
# No name resolves, so nothing but loopback can be reached.
FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]

expect.set_options(timeout=60_000)


class Browser:
    def __init__(self, page):
        self.page, self.errors, self.requests, self.base = page, [], [], None
        page.set_default_timeout(60_000)
        page.on("console", lambda said: said.type == "error" and self.errors.append(said.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("dialog", lambda dialog: self.errors.append(f"a script ran: {dialog.message}"))
        page.on("request", lambda request: self.requests.append(request.url))

    def visit(self, url):
        self.page.goto(url if "://" in url else self.base + url)
        return self.drawn()

    def start(self, link):
        self.base = link.strip().removesuffix("/")
        return self.visit("/")

    def drawn(self):
        self.page.wait_for_selector("body[data-drawn]")
        return self.page

    def click(self, name, role="button", within=None):
        (within or self.page).get_by_role(role, name=name, exact=True).first.click()

    def follow(self, name, within=None):
        with self.page.expect_navigation():
            self.click(name, "link", within)
        return self.drawn()

    def confirm(self, name):
        self.click(name)
        self.click(name, within=self.page.get_by_role("dialog"))

    def shows(self, text, where="main"):
        expect(self.page.locator(where).first).to_contain_text(text)

    def has_state(self, state):
        self.shows(state, "h1 .badge")

    def look(self, name):
        """The page fits a narrow screen."""
        folder = os.environ.get("PROA_SCREENSHOTS")
        for theme, size in ("light", WIDE), ("dark", WIDE), ("light", NARROW):
            if folder or size == NARROW:
                self.page.emulate_media(color_scheme=theme)
                self.page.set_viewport_size(size)
            if folder:
                self.page.wait_for_timeout(300)
                path = Path(folder, f"{name}-{theme if size == WIDE else 'narrow'}.png")
                self.page.screenshot(path=path, full_page=True, caret="initial")
        assert self.page.evaluate("document.documentElement.scrollWidth") <= NARROW["width"]
        self.page.set_viewport_size(WIDE)


@contextmanager
def chromium():
    """A browser in which no page may log an error, or ask another server for anything."""
    path = shutil.which("chromium")
    require(path, "chromium is not on PATH")
    with sync_playwright() as playwright:
        process = playwright.chromium.launch(executable_path=path, args=FLAGS)
        browser = Browser(process.new_context(viewport=WIDE).new_page())
        yield browser
        process.close()
    assert not browser.errors, browser.errors
    for url in browser.requests:
        assert url.startswith(("http://127.0.0.1:", "data:")), url
