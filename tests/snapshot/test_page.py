"""The page, in a real browser."""

import zipfile

import pytest
from playwright.async_api import expect

from support.browser import open_tab, sign_in
from support.plugins import write_plugins
from support.processes import until_exists
from support.schedules import add
from support.wheels import PROJECT, project_wheel

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture
async def page():
    async with open_tab() as page:
        yield page


async def test_it_asks_for_the_token_once_and_keeps_a_cookie_that_only_reads(agent, page):
    id = await agent.submit("sleep 999")
    await page.goto(agent.url)
    await sign_in(page, "wrong")
    await expect(page.get_by_role("alert")).to_have_text("The token is not this agent's.")
    await sign_in(page, agent.token)
    await expect(page.locator("#jobs")).to_contain_text(id)
    await page.reload()
    await expect(page.locator("#jobs")).to_contain_text(id)

    [cookie] = await page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert agent.token not in str(await page.context.storage_state())
    stop = f"/api/jobs/{id}/stop"
    assert (
        await page.evaluate("path => fetch(path, {method: 'POST'}).then(r => r.status)", stop)
        == 403
    )
    as_token = {"Authorization": f"Bearer {cookie['value']}"}
    for path in (stop, "/api/authenticate"):
        assert (await agent.request("POST", path, headers=as_token)).status == 403
    assert (await agent.job(id))["status"] == "RUNNING"


async def test_jobs_are_filtered_and_a_log_is_followed_through_a_restart(agent, page, tmp_path):
    await agent.run("true", submission_id="quick", metadata={"team": "vision"})
    first, second = tmp_path / "first", tmp_path / "second"
    script = rf"printf '1%%\r\033[1mone\033[0m\n'; {until_exists(first)}; echo twö; "
    await agent.submit(f"{script}{until_exists(second)}; echo three", submission_id="slow")
    await page.goto(agent.url)
    await sign_in(page, agent.token)
    ids, log = page.locator("#jobs .id"), page.locator("#log")

    await expect(ids).to_have_text(["slow", "quick"])
    await page.get_by_label("Filter jobs").fill("TEAM=vision")
    await expect(ids).to_have_text(["quick"])
    await page.get_by_label("Filter jobs").fill("")
    await page.get_by_role("button", name="Running").click()
    await expect(ids).to_have_text(["slow"])

    await ids.click()
    await expect(log).to_have_text("one")
    first.touch()
    await expect(log).to_have_text("one twö")
    await agent.kill()
    await expect(page.locator("#notices")).to_contain_text("The agent does not answer")
    second.touch()
    await agent.start()
    await expect(log).to_have_text("one twö three")
    await expect(page.locator("#job-status")).to_have_text("Succeeded")
    await expect(page.locator("#log-note")).to_have_text("End of the log.")
    await expect(page.locator("#notices")).to_be_empty()


async def test_text_stays_text_and_fits_a_narrow_screen_in_both_themes(start_agent, page, tmp_path):
    plugins = write_plugins(tmp_path, broken=f"raise ValueError({MARKUP!r})")
    agent = await start_agent("--no-auth", "--node-name", MARKUP, plugins=plugins)
    id = "<b>&é=" + "x" * 100
    job = {"entrypoint": f"echo '{MARKUP}' {'y' * 400}", "metadata": {MARKUP: MARKUP}}
    reply = await agent.request("POST", "/api/jobs/", json=job | {"submission_id": id}, headers={})
    assert reply.status == 200, reply.text
    await page.set_viewport_size({"width": 340, "height": 700})
    await page.goto(agent.url)

    await page.get_by_text("1 failed").click()
    await page.locator("#jobs a").click()

    await expect(page.locator("#job-title")).to_have_text(id)
    for place in ("#log", "#job-fields", ".node h3", ".node details p"):
        await expect(page.locator(place)).to_contain_text(MARKUP)
    assert await page.locator("main img, main b").count() == 0
    assert await page.evaluate("document.documentElement.scrollWidth") <= 340
    backgrounds = set()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2

    await page.goto(f"{agent.url}/#job=nowhere")
    await expect(page.locator("#job-fields")).to_contain_text("nowhere does not exist")


async def test_only_the_pages_own_files_are_public(agent):
    for path in ("/", "/favicon.ico", "/static/app.js"):
        reply = await agent.request("GET", path, headers={})
        assert reply.status == 200
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")
    for path in ("/static/..%2F__init__.py", "/static/%00", "/static/nothing.js"):
        assert (await agent.request("GET", path, headers={})).status == 404
    assert (await agent.request("POST", "/api/authenticate", headers={})).status == 401


def test_the_wheel_has_the_pages_files(tmp_path_factory):
    plugins = PROJECT / "plugins"
    files = {str(file.relative_to(plugins)) for file in plugins.glob("remora_plugins/*/static/*")}
    assert "remora_plugins/page/static/app.js" in files
    with zipfile.ZipFile(project_wheel(tmp_path_factory)) as wheel:
        assert files < set(wheel.namelist())


async def test_schedules_are_shown_as_text_with_a_link_to_the_last_run(agent, page):
    await add(agent, "nightly", "@yearly", f"echo '{MARKUP}'", paused=True)
    id = (await agent.request("POST", "/remora/v1/schedules/nightly/run")).json()["id"]
    await page.goto(agent.url)
    await sign_in(page, agent.token)

    cells = page.locator("#schedule-rows td")
    await expect(cells).to_contain_text(["nightly", "@yearly (UTC)", "Paused", "Succeeded"])
    await expect(cells.first).to_have_attribute("title", f"echo '{MARKUP}'")
    await page.locator("#schedule-rows a").click()
    await expect(page.locator("#job-title")).to_have_text(id)
