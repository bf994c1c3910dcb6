"""The HTML report, in headless Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from samples import ODD_FILE, ODD_SHOWN
from support import need

# For each piece of text, its colour and that of the nearest background.
COLOURS = """() => [...document.querySelectorAll("main *")]
    .filter((each) => each.checkVisibility() && [...each.childNodes].some((node) => node.data?.trim()))
    .map((each) => {
        let behind = each;
        while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
        return [getComputedStyle(each).color, getComputedStyle(behind).backgroundColor];
    })"""


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser):
    """Fails the test if a page raises an error, opens a dialogue or asks for anything but itself."""
    context, trouble = browser.new_context(offline=True), []

    def opened(path):
        page = context.new_page()
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-state=loaded]")
        return page

    yield opened
    context.close()
    assert trouble == []


@pytest.fixture(scope="module")
def report(firmware, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "policy.toml").write_text('forbid = ["_malloc_r"]')
    firmware.run(
        ["keepmark", "report", "fw.elf", "-o", folder / "fw.html", "--policy", folder / "policy.toml"]
    )
    return folder / "fw.html"


def test_findings_come_first_and_marks_show_their_fates(report, open_page):
    assert report.stat().st_size < 1_000_000
    page = open_page(report)
    first = page.locator("section").first.inner_text()
    assert first.startswith("Findings")
    assert "ring_push -> __assert_func" in first
    rows = {row.split()[0]: row for row in page.locator("#marks tbody tr").all_inner_texts()}
    assert "lost\tunreferenced" in rows["debug_banner"]
    assert "kept\tscript-keep" in rows["vector_table"]
    page.get_by_role("button", name="vector_table", exact=True).click()
    assert "under KEEP in the linker script" in page.inner_text("#detail")


def test_the_search_shows_the_chain_that_why_gives(report, open_page, firmware):
    page = open_page(report)
    for name in ("_malloc_r", "__assert", "fiprintf"):
        (definition,) = firmware.json(f"why fw.elf {name}")["definitions"]
        page.fill("#query", name)
        assert page.locator("#detail li button").all_inner_texts() == [
            step["name"] for step in definition["chain"]
        ]
        assert page.locator("#detail .gate button").all_inner_texts() == definition["unavoidable"]
    page.fill("#query", "qsort")
    assert "member-not-loaded" in page.inner_text("#detail")
    page.fill("#query", "no such (name")
    assert page.inner_text("#count") == "0 matches"


def test_the_treemap_zooms_and_its_areas_are_the_retained_sizes(report, open_page):
    page = open_page(report)
    page.locator(".tile[title^='__assert_func,']").click(position={"x": 9, "y": 9})
    assert "ring_push › __assert_func" in " ".join(page.inner_text("#trail").split())  # noqa: RUF001
    tiles = page.locator("[data-item]").all()
    sizes = [
        int(re.search(r", ([\d,]+) bytes$", each.get_attribute("title"))[1].replace(",", ""))
        for each in tiles
    ]
    assert f"{sum(sizes):,} bytes" in page.inner_text("#trail")
    whole = page.locator("#map").bounding_box()
    for tile, size in zip(tiles, sizes, strict=True):
        box = tile.bounding_box()
        share = box["width"] * box["height"] / (whole["width"] * whole["height"])
        assert share == pytest.approx(size / sum(sizes), abs=0.002)


def test_the_keyboard_does_everything(report, open_page):
    page = open_page(report)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.evaluate("document.activeElement.title || document.activeElement.textContent")

    assert any(press("Tab").startswith("Reset_Handler,") for _ in range(20))
    assert press("Enter").startswith("main,")
    assert press("Enter", "Enter").startswith("__assert_func,")
    assert not press("ArrowRight").startswith("__assert_func,")
    assert press("Escape").startswith("ring_push,")
    press("/")
    page.keyboard.type("_s*_r")
    second = press("ArrowDown", "ArrowDown").split()[0]
    assert page.inner_text("#detail h3") == second


def luminance(colour):
    channels = (int(each) / 255 for each in re.findall(r"\d+", colour)[:3])
    linear = (each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels)
    return sum(weight * each for weight, each in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(report, open_page, scheme):
    page = open_page(report)
    page.emulate_media(color_scheme=scheme)
    page.fill("#query", "_malloc_r")
    for text, background in page.evaluate(COLOURS):
        darker, lighter = sorted(map(luminance, (text, background)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, (text, background)
        assert (luminance(background) < luminance(text)) == (scheme == "dark")


def test_names_stay_text(odd, open_page):
    odd.run("keepmark report app -o app.html")
    page = open_page(odd.path / "app.html")
    page.fill("#query", "onerror")
    assert page.inner_text("#detail h3") == ODD_SHOWN
    assert ODD_SHOWN in page.text_content("details")
    assert ODD_FILE in page.inner_text("#findings")
    assert page.locator("img").count() == 0


def test_it_will_not_replace_the_image(firmware):
    assert "would replace the image" in firmware.run("keepmark report fw.elf -o ./fw.elf", status=2).stderr
