"""How the HTML report behaves under a reader's hands, in Chromium and in Firefox."""

import re
import shutil

import pytest

from browsers import Chromium, firefox
from samples import FIRMWARE, SPLIT
from support import Project

LONG = "sensors::calibration::TemperatureCompensation<sensors::calibration::Linear>::apply"
SOURCES = {
    "board.ld": FIRMWARE["board.ld"].replace(".text :", ".text 0x08008000 :"),
    "keepmark.toml": """
        vendor = ["sdk"]
        forbid = ["*::apply"]
        budget = { FLASH = "10%", directory.src.RAM = 9000 }
    """,
    "sdk/startup.c": FIRMWARE["startup.c"]
    .replace("Default_Handler };", "SysTick_Handler };")
    .replace(
        "__attribute__((used",
        'void SysTick_Handler(void) __attribute__((weak, alias("Default_Handler")));\n__attribute__((used',
    ),
    "src/a.c": """
        static volatile char buf[100];
        __attribute__((used)) static char spare[3] = {1};
        int from_a(void) { return buf[1]; }

        void Systick_Handler(void) { buf[0]++; }
    """,
    "src/b.c": """
        #include <assert.h>
        static volatile char buf[SIZE];
        __attribute__((used, section(".spare"))) static char spare[5] = {1};
        int from_b(void) {
            assert(buf[2]);
            return buf[1];
        }
    """,
    "src/small.c": "".join(f"volatile char v{n};" for n in range(200))
    + "volatile char big[8000];"
    + f"int small(void) {{ return big[0]{''.join(f' + v{n}' for n in range(200))}; }}",
    "src/main.cpp": """
        #define F __attribute__((noipa)) static
        extern "C" int from_a(), from_b(), small();
        namespace sensors { namespace calibration {
            struct Linear;
            template <class> struct TemperatureCompensation {
                F int apply(int x) { asm(".skip 300"); return x; }
                F int apply(char, long) { asm(".skip %c0" :: "n"(SIZE * 2)); return *name(); }
                F const char *name() { return "compensation"; }
            };
        } }
        using Sensor = sensors::calibration::TemperatureCompensation<sensors::calibration::Linear>;
        int main() { return Sensor::apply(from_a()) + Sensor::apply(from_b(), small()); }
    """,
}
# The visible numbers and names that are cut, leave the window, or are crushed to a few letters a line
DAMAGED = """
    all("details").forEach((each) => (each.open = true));
    const edge = document.querySelector("main").getBoundingClientRect().right + 1;
    const lines = (each, span = new Range()) => span.selectNodeContents(each) ?? [...span.getClientRects()];
    const overflows = (each) => each.scrollWidth > each.clientWidth + 1;
    const isCut = (each) => overflows(each) || lines(each).some((line) => line.right > edge);
    const isCrushed = (each) => lines(each).length > 1 && lines(each).every((line) => line.width < 130);
    const names = all("main td .name, main td code").filter((each) => each.textContent.length > 20);
    const cells = all("main td, .amount, .tile span + span");
    [...cells.filter(isCut), ...names.filter(isCrushed)].map((each) => each.textContent)
"""
SIDES = {"Right": ("right", "left"), "Down": ("bottom", "top")}
SIDES |= {"Up": ("top", "bottom"), "Left": ("left", "right")}
FOCUS = "document.activeElement.title"
BOX = "document.activeElement.getBoundingClientRect().toJSON()"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("browsers")).write(SOURCES)
    sources = [each for each in SOURCES if each.endswith((".c", ".cpp"))]
    objects = [re.sub(r".*/|\.\w+$", "", each) + ".o" for each in sources]
    driver = f"arm-none-eabi-gcc -mcpu=cortex-m4 -Os -g -fno-exceptions {SPLIT} --specs=nano.specs"
    link = f"{driver} -nostartfiles --specs=nosys.specs -T board.ld -Wl,--gc-sections"
    # The two builds have their files in opposite orders, so that no row keeps its number.
    for image, options, order in (("old", "-DSIZE=200 -DNDEBUG", -1), ("new", "-DSIZE=300", 1)):
        project.build(
            f"{driver} {options} -c {' '.join(sources)}", f"{link} {' '.join(objects[::order])} -o {image}"
        )
    (project.path / "release").mkdir()
    shutil.copy(project.path / "new", project.path / "release")
    project.run("keepmark report new --compare old --without small from_a -o new.html")
    project.run("keepmark report old -o old.html")
    project.run("keepmark report release/new -o alone.html")
    return project


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request, tmp_path_factory):
    if request.param == "chromium":
        yield Chromium(request.getfixturevalue("chromium").new_context(offline=True).new_page())
    else:
        with firefox(tmp_path_factory.mktemp("profile")) as opened:
            yield opened


