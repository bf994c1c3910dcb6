import html

import pytest
from markdown_it import MarkdownIt

import keepmark
from keepmark.render.diff import OPTIMISED
from samples import ODD_FILE, ODD_SHOWN, SPLIT

LINK = "-Wl,--gc-sections"


def by_name(entries):
    return {entry["name"]: entry for entry in entries}


def adds_up(diff):
    sizes = sum(each["size"] for each in diff["appeared"]) - sum(each["size"] for each in diff["vanished"])
    return sizes + sum(each["delta"] for each in diff["changed"]) == diff["total"]["delta"]


def test_what_appeared_comes_with_the_new_edge(firmware):
    diff = firmware.json("diff quiet.elf fw.elf")
    malloc = by_name(diff["appeared"])["_malloc_r"]
    assert (malloc["via"]["source"], malloc["via"]["target"]) == ("ring_push", "__assert_func")
    assert by_name(diff["changed"])["ring_push"]["delta"] > 0
    assert [region["name"] for region in diff["regions"]] == ["FLASH", "RAM"]
    assert diff["vanished"] == diff["marks"] == []
    assert adds_up(diff)
    text = firmware.run("keepmark diff quiet.elf fw.elf").stdout
    assert "new edge: ring_push -> __assert_func" in text
    assert len(text.splitlines()) < 30


def test_what_vanished_comes_with_its_cause(firmware):
    vanished = by_name(firmware.json("diff fw.elf quiet.elf")["vanished"])
    assert vanished["_malloc_r"]["cause"] == "member-not-loaded"
    assert vanished["__func__"]["cause"] == "not-defined"


def test_a_link_equals_itself(firmware):
    assert "No symbol, size or mark changed." in firmware.run("keepmark diff fw.elf fw.elf.keepmark").stdout


def test_marks_roots_and_namesakes(project):
    helper = "__attribute__((noipa)) static int helper(int x) { return x * 9; }\n"
    project.write(
        {
            "a.c": helper
            + "int b(int); int main(int count, char **words) { return helper(count) + b(count); }",
            "old/b.c": "__attribute__((used, retain)) int version = 1; int b(int x) { return x; }",
            "new/b.c": helper
            + """
                __attribute__((used)) int version = 1;
                __attribute__((used, retain)) int serial = 2;
                int b(int x) { return helper(x) + 1; }
            """,
        }
    )
    project.build(*(f"gcc -O1 {SPLIT} a.c {side}/b.c {LINK} -o {side}/app" for side in ("old", "new")))
    diff = project.json("diff old/app new/app")
    assert [(mark["name"], mark["old"]["fate"], mark["new"]["fate"]) for mark in diff["marks"]] == [
        ("version", "kept", "lost")
    ]
    appeared = by_name(diff["appeared"])
    assert appeared.keys() == {"helper", "serial"}
    assert appeared["helper"]["via"]["source"] == "b"
    assert appeared["serial"]["via"]["roots"] == ["retain"]
    assert [(each["name"], each["cause"]) for each in diff["vanished"]] == [("version", "unreferenced")]
    assert adds_up(diff)


@pytest.mark.parametrize(
    ("driver", "lto", "cause"),
    [("gcc", "-flto", "inlined"), ("clang-22 -fuse-ld=lld", "-flto=thin", "unreferenced")],
)
def test_it_stays_short_between_a_plain_and_an_lto_build(project, driver, lto, cause):
    count = 60
    steps = "".join(
        f"int step{each}(int x) {{ return x * {each + 2} ^ state(x); }}\n" for each in range(count)
    )
    declarations = "".join(f"int step{each}(int);" for each in range(count))
    calls = "".join(f"x = step{each}(x);" for each in range(count))
    state = (
        "__attribute__((noinline)) static int state(int x) { static volatile int seen; return seen += x; }\n"
    )
    project.write(
        {
            "steps.c": state + steps,
            "main.c": f"{declarations} int main(int x, char **v) {{ {calls} return x; }}",
        }
    )
    build = f"{driver} -O2 {SPLIT} main.c steps.c {LINK}"
    project.build(f"{build} -o plain", f"{build} {lto} -o lto")
    diff = project.json("diff plain lto")
    assert diff["appeared"] == []  # although LTO renames and hides symbols
    assert [each["cause"] for each in diff["vanished"]] == [cause] * count
    assert adds_up(diff)
    text = project.run("keepmark diff lto plain").stdout
    assert f"no longer {OPTIMISED[cause]}" in text
    assert len(text.splitlines()) < 25


def test_names_stay_text_in_markdown(odd):
    page = (
        MarkdownIt("commonmark")
        .enable("table")
        .render(odd.run("keepmark diff plain app --format markdown").stdout)
    )
    assert f"<code>{html.escape(ODD_SHOWN)}</code>" in page
    assert f"<code>{html.escape(ODD_FILE)}:4</code>" in page
    assert not any(tag in page for tag in ("<img", "<b>", "<em>", "<a "))
    assert "\x1b" not in odd.run("keepmark diff plain app").stdout


