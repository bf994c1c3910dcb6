"""The commands on an image that has no record."""

import json
import os
import random
import shutil

import pytest

import keepmark
from keepmark.errors import KeepmarkError
from samples import FIRMWARE, SPLIT, firmware_commands, row_named
from support import Project


def names(definition):
    return [step["name"] for step in definition["chain"]]


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    """fw.elf and fw.map, and other.elf from a build with no assert."""
    project = Project(tmp_path_factory.mktemp("mapped")).write(FIRMWARE)
    for name, options in (("other", "-DNDEBUG"), ("fw", "-g")):
        for command in firmware_commands(f"{name}.elf -Wl,-Map={name}.map", options):
            project.run(command)
    return project


def test_why_gives_the_chain_and_the_cut_of_the_watched_link(released, firmware):
    lone, watched = (each.json("why fw.elf _malloc_r") for each in (released, firmware))
    assert (lone["evidence"], watched["evidence"]) == ("image", "watched")
    [found], [true] = lone["definitions"], watched["definitions"]
    assert names(found)[:5] == names(true)[:5] and found["cause"] == "entry"
    assert [(each["source"], each["target"]) for each in found["cut"]["references"]] == [
        ("ring_push", "__assert_func")
    ]
    assert found["cut"]["frees"] == pytest.approx(true["cut"]["frees"], rel=0.1)
    assert released.run("keepmark why fw.elf _malloc_r").stdout.count("keepmark run") == 1
    assert sorted(os.listdir(released.path)) == ["fw.elf", "quiet.elf"]


def test_the_vector_table_is_a_root(released):
    [found] = released.json("why fw.elf Default_Handler")["definitions"]
    assert (found["cause"], names(found)) == ("vector-table", ["vector_table", "Default_Handler"])


def test_size_diff_and_report(released, firmware):
    lone, watched = (each.json("size fw.elf --top 0") for each in (released, firmware))
    assert lone["total"] == watched["total"] == sum(row["size"] for row in lone["rows"])
    assert row_named(lone, "main")["retained"] == pytest.approx(
        row_named(watched, "main")["retained"], rel=0.1
    )
    changes = released.run("keepmark diff quiet.elf fw.elf").stdout
    assert "__assert_func" in changes and changes.count("From the image alone") == 1
    assert released.json(f"diff {firmware.path}/fw.elf fw.elf")["evidence"] == "image"
    released.run("keepmark report fw.elf -o fw.html")
    page = (released.path / "fw.html").read_text()
    assert "From the image alone" in page and "cannot show lost marks" in page


def test_check_needs_a_record_or_image_only(released):
    assert "--image-only" in released.run("keepmark check fw.elf", status=2).stderr
    with pytest.raises(KeepmarkError, match="lost marks cannot be seen"):
        keepmark.open(released.path / "fw.elf").check()
    policy = 'require = ["vector_table", "absent"]\nforbid = ["_malloc_r"]\nhandlers = ["SVC_Handler"]\n'
    released.write({"keepmark.toml": policy + 'allow = ["debug_*"]\n[budget]\ntotal = 100\n'})
    found = json.loads(released.run("keepmark check fw.elf --image-only --format json", status=1).stdout)
    assert {(each["code"], each["name"]) for each in found["findings"]} == {
        ("required-missing", "absent"),
        ("forbidden-present", "_malloc_r"),
        ("default-handler", "SVC_Handler"),
        ("over-budget", "total"),
    }
    assert found["evidence"] == "image" and "unreferenced" in found["skipped"]
    released.write({"keepmark.toml": 'forbid = ["_malloc_r"]'})
    assert "cannot show lost marks" in released.run("keepmark check quiet.elf --image-only").stdout


def test_a_handler_that_is_still_the_weak_default(project):
    source = """
        void Default_Handler(void) { for (;;); }
        void SysTick_Handler(void) __attribute__((weak, alias("Default_Handler")));
        void SVC_Handler(void) {}
        void Reset_Handler(void) {}
        __attribute__((section(".text.0"))) void (*const table[])(void) =
            {(void (*)(void))0x20001000, Reset_Handler, SVC_Handler, SysTick_Handler};
    """
    project.write({"a.c": source, "keepmark.toml": 'handlers = ["SVC_Handler", "SysTick_Handler"]'})
    options = "-nostdlib -ffunction-sections -Wl,--sort-section=name -e Reset_Handler"
    project.run(f"arm-none-eabi-gcc -mcpu=cortex-m3 {options} a.c -o app")
    assert [each["name"] for each in project.json("check app --image-only")["findings"]] == [
        "SysTick_Handler"
    ]
    assert project.json("why app SVC_Handler")["definitions"][0]["cause"] == "vector-table"


