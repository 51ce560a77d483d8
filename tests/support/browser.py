"""A real browser."""

import contextlib
import shutil

from playwright.async_api import async_playwright, expect

from support.ray import require_isolation

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]

expect.set_options(timeout=60_000)


@contextlib.asynccontextmanager
async def open_tab():
    """A tab that fails the test on a script error, a blocked resource or a foreign request."""
    require_isolation()
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        page = await browser.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        yield page
        await browser.close()
    assert not faults, faults


async def sign_in(page, token):
    """On Remora's own page."""
    await page.get_by_label("token").fill(token)
    await page.get_by_role("button", name="Open").click()
