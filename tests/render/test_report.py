"""What the HTML report says, in headless Chromium. test_browsers.py has how it behaves, in Firefox too."""

import re

import pytest

from samples import FIRMWARE, ODD_FILE, ODD_SHOWN, SPLIT, firmware_commands
from support import Project

# For each piece of text, its colour and that of the nearest background.
COLOURS = """() => [...document.querySelectorAll("body *")]
    .filter((each) => each.checkVisibility() && [...each.childNodes].some((node) => node.data?.trim()))
    .map((each) => {
        let behind = each;
        while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
        return [getComputedStyle(each).color, getComputedStyle(behind).backgroundColor];
    })"""


@pytest.fixture
def open_page(chromium):
    """Fails the test if a page raises an error, opens a dialogue or asks for anything but itself."""
    context, trouble = chromium.new_context(offline=True), []

    def opened(path, state=""):
        page = context.new_page()
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda what: trouble.append(what))
        page.on(
            "request", lambda request: request.url.startswith(path.as_uri()) or trouble.append(request.url)
        )
        page.goto(f"{path.as_uri()}#{state}")
        page.wait_for_selector("body[data-state=loaded]")
        return page

    yield opened
    context.close()
    assert trouble == []


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("report")).write(
        FIRMWARE | {"keepmark.toml": 'forbid = ["_malloc_r"]'}
    )
    project.build(*firmware_commands("quiet.elf", "-DNDEBUG"), *firmware_commands("fw.elf", "-g"))
    project.run("keepmark report fw.elf -o fw.html")
    return project


@pytest.fixture
def page(built, open_page):
    return open_page(built.path / "fw.html")


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


def follow(page, action):
    """Do something that changes the address, and wait until the page has drawn that."""
    page.evaluate(
        "window.drawn = false; addEventListener('hashchange', () => window.drawn = true, {once: true})"
    )
    action()
    page.wait_for_function("() => window.drawn")


def click(page, selector):
    follow(page, lambda: page.locator(selector).first.click(position={"x": 5, "y": 5}))


def test_it_opens_with_how_full_each_region_is_and_what_fills_it(built, page):
    assert (built.path / "fw.html").stat().st_size < 1_000_000
    flash, ram = page.locator(".region").all_inner_texts()
    sizes = built.json("size fw.elf --by archive --region FLASH --sort own")
    assert f"{sizes['regions'][0]['used']:,} of 262,144 bytes" in flash
    assert f"_nano.a {sizes['rows'][0]['size']:,}" in " ".join(flash.split())
    assert ram.startswith("RAM 0.2% full")
    assert re.search(r"__assert_func ring_push ring.c:3 7,\d{3}", words(page, "#savings"))


def test_it_has_what_check_says(built, page):
    click(page, "#tabs a:has-text('Findings')")
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    for finding in built.json("check fw.elf")["findings"]:
        for text in (finding["message"], finding["fix"]):
            assert text.replace("`", "") in words(page, "#findings")
    assert "ring_push refers to __assert_func ring.c:3" in words(page, "#findings")
    click(page, "#tabs a:has-text('Marks')")
    assert "vector_table used, section kept script-keep" in words(page, "#marks")
    click(page, "#marks a:text-is('debug_banner')")
    [lost] = built.json("why fw.elf debug_banner")["definitions"]
    assert lost["fix"].replace("`", "") in words(page, "#detail")


def test_it_has_what_why_says(built, page):
    for name in ("_malloc_r", "__assert", "fiprintf"):
        found = built.json(f"why fw.elf {name} --all")["definitions"][0]
        page.fill("#query", name)
        assert page.locator("#chain a").all_inner_texts() == [step["name"] for step in found["chain"]]
        assert page.locator("#chain .gate a").all_inner_texts() == found["unavoidable"]
        assert f"(ring.c:3) to __assert_func; that frees {found['cut']['frees']:,} bytes" in words(
            page, "#cut"
        )
        assert "refers to __assert_func ring.c:3" in words(page, "#chain")
        loads = page.locator("#loads li").all_inner_texts()
        assert [each.split(",")[0] for each in loads] == [
            each["member"].rpartition("/")[2] for each in found["loaded_by"]
        ]
        assert len(page.locator("#roots a").all()) == len(found["roots"])
    page.fill("#query", f"{found['address'] + 2:#x}")
    assert "fiprintf" in words(page, "#detail")
    page.fill("#query", "main")
    assert page.locator("#referrers a").all_inner_texts() == ["Reset_Handler"]
    assert sorted(page.locator("#targets a").all_inner_texts()) == ["ring_push", "sample"]
    page.fill("#query", "qsort")
    assert "member-not-loaded" in page.inner_text("#detail")
    page.fill("#query", "no such (name")
    assert page.inner_text("#count") == "0 matches"


@pytest.mark.parametrize(
    ("by", "region"),
    [("directory", ""), ("archive", "FLASH"), ("file", "RAM"), ("section", ""), ("retained", "FLASH")],
)
def test_each_view_holds_all_the_bytes_and_its_areas_are_their_sizes(built, open_page, by, region):
    page = open_page(built.path / "fw.html", f"page=size&by={by}&region={region}")
    tiles = page.eval_on_selector_all(
        ".outer", "all => all.map(each => [each.title, each.getBoundingClientRect().toJSON()])"
    )
    sizes = [int(re.search(r", ([\d,]+) bytes?$", title)[1].replace(",", "")) for title, _ in tiles]
    assert sum(sizes) == built.json(f"size fw.elf {region and '--region'} {region}")["total"]
    whole = page.locator("#map").bounding_box()
    for (_, box), size in zip(tiles, sizes, strict=True):
        share = box["width"] * box["height"] / (whole["width"] * whole["height"])
        assert share == pytest.approx(size / sum(sizes), abs=0.002)