def test_exports(project):
    source = 'void api_open(void) {} __attribute__((visibility("hidden"))) void api_close(void) {}'
    project.write({"a.c": source, "keepmark.toml": 'exports = ["api_*"]'}).run("gcc -shared a.c -o a.so")
    findings = project.json("check a.so --image-only")["findings"]
    assert [(each["code"], each["name"]) for each in findings] == [("not-exported", "api_close")]


def test_a_map_adds_archives_regions_and_what_was_discarded(mapped, firmware):
    lone = mapped.json("size fw.elf --map fw.map --by archive --top 0")
    assert lone["regions"] == firmware.json("size fw.elf")["regions"]
    assert any(row["name"].endswith("_nano.a") for row in lone["rows"])
    [lost] = mapped.json("why fw.elf debug_banner --map fw.map")["definitions"]
    assert (lost["fate"], lost["cause"], lost["object"]) == ("lost", "unreferenced", "ring.o")
    assert "fw.map" not in (lost["fix"] or "")
    assert mapped.run("keepmark diff other.elf fw.elf --map other.map --map fw.map --region RAM").stdout


def test_debug_information_gives_files_and_lines(mapped):
    [found] = mapped.json("why fw.elf ring_push")["definitions"]
    assert (found["file"], found["line"]) == ("ring.c", 3)
    assert [(step["file"], step["line"]) for step in found["chain"][1:]] == [("startup.c", 6), ("main.c", 3)]


def test_an_import_has_a_chain(project):
    project.write({"a.c": 'int puts(const char *);\nint main(void) { return puts(""); }'}).run(
        "gcc -g a.c -o app"
    )
    [found] = project.json("why app puts")["definitions"]
    assert names(found) == ["_start", "main", "puts"]


def test_confine_needs_the_regions_of_a_map(mapped, project):
    project.write({"keepmark.toml": '[[confine]]\nnames = ["sample", "ring_push"]\nregions = ["RAM"]'})
    question = f"check {mapped.path}/fw.elf --image-only"
    assert "--map" in project.run(f"keepmark {question}", status=2).stderr
    findings = project.json(f"{question} --map {mapped.path}/fw.map")["findings"]
    findings = [each for each in findings if each["severity"] == "error"]
    assert [(each["code"], each["name"]) for each in findings] == [("leaves-region", "ring_push")]


def test_a_map_tells_what_the_script_discards_from_what_is_collected(project):
    script = "ENTRY(go) SECTIONS { .text : { *(.text.go .text.idle) } /DISCARD/ : { *(SORT(.text.*)) } }"
    project.write({"a.c": "void go(void) {} void idle(void) {} void thrown(void) {}", "a.ld": script})
    project.run(f"arm-none-eabi-gcc {SPLIT} -nostdlib -T a.ld a.c -Wl,--gc-sections,-Map=app.map -o app")
    causes = {
        each["name"]: each["cause"] for each in project.json("why app '*' --map app.map")["definitions"]
    }
    assert causes == {"go": "entry", "idle": "unreferenced", "thrown": "script-discard"}


def test_atmels_relocate_section_is_data(project):
    script = "ENTRY(go) SECTIONS { .text 0x400000 : { *(.text*) } .relocate 0x20000000 : { *(.data*) } }"
    source = "void hooked(void) {} void (*hook)(void) = hooked; int more = -1; void go(void) { hook(); }"
    project.write({"a.c": source, "a.ld": script})
    project.run(f"arm-none-eabi-gcc -mcpu=cortex-m0 {SPLIT} -nostdlib -T a.ld a.c -o app")
    assert names(project.json("why app hooked")["definitions"][0]) == ["go", "hook", "hooked"]