@pytest.fixture
def show(built, tab):
    return lambda state="", name="new", **size: tab.open(built.path / f"{name}.html", state, **size)


def test_a_link_leads_to_its_own_definition_in_any_build(tab, show):
    show()
    tab.click("#changes td a", "buf")
    assert "Own size 300 bytes" in tab.words("#detail")
    address = tab.ask("location.hash.slice(1)")
    tab.click("#changes td a", "apply")
    assert tab.words("#detail h2") == f"{LONG}(char, long)"
    tab.click("#tabs a", "Findings")
    tab.ask("all('#findings details').forEach((each) => (each.open = true))")
    for index, place in enumerate(("src/a.c:2", "src/b.c:3")):
        tab.click("#findings p:has(> a):not(:has(b)) a", "spare", index)
        assert f"Source {place}" in tab.words("#detail")
    show(address, "old")
    assert "Own size 200 bytes" in tab.words("#detail")
    show("symbol=buf")
    assert "Choose one 2 buf src/a.c buf src/b.c" in tab.words("#detail")
    show("symbol=buf&in=src/gone.c")
    assert "no such definition in src/gone.c" in tab.words("#detail")


@pytest.mark.parametrize(("width", "panel"), [(390, ""), (640, ""), (1100, "&symbol=main")])
def test_names_and_numbers_stay_whole(tab, show, width, panel):
    show(f"by=retained&at=main&at=src/main.cpp{panel}", width=width)
    for number in range(1, tab.ask("all('#tabs a').length") + 1):
        tab.press(str(number))
        assert tab.ask(DAMAGED) == []
        assert tab.ask("document.documentElement.scrollWidth") <= width
    tab.click("#marks a")
    assert 0 < tab.ask("one('#detail h2').getBoundingClientRect().top") < 600


def test_the_trail_the_scroll_and_the_focus_stay(tab, show):
    show("page=size&by=archive", height=500)
    scrolled = tab.ask("scrollBy(0, one('#map').getBoundingClientRect().top - 32);\nscrollY")
    assert scrolled > 100
    for name in ("main.o", "apply"):  # The second opens the panel.
        tab.click(".outer", name)
        assert tab.ask("scrollY") == scrolled
        assert 0 <= tab.ask("one('#trail').getBoundingClientRect().top") < 100
    assert "main.o" in tab.words("#trail")
    tab.press("Escape")
    tab.click(".outer", "small.o")
    tab.ask("one('#detail .close').click()")
    tab.click(".outer", "small")
    assert (tab.words("#detail h2"), tab.ask(FOCUS).split(",")[0]) == ("small", "small")
    assert tab.ask("scrollY") == scrolled


@pytest.mark.parametrize("keys", [["Enter"], ["Enter", "d"], ["Enter", "d", "Escape"], ["Escape", "Enter"]])
def test_an_arrow_goes_to_the_box_in_its_direction(tab, show, keys):
    show("page=size&by=file&at=main.o")
    tab.ask("one('.outer').focus()")
    for key in keys:
        tab.press(key)
        tab.ask("0")
    assert tab.ask(FOCUS).startswith(f"{LONG}(char, long)") != (keys[-1] == "d")
    start = tab.ask("one('.outer').getBoundingClientRect().toJSON()")
    whole = tab.ask("one('#map').getBoundingClientRect().toJSON()")
    for key, (front, back) in SIDES.items():
        tab.press(f"Arrow{key}")
        reached = tab.ask(BOX)
        is_at_edge = abs(start[front] - whole[front]) < 1
        assert reached == start if is_at_edge else reached[back] == pytest.approx(start[front], abs=1)
        start = reached


