"""The dashboard in a real Chromium."""

import os
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.daemon import MAKEWAY
from tests.support.web import chromium, origin
from tests.support.wire import PATIENCE

HOSTILE = "<img src=x onerror=alert(1)></a>\"'&amp;#?/.."
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser(program):
    program("chromium")
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """It fails the test on a script error, a breach of the content policy, or a request to another host."""
    problems = []
    with browser.new_context(viewport={"width": 1280, "height": 600}) as context:
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or problems.append(sent.url))
        yield page
    assert problems == []


@pytest.fixture
def dashboard(page, site):
    page.goto(site.wire.call("dashboard")["url"])
    expect(page.get_by_role("status")).to_contain_text("Live")
    return page


def visit(page, address, heading):
    page.evaluate("address => location.hash = address", address)
    expect(page.locator("h1")).to_have_text(heading)


def test_a_preemption_appears_live(dashboard, site):
    assert dashboard.url == origin(site) + "/"
    site.wire.ask("sweep", 8, {"gpu": 1}, priority=10)
    expect(dashboard.locator(".map .full")).to_have_count(8)
    expect(dashboard.locator("#evictions")).to_contain_text("No recent evictions")
    site.wire.ask("urgent", 2, {"gpu": 1}, priority=90)
    expect(dashboard.locator("#evictions tbody")).to_contain_text(
        "urgentdefault sweep \N{MULTIPLICATION SIGN}2 priority"
    )
    expect(dashboard.locator("#waiting")).to_contain_text("2 waiting: victims are leaving")
    expect(dashboard.locator(".map .evicting")).to_have_text("n1")
    dashboard.locator("#evictions").get_by_role("link", name="sweep").click()
    expect(dashboard.locator(".why")).to_contain_text("by urgent in default, rule priority")
    expect(dashboard.get_by_text("leaves within")).to_have_count(2)
    dashboard.reload()
    expect(dashboard.locator("h1")).to_have_text("sweep")


def test_names_made_of_html_stay_text_and_fit_a_narrow_screen(dashboard, site):
    dashboard.set_viewport_size({"width": 360, "height": 700})
    site.wire.call("put_node", node=HOSTILE, resources={"gpu": 9}, labels={"rack": HOSTILE})
    site.wire.ask("x" * 253, 1, {"gpu": 9}, priority=10)
    site.wire.call("list_queues")
    site.wire.ask(HOSTILE, 1, {"gpu": 9}, priority=90, user=HOSTILE)

    def check(text=HOSTILE):
        expect(dashboard.locator("main")).to_contain_text(text)
        assert dashboard.locator("main img").count() == 0
        assert dashboard.evaluate("document.documentElement.scrollWidth") == 360

    for name in ("Overview", "Nodes", "Evictions", "Events", "Queues", "Jobs"):
        dashboard.get_by_label("Pages").get_by_role("link", name=name).click()
        expect(dashboard.locator("h1")).to_have_text(name)
        check("research" if name == "Queues" else HOSTILE)
    dashboard.get_by_role("link", name=HOSTILE).click()
    expect(dashboard.locator("h1")).to_have_text(HOSTILE)
    check()
    visit(dashboard, "nodes", "Nodes")
    dashboard.get_by_role("link", name=HOSTILE).click()
    expect(dashboard.locator("h1")).to_have_text(HOSTILE)
    check(f"rack={HOSTILE}")


def test_refreshes_keep_focus_scroll_and_what_is_typed(dashboard, site):
    for number in range(60):
        site.wire.ask(f"job{number}")
    visit(dashboard, "jobs", "Jobs")
    dashboard.get_by_label("User").fill("half typed")
    (link := dashboard.get_by_role("link", name="job10", exact=True)).focus()
    top = link.bounding_box()["y"]
    assert dashboard.evaluate("scrollY") > 0
    site.wire.call("cancel", job="job3")
    site.wire.ask("newest")
    expect(dashboard.locator("tbody tr").first).to_contain_text("newest")
    expect(link).to_be_focused()
    expect(dashboard.get_by_label("User")).to_have_value("half typed")
    assert link.bounding_box()["y"] == pytest.approx(top, abs=2)


def test_it_works_by_keyboard(dashboard, site):
    site.wire.call("put_node", node="n2", resources={"cpu": 1}, labels={"rack": "r7"})
    site.wire.ask("train")
    keys = dashboard.keyboard

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(40):
            keys.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {target}")

    expect(dashboard.locator(".map a")).to_have_count(2)
    tab_to(dashboard.locator(".map a").first)
    keys.press("ArrowRight")
    keys.press("Enter")
    expect(dashboard.locator("main")).to_contain_text("rack=r7")
    expect(dashboard.locator("h1")).to_be_focused()
    tab_to(dashboard.get_by_role("link", name="Its events"))
    keys.press("Enter")
    tab_to(dashboard.get_by_label("Type"))
    keys.type("node_put")
    tab_to(dashboard.get_by_role("button", name="Filter"))
    keys.press("Enter")
    expect(dashboard).to_have_url(origin(site) + "/#events?type=node_put&node=n2")
    expect(dashboard.locator(".events li")).to_contain_text(["n2 offers cpu=1"])
    expect(dashboard.locator(".events li")).to_have_count(1)


def test_it_follows_light_and_dark_and_can_be_paused(dashboard, site):
    def brightness(scheme):
        dashboard.emulate_media(color_scheme=scheme)
        return dashboard.evaluate(r"Number(getComputedStyle(document.body).backgroundColor.match(/\d+/))")

    assert brightness("dark") < 50 < 200 < brightness("light")
    dashboard.clock.install()
    dashboard.get_by_role("button", name="Pause").click()
    expect(dashboard.get_by_role("status")).to_have_text("Paused")
    requests = []
    dashboard.on("request", lambda sent: requests.append(sent))
    site.wire.ask("later", resources={"gpu": 16})
    dashboard.clock.run_for(60_000)
    assert requests == []
    dashboard.get_by_role("button", name="Resume").click()
    expect(dashboard.locator("#waiting")).to_contain_text("later")


def test_it_shows_a_stuck_partition_and_a_lost_daemon(dashboard, site):
    status, alert = dashboard.get_by_role("status"), dashboard.get_by_role("alert")
    os.kill(worker := site.workers()["default"], signal.SIGSTOP)
    expect(alert).to_contain_text("partition has not answered")
    os.kill(worker, signal.SIGCONT)
    expect(alert).to_be_hidden()
    site.config_path.write_text(site.config_path.read_text().replace("127.0.0.1:0", origin(site).partition("//")[2]))
    assert site.stop() == 0
    expect(status).to_have_text("Disconnected")
    expect(alert).to_contain_text("What you see is from")
    site.start()
    expect(status).to_have_text("Signed out")
    expect(alert).to_contain_text("makeway dashboard")


def test_the_demo_has_something_to_look_at_and_ends_on_ctrl_c(page):
    with subprocess.Popen([*MAKEWAY, "demo", "--dashboard"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            page.goto(next(line.strip() for line in demo.stdout if "http://" in line))
            expect(page.locator(".map a")).to_have_count(36)
            expect(page.locator("#waiting")).to_contain_text("no node passes its filters")
            expect(page.locator("#evictions .tag").first).to_be_visible()
            demo.send_signal(signal.SIGINT)
            assert demo.wait(PATIENCE) == 0
            expect(page.get_by_role("status")).to_have_text("Disconnected")
        finally:
            demo.terminate()
