"""Clicks through pages in headless Chromium. Any error, request or breach of a page's policy fails its test."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from profiling_spec import records as r
from profspec.output.html import explanations

MS = 1_000_000
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 60_000


# Playwright keeps an event loop running in this thread, so it must stop before another file's tests start.
@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not (path := os.environ.get("CHROMIUM") or found):
        pytest.fail(
            "these tests need Chromium: apt-get install chromium, or put its path in CHROMIUM", pytrace=False
        )
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def visit(browser, write_page):
    context = browser.new_context(viewport={"width": 1280, "height": 1600}, offline=True)
    context.set_default_timeout(PATIENCE_MS)
    page, complaints, requests = context.new_page(), [], set()
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.stack))
    page.on("request", lambda request: requests.add(request.url))

    def visit(*arguments, status=0):
        page.goto(write_page(*arguments, status=status).as_uri())
        return page

    yield visit
    own = page.url
    context.close()
    assert not complaints
    assert requests <= {own}


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def frame(page, name):
    return page.locator(f'g.frame[name="{name}"] rect:visible')


def expect_share(page, name, share):
    """Of the graph's width, as drawn."""
    page.wait_for_function(
        """([name, share]) => {
            const view = document.querySelector(".view:not([hidden])");
            const width = (name) => view.querySelector(`g[name="${name}"] rect`)?.getAttribute("width");
            return Math.abs(width(name) / width("all") - share) < 0.001;
        }""",
        arg=[name, share],
    )


def test_health_comes_first_and_a_picked_run_is_explained_and_drawn(visit, shop):
    page = visit("report", shop)
    expect(page.locator("main > :first-child")).to_contain_text("INCOMPLETE")
    expect(page.locator("main > :first-child")).to_contain_text("dropped 3 of device_metrics")
    row = page.locator(".runs tbody tr").first
    expect(row.locator("td")).to_contain_text(
        ["view", "10", "10.0 ms", "500 ms", "500 ms", "500 ms", "590 ms"]
    )
    expect(row.locator("rect title")).to_have_text(["9 from 10.0 ms to 13.3 ms", "1 from 422 ms to 562 ms"])
    expect(page.locator(".story")).to_contain_text(
        "400 ms for the workers of images, held by app.archive in export"
    )
    expect(page.locator(".track b:not(:empty)")).to_have_text(
        ["main", "waiting in images", "worker", "opencl:0 queue 0", "batch"]
    )
    expect(page.locator(".bars text.other")).to_contain_text(["app.archive in export"])
    page.locator(".bars rect.queued:not(.other)").hover()
    expect(page.locator(".timeline .readout")).to_have_text("app.shrinkqueued · 400 ms from 0 ms · in view")
    expect_share(page, "app.shrink", 50 / 550)  # With its nested run, and without the other run's work.
    press(page, "Allocated")
    expect(page.locator(".flame-graph .summary")).to_contain_text("1.00 MiB")

    press(page, "10.0 ms · typical")
    expect(page.locator(".story")).to_contain_text("view took 10.0 ms, which is not unusual")
    press(page, "export")
    expect(page.locator(".story")).to_contain_text("export took 500 ms")
    expect_share(page, "app.archive", 1)


def test_a_run_too_large_to_explain_is_still_drawn(visit, shop, monkeypatch):
    monkeypatch.setattr(explanations, "MOST_RECORDS_HELD", 1)
    page = visit("report", shop)
    expect(page.get_by_role("tabpanel")).to_contain_text("explained only by `profspec explain`")
    expect_share(page, "app.shrink", 50 / 550)


def test_a_flame_graph_zooms_searches_inverts_and_switches_weight(visit, shop):
    page = visit("report", shop)
    press(page, "Flame graph", "tab")
    summary = page.locator(".flame-graph .summary:visible")
    expect_share(page, "app.archive", 500 / 1140)
    frame(page, "lib.work").click()
    expect_share(page, "app.archive", 500 / 550)
    expect(page.locator(".readout:visible")).to_contain_text("550 ms (48.2%)")
    press(page, "Reset zoom")
    expect_share(page, "app.archive", 500 / 1140)

    page.get_by_role("searchbox").fill("LIB.")  # Nested matches count once.
    expect(summary).to_contain_text("Matches hold 1.00 s (87.7%) of 1.14 s")
    expect(frame(page, "lib.wait")).to_have_attribute("fill", "var(--match)")
    page.get_by_role("searchbox").fill("(")
    expect(summary).to_contain_text("Matches hold 0 ms")

    press(page, "Invert")
    expect(frame(page, "lib.pack")).to_have_count(1)
    expect_share(page, "lib.pack", 550 / 1140)
    press(page, "Invert")
    press(page, "Fold libraries")
    expect_share(page, "app.archive", 500 / 1140)
    expect(frame(page, "lib.work")).to_have_count(0)
    for weight, name, share in (
        ("CPU", "app.archive", 500 / 690),
        ("Allocated", "app.load", 0.75),
        ("Device", "blur", 1),
    ):
        press(page, weight)
        expect_share(page, name, share)


def test_time_memory_source_and_tables(visit, shop):
    page = visit("report", shop)
    press(page, "Timeline", "tab")
    page.locator(".bars rect.op:visible").click()
    expect(page.locator(".bars text:visible", has_text="render")).to_have_count(1)
    expect(page.locator(".readout:visible")).to_contain_text("2.00 ms from 660 ms")
    press(page, "Memory and metrics", "tab")
    expect(page.locator(".legend:visible")).to_contain_text(["requested 8.00 MiB", "3"])
    press(page, "Source", "tab")
    expect(page.locator(".source tr", has_text="wait()").locator("td")).to_have_text(
        ["2", "1", "450 ms", "90.0%", "", "wait()"]
    )
    page.get_by_role("button", name="lib.pack").click()
    expect(page.locator(".source tbody td")).to_contain_text(["5", "550 ms", "550 ms"])
    press(page, "Tables", "tab")
    expect(page.locator(".table", has_text="Hottest functions").locator("tbody tr").first).to_contain_text(
        "lib.pack"
    )