def test_the_order_of_changes_and_the_line_of_a_new_edge(project):
    source = """volatile char a[%d], b[%d], c[%d];
        __attribute__((noipa)) int extra(void) { return 1; }
        int _start(void) { return a[0] + b[0] + c[0] %s; }"""
    for name, values in {"old": (900, 100, 5000, ""), "new": (100, 400, 5200, "+ extra()")}.items():
        project.write({"a.c": source % values})
        project.build(f"gcc -g -O1 {SPLIT} -nostdlib -static -Wl,--gc-sections a.c -o {name}")
    old, new = (keepmark.open(project.path / each) for each in ("old", "new"))
    for sort, order in {"change": "abc", "growth": "bca", "size": "cba"}.items():
        names = [each.name for each in old.diff(new, sort=sort).changed]
        assert [each for each in names if len(each) == 1] == list(order)
    text = project.run("keepmark diff old new --sort growth --top 1").stdout
    assert "+300  b (100 -> 400)" in text and "_start -> extra, at a.c:3" in text


def test_an_image_alone_does_not_say_why_it_lacks_a_definition(project):
    project.write({"a.c": "void helper(void) {} void _start(void) { CALL; }"})
    for image, call in ("old", "helper()"), ("new", ""):
        project.run(
            f"gcc -ffunction-sections -nostdlib -static '-DCALL={call}' a.c -Wl,--gc-sections -o {image}"
        )
    assert [(each["name"], each["cause"]) for each in project.json("diff old new")["vanished"]] == [
        ("helper", "unknown")
    ]


def build_with_two_buffers(project, name, sizes, second, options, is_watched):
    user = "static volatile char buf[{}]; int {}(int i) {{ return buf[i]; }}"
    project.write(
        {
            "net/util.c": user.format(sizes[0], "net"),
            second: user.format(sizes[1], "ui"),
            "main.c": "int net(int), ui(int); int main(int n, char **v) { return net(n) + ui(n); }",
        }
    )
    command = f"gcc -O1 {options} {SPLIT} main.c net/util.c {second} {LINK} -o {name}"
    (project.build if is_watched else project.run)(command)


@pytest.mark.parametrize("second", ["ui/lcd.c", "ui/util.c"])
@pytest.mark.parametrize("watched", [(True, True), (False, True), (True, False), (False, False)])
def test_statics_of_one_name_are_compared_each_with_itself(project, second, watched):
    build_with_two_buffers(project, "old", (2000, 1000), second, "-g", watched[0])
    build_with_two_buffers(project, "new", (1360, 1640), second, "-g", watched[1])
    changed = project.json("diff old new")["changed"]
    assert {(each["old"], each["new"]) for each in changed if each["name"] == "buf"} == {
        (2000, 1360),
        (1000, 1640),
    }
    by_directory = by_name(project.json("diff old new --by directory")["changed"])
    assert (by_directory["net"]["delta"], by_directory["ui"]["delta"]) == (-640, 640)


def test_statics_whose_files_one_side_does_not_show_are_charged_to_no_file(project):
    build_with_two_buffers(project, "old", (2000, 128), "ui/util.c", "", is_watched=False)
    build_with_two_buffers(project, "new", (2000, 928), "ui/util.c", "", is_watched=True)
    [grown] = [
        each for each in project.json("diff old new --by directory")["changed"] if each["delta"] == 800
    ]
    assert grown["name"].startswith("(statics of one name")


def test_the_folder_of_an_earlier_question_does_not_matter(project):
    build_with_two_buffers(project, "old", (2000, 1000), "ui/lcd.c", "-g", is_watched=False)
    build_with_two_buffers(project, "new", (2000, 1640), "ui/lcd.c", "-g", is_watched=False)
    project.run("keepmark size ../old", cwd=project.path / "ui")
    diff = project.json("diff old new --by directory")
    assert ([each["name"] for each in diff["changed"]], diff["left_out"]) == (["ui"], [])


def test_a_growth_limit_with_an_empty_region_is_refused(firmware):
    assert (
        "names no region" in firmware.run("keepmark diff quiet.elf fw.elf --max-growth =5", status=2).stderr
    )


@pytest.mark.parametrize("by", ["directory", "file", "archive"])
def test_debug_information_on_one_side_moves_nothing(project, by):
    build_with_two_buffers(project, "old", (2000, 1000), "ui/lcd.c", "-g", is_watched=False)
    build_with_two_buffers(project, "new", (2000, 1000), "ui/lcd.c", "", is_watched=False)
    diff = project.json(f"diff old new --by {by}")
    assert diff["changed"] == []
    assert "no debug information" in diff["left_out"][0]


@pytest.mark.parametrize("rest", ["const int small[9] = {1};", ""], ids=["part", "whole"])
def test_a_move_between_directories_shows_against_an_image_alone(project, rest):
    table = "const int table[500] = {1};"
    main = "extern const int table[]; int main(int n, char **v) { return table[n]; }"
    command = "gcc -g -O1 main.c drv/d.c app/t.c -o"
    project.write({"main.c": main, "drv/d.c": rest + table, "app/t.c": ""}).run(f"{command} old")
    project.write({"drv/d.c": rest, "app/t.c": table.replace("1", "2")}).build(f"{command} new")
    changed = by_name(project.json("diff old new --by directory")["changed"])
    assert (changed["drv"]["delta"], changed["app"]["delta"]) == (-2000, 2000)


def test_an_option_that_loads_a_member_is_named_before_a_weak_reference(project):
    main = "__attribute__((weak)) int extra(void); int main(void) { return extra ? extra() : 0; }"
    project.write({"main.c": main, "extra.c": "int extra(void) { return 3; }"}).build("gcc -c main.c extra.c")
    project.run("ar rc libextra.a extra.o")
    project.build(f"gcc main.o libextra.a {LINK} -o old", f"gcc main.o -u extra libextra.a {LINK} -o new")
    via = by_name(project.json("diff old new")["appeared"])["extra"]["via"]
    assert (via["source"], via["roots"]) == (None, ["command-line"])