def test_a_map_as_windows_writes_it(mapped):
    text = (mapped.path / "fw.map").read_text().replace("/usr/lib/", "C:/Program Files (x86)/Arm/")
    text = " \r\n".join(line if "DISCARD" in line else line.replace("/", "\\") for line in text.splitlines())
    mapped.write({"windows.map": text.encode()})
    theirs, ours = (mapped.json(f"why fw.elf _malloc_r --map {each}.map") for each in ("windows", "fw"))
    [found], [true] = theirs["definitions"], ours["definitions"]
    assert found["object"] == true["object"].replace("/usr/lib/", "C:/Program Files (x86)/Arm/")
    assert (names(found), found["cut"]["frees"]) == (names(true), true["cut"]["frees"])


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("other.map", "of another build than fw.elf: .text has"),
        ("board.ld", "not a map"),
        ("no", "No such file"),
        ("/dev/zero", "a map must be a regular file"),
    ],
)
def test_a_wrong_map_is_refused(mapped, given, said):
    assert said in mapped.run(f"keepmark size fw.elf --map {given}", status=2).stderr


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_a_map_whose_sections_fit_and_whose_symbols_do_not(project, linker):
    project.write({name + ".c": f"int {name}(void) {{ return 1; }}" for name in ("one", "two")})
    project.write({"main.c": "int one(void), two(void); int main(void) { return one() + two(); }"})
    project.run("clang-22 -c main.c one.c two.c")
    project.run("ar rc libtwo.a two.o")
    for name, order in (("a", "one.o libtwo.a"), ("b", "two.o one.o")):
        project.run(f"clang-22 -fuse-ld={linker} main.o {order} -o {name} -Wl,-Map={name}.map")
    assert project.json("why a two --map a.map")["definitions"][0]["object"] == "libtwo.a(two.o)"
    assert "of another build" in project.run("keepmark why a two --map b.map", status=2).stderr


def test_a_stripped_image_has_sizes_by_section(released, firmware):
    released.run("arm-none-eabi-strip fw.elf")
    sizes = released.json("size fw.elf --by section")
    assert sizes["total"] == firmware.json("size fw.elf")["total"]
    assert {".text", ".data", ".bss"} <= {row["name"] for row in sizes["rows"]}
    assert "stripped" in released.run("keepmark size fw.elf").stdout
    assert "stripped" in released.run("keepmark why fw.elf main", status=2).stderr
    released.run("keepmark report fw.elf -o fw.html")
    released.write({"keepmark.toml": 'forbid = ["_malloc_r"]'})
    assert [each["code"] for each in released.json("check fw.elf --image-only")["findings"]] == ["incomplete"]


def test_another_architecture_has_chains_only_from_relocations(project):
    project.write({"a.c": "int table[9] = {1}; int _start(int n) { return table[n]; }"})
    link = f"clang-22 --target=powerpc-linux-gnu -fno-pic {SPLIT} -nostdlib -static -fuse-ld=lld a.c -o app"
    project.run(link)
    assert row_named(project.json("size app"), "table")["size"] == 36
    [found] = project.json("why app table")["definitions"]
    assert (found["fate"], found["cause"], found["chain"]) == ("kept", "unexplained", [])
    project.run(f"{link} -Wl,--emit-relocs")
    assert names(project.json("why app table")["definitions"][0]) == ["_start", "table"]


def test_a_stale_record_is_not_replaced_by_the_image(released, firmware):
    shutil.copy(firmware.path / "quiet.elf.keepmark", released.path / "fw.elf.keepmark")
    for question in ("size fw.elf", "check fw.elf --image-only"):
        assert "record is older" in released.run(f"keepmark {question}", status=2).stderr


def test_the_cache_goes_by_contents(released):
    cache = {"KEEPMARK_CACHE_DIR": str(released.path / "cache")}
    first = released.run("keepmark size fw.elf", env=cache).stdout
    [entry] = (released.path / "cache").rglob("*.keepmark")
    written = entry.stat().st_ino
    assert released.run("keepmark size fw.elf", env=cache).stdout == first and entry.stat().st_ino == written
    entry.write_bytes(b"damaged")
    assert released.run("keepmark size fw.elf", env=cache).stdout == first
    assert released.run("keepmark size fw.elf", env={"KEEPMARK_CACHE_DIR": "quiet.elf/x"}).stdout == first
    shutil.copy(released.path / "quiet.elf", released.path / "fw.elf")
    assert released.run("keepmark size fw.elf", env=cache).stdout != first
    released.run("keepmark cache clear", env=cache)
    assert not list((released.path / "cache").rglob("*.keepmark"))


def test_a_damaged_image_is_read_or_refused_by_name(released):
    path, chance, refusals = released.path / "quiet.elf", random.Random(0), []
    intact = path.read_bytes()
    places = [*range(16, 52), *range(len(intact) - 1500, len(intact))]
    for _ in range(100):
        data = bytearray(intact)
        for _ in range(4):
            data[chance.choice(places)] = chance.choice([0, 1, 0x7F, 0xFF, chance.randrange(256)])
        path.write_bytes(data)
        try:
            keepmark.open(path).sizes()
        except KeepmarkError as error:
            refusals.append(str(error))
    assert refusals and all("quiet.elf: " in each for each in refusals)