def test_the_address_holds_the_state_and_back_retraces_it(built, open_page):
    page = open_page(built.path / "fw.html", "page=size&by=retained")
    click(page, ".tile[title^='__assert_func,']")
    trail, address = words(page, "#trail"), page.url
    assert "ring_push \u203a __assert_func" in trail
    click(page, "#chain a:text-is('main')")
    follow(page, page.go_back)
    assert page.inner_text("#detail h2") == "__assert_func"
    again = open_page(built.path / "fw.html", address.partition("#")[2])
    assert (words(again, "#trail"), again.inner_text("#detail h2")) == (trail, "__assert_func")
    assert "that frees" in words(open_page(built.path / "fw.html", "symbol=_malloc_r"), "#cut")
    odd = open_page(
        built.path / "fw.html", "page=size&by=constructor&at=x&past=-1&region=y&symbol=z&in=length"
    )
    assert "Nothing in this link" in words(odd, "#detail")


def test_small_boxes_keep_the_trail_and_an_import_has_its_caller(project, open_page):
    source = (
        "".join(f"volatile char v{n}[4];" for n in range(300)) + "volatile char big[99000]; char *getenv();"
    )
    source += (
        f'int main(void) {{ return *getenv("A") + big[0]{"".join(f" + v{n}[0]" for n in range(300))}; }}'
    )
    project.write({"src/a.c": source}).build(f"gcc {SPLIT} src/a.c -Wl,--gc-sections -o app")
    project.run("keepmark report app -o app.html")
    page = open_page(project.path / "app.html", "page=size&at=src")
    click(page, ".outer[title*=' smaller,']")
    assert re.fullmatch(r"Whole image . src/a.c . 3\d\d smaller 1,2\d\d bytes", words(page, "#trail"))
    click(page, "#rows a:has-text(' smaller')")
    assert re.search(r"src/a.c . 3\d\d smaller . 2\d\d smaller", words(page, "#trail"))
    click(page, "#trail a:text-is('src/a.c')")
    assert page.locator(".outer[title^='big,']").is_visible()
    page.fill("#query", "getenv")
    assert "refers to main refers to getenv" in words(page, "#chain")
    assert words(page, "#detail").count("-g") == 1


def test_the_keyboard_does_everything(built, open_page):
    page = open_page(built.path / "fw.html", "by=retained")

    def press(key, navigates=False):
        follow(page, lambda: page.keyboard.press(key)) if navigates else page.keyboard.press(key)
        return page.evaluate("document.activeElement.title || document.activeElement.textContent")

    press("2", navigates=True)
    assert any(press("Tab").startswith("Reset_Handler,") for _ in range(20))
    for inside in ("main,", "ring_push,", "__assert_func,"):
        assert press("Enter", navigates=True).startswith(inside)
    assert press("Escape", navigates=True).startswith("ring_push,")
    press("/")
    page.keyboard.type("_s*_r")
    press("ArrowDown")
    assert press("ArrowDown") == page.inner_text("#detail h2")
    press("Escape", navigates=True)
    assert not page.locator("#detail").is_visible()


def test_a_report_of_a_diff(built, open_page):
    built.run("keepmark report fw.elf --compare quiet.elf -o changes.html")
    page, diff = open_page(built.path / "changes.html"), built.json("diff quiet.elf fw.elf")
    assert f"total {diff['total']['old']:,} {diff['total']['new']:,} {diff['total']['delta']:+,}" in words(
        page, "#changes"
    )
    assert "new edge: ring_push -> __assert_func" in words(page, ".group")
    assert "By archive" in words(page, "#changes")
    click(page, ".group summary a:text-is('__assert_func')")
    assert "that frees" in words(page, "#cut")


def luminance(colour):
    channels = (int(each) / 255 for each in re.findall(r"\d+", colour)[:3])
    linear = (each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels)
    return sum(weight * each for weight, each in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(page, scheme):
    page.emulate_media(color_scheme=scheme)
    click(page, "#savings a")
    colours = page.evaluate(COLOURS)
    click(page, "#tabs a:text-is('Size')")
    for text, background in colours + page.evaluate(COLOURS):
        darker, lighter = sorted(map(luminance, (text, background)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, (text, background)
        assert (luminance(background) < luminance(text)) == (scheme == "dark")


def test_names_stay_text(odd, open_page):
    odd.run("keepmark report app --compare plain -o app.html")
    page = open_page(odd.path / "app.html")
    assert f"main -> {ODD_SHOWN}" in page.inner_text("#changes")
    click(page, ".group summary a:has-text('onerror')")
    assert page.inner_text("#detail h2") == ODD_SHOWN
    assert ODD_SHOWN in page.locator("#cut a").all_inner_texts()
    click(page, "#tabs a:text-is('Size')")
    assert ODD_FILE in page.inner_text("#rows")
    assert ODD_FILE in page.text_content("#findings")
    assert page.locator("img").count() == 0


def test_it_will_not_replace_the_image(firmware):
    assert "would replace the image" in firmware.run("keepmark report fw.elf -o ./fw.elf", status=2).stderr