def test_the_keyboard_reaches_everything(visit, shop):
    page = visit("report", shop)

    def keys(*names):
        for name in names:
            page.keyboard.press(name)

    def tab_to(selector):
        page.locator(f"{selector} svg:visible").first.wait_for()
        for _ in range(30):
            if page.locator(f"{selector}:focus").count():
                return
            keys("Tab")
        pytest.fail(f"Tab does not reach {selector}")

    keys("Tab", "Tab", "Tab", "Tab", "ArrowDown", "Enter")
    expect(page.locator(".story")).to_contain_text("export took 500 ms")
    page.get_by_role("tab", name="Runs").press("ArrowRight")
    tab_to(".flame")
    keys("ArrowDown", "ArrowRight", "ArrowDown")
    expect(page.locator(".readout:visible")).to_contain_text("app.archive500 ms")
    keys("Enter")
    expect_share(page, "app.archive", 1)
    keys("Escape")
    expect_share(page, "app.archive", 500 / 1140)

    page.get_by_role("tab", name="Flame graph").press("ArrowRight")
    page.locator(".bars rect:visible").first.wait_for()
    tab_to(".bars")
    keys("ArrowRight", "ArrowRight", "Enter")
    expect(page.locator(".readout:visible")).to_contain_text("10.0 ms from 20.0 ms")
    expect(page.locator(".ruler text:visible")).to_contain_text(["20 ms", "29 ms"])

    page.get_by_role("tab", name="Timeline").press("ArrowRight")
    tab_to(".chart")
    keys("End", "ArrowLeft")
    expect(page.locator(".legend:visible").first).to_contain_text("At 300 msrequested 8.00 MiB")


def test_the_theme_follows_the_system_and_its_button(visit, shop):
    page = visit("report", shop)
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")
    page.emulate_media(color_scheme="dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")
    press(page, "Dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")


def test_hostile_names_stay_text_in_every_view(visit, planted, tmp_path):
    markup = "</script><!--<script><img src=x onerror=alert(1)>\"';[red]../{style}$&`😀"
    name, shown = markup + "\n\x1b[31m\0\ud800\u202e", markup + r"\n\x1b[31m\x00\ud800\u202e"
    bundle = planted(command=[name]).sample([name], 0, 90, run=1).item(1, name, 1, 0, 10, 80)
    function = bundle.function(name, name, 1)
    bundle.put(r.Thread(1, name), r.HealthProblem(name), r.Op(name, 0, 90 * MS, thread=1, run=1))
    bundle.put(r.Run(1, name, 0, 90 * MS, thread=1, attributes={name: name}), r.Run(2, "__proto__", 0, MS))
    bundle.put(
        r.Metric(name, name, name), r.MetricSample(MS, name, 2.5), r.MetricSample(MS, name, float("nan"))
    )
    bundle.put(r.Source(function, 1, markup), r.Line(function, 1, 5 * MS, 3 * MS))
    page = visit("report", bundle.save(tmp_path / "<img src=x>.pspec"), "--run", name)
    expect(page.locator("h1")).to_have_text("<img src=x>.pspec")
    expect(page.locator(".banner")).to_contain_text(shown)
    for view, selector in {
        "Runs": ".story",
        "Flame graph": ".d3-flame-graph-label",
        "Timeline": ".bars text",
        "Memory and metrics": "h2",
        "Source": "h2",
        "Tables": "td",
    }.items():
        press(page, view, "tab")
        expect(page.get_by_role("tabpanel").locator(selector, has_text=shown).first).to_be_visible()
    assert page.locator("img").count() == 0
    page = visit("report", str(tmp_path / "<img src=x>.pspec"))
    press(page, "__proto__")
    expect(page.locator(".story")).to_contain_text("__proto__ took 1.00 ms")


def test_the_policy_allows_only_the_pages_own_code(visit, planted, tmp_path):
    page = visit("report", planted().save(tmp_path / "empty.pspec"))
    expect(page.locator("main")).to_contain_text("There are no records to show")
    policy = page.locator("meta[http-equiv=Content-Security-Policy]").get_attribute("content")
    assert policy.startswith("default-src 'none';")
    assert "unsafe" not in policy


def test_a_comparison_colours_what_changed(visit, planted, tmp_path):
    def side(name, pid, hot, cold):
        for place in range(3):
            bundle = planted(pid + place).sample(["app.main", "app.hot"], 0, hot + place - 1)
            bundle.sample(["app.main", "app.same"], 500, 800).sample(["app.main", cold], 800, 900)
            yield bundle.save(tmp_path / f"{name}{place}")

    base, new = side("base", 10, 100, "app.gone"), side("new", 20, 200, "app.added")
    page = visit("compare", "--base", *base, "--new", *new, status=1)
    expect(page.locator(".banner")).to_contain_text("Regression")
    expect_share(page, "app.hot", 200 / 600)
    frame(page, "app.hot").hover()
    expect(page.locator(".readout")).to_have_text("app.hot100 ms → 200 ms · +100.0%")
    assert "--slower" in frame(page, "app.hot").get_attribute("fill")
    expect(frame(page, "app.same")).to_have_attribute("fill", "var(--neutral)")
    press(page, "Width of base")
    expect_share(page, "app.gone", 100 / 500)
    assert "--faster" in frame(page, "app.gone").get_attribute("fill")
    expect(page.locator("tr", has_text="app.hot").first).to_contain_text("worse")