def test_a_box_its_row_and_the_panel_have_one_figure(built, tab, show):
    show("page=size&by=retained&symbol=__assert_func")
    own = re.search(r"Own size (\d+)", tab.words("#detail"))[1]
    tab.click("#detail a", "on the map")
    tab.click("#rows a", "__assert_func")
    assert tab.ask(f"""all(".outer[title='its own bytes, {own} bytes']").length""") == 1
    assert f"its own bytes {own} {own}" in tab.words("#rows")
    sizes = tab.ask("all('#rows td:nth-child(4)').map((each) => Number(each.textContent.replace(',', '')))")
    assert f"{sum(sizes):,} bytes" in tab.words("#trail")
    show("page=size&by=file&at=small.o")
    tab.click(".outer", "smaller")
    assert "200 smaller 200 bytes" in tab.words("#trail") and "v199 1 0.5%" in tab.words("#rows")


@pytest.mark.parametrize("name", ["new", "alone"])
def test_the_overview_has_gaps_budgets_and_what_if(built, tab, show, name):
    show("page=overview", name)
    flash = '[data-region="0"]'
    # An image alone does not count so large a hole.
    assert bool(re.search(r"Gaps between sections 32,756 7\d\.\d%", tab.words(flash))) == (name == "new")
    tab.click(f"{flash} summary")
    assert "0x0800000c gap 32,756 0x08008000 .text" in tab.words(f"{flash} .address-map")
    assert "src in RAM 8,600 9,000 400" in tab.words("#budgets")
    assert ("FLASH Not checked" in tab.words("#budgets")) == (name == "alone")
    frees = built.json(f"size {'new' if name == 'new' else 'release/new'} --without stdio")["frees"]
    assert re.search(rf"stdio \d+ names .*? {frees:,}", tab.words("#without"))
    assert ("small, from_a" in tab.words("#without")) == (name == "new")
    assert "__assert_func from_b src/b.c:5" in tab.words("#savings")


def test_an_image_alone_says_that_it_shows_no_marks(tab, show):
    show("page=marks", "alone")
    assert "Marks cannot be seen here" in tab.words("main") and "No definition" not in tab.words("main")
    tab.click("#tabs a", "Findings")
    assert "cannot show lost marks" in tab.words("main") and "member-not-loaded" not in tab.words("main")


def test_cxx_names_show_what_tells_them_apart(tab, show):
    show("page=size&by=file&at=main.o", width=640)
    labels = tab.ask("""
        const isWhole = (each) => each.scrollWidth <= each.clientWidth;
        all(".outer span:first-child").filter(isWhole).map((each) => each.textContent)
    """)
    assert [each.rpartition("apply")[2] for each in labels[:2]] == ["(char, long)", "(int)"]
    rows = tab.words("#rows")
    assert f"{LONG}(int)" in rows and "(section .rodata.sensors::" in rows and "_Z" not in rows


def test_a_new_edge_has_its_line_and_all_its_symbols(tab, show):
    show()
    group = "#changes > .group[open]"
    assert "new edge: from_b -> __assert_func, at src/b.c:5" in tab.words(group)
    count = int(re.search(r"(\d+) symbols", tab.words(group))[1])
    tab.click(f"{group} summary", f"{count - 5} more")
    assert tab.ask(f"all('{group} tr').length") == count > 50


def test_a_misspelt_handler_has_its_line_and_its_edit(tab, show):
    show("page=findings")
    assert "src/a.c:5 [default-handler]" in tab.words("#findings")
    assert "-void Systick_Handler(void)" in tab.words("#findings del")
    assert "+void SysTick_Handler(void)" in tab.words("#findings ins")
