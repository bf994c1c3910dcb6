"""`--enforce` makes every emitted `retain` a root, and changes nothing else."""

import pytest

from spies import write_spy
from support import need

ARM = "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -O2"
BARE = "-nostdlib -e main -Wl,--gc-sections"
MAIN = "int main(void) { return 0; }\n"
STAMPS = """
    #define PIN __attribute__((used, retain))
    PIN static const char pinned[] = "pinned stamp";
    __attribute__((used)) static const char loose[] = "loose stamp";
"""


def enforce(project, *commands):
    return project.build(*commands, options="--enforce")


def image(project, name="app"):
    return (project.path / name).read_bytes()


def causes(project, name="app"):
    return {mark["name"]: mark["cause"] for mark in project.json(f"check {name}")["marks"]}


@pytest.mark.parametrize("options", ["", "-flto", "-mbig-endian"])
def test_a_compiler_that_ignores_retain_passes_werror_and_keeps_it(project, options):
    project.write({"a.c": STAMPS + MAIN})
    done = project.run(
        f"keepmark run --enforce {ARM} {options} -fdata-sections -Werror -MD a.c {BARE} -o app"
    )
    assert done.stderr == ""
    assert b"pinned stamp" in image(project) and b"loose stamp" not in image(project)
    assert causes(project) == {"pinned": "retain", "loose": "unreferenced"}
    assert (project.path / "app.d").read_text() == "app: a.c\n"


def test_other_warnings_about_attributes_still_count(project):
    project.write({"a.c": STAMPS + "    int x __attribute__((no_such_thing));\n"})
    done = project.run(f"keepmark run --enforce {ARM} -c a.c")
    assert "no_such_thing" in done.stderr and "retain" not in done.stderr
    done = project.run(f"keepmark run --enforce {ARM} -Werror -c a.c", status=None)
    assert done.returncode and "no_such_thing" in done.stderr
    assert not (project.path / "a.o").exists()


def test_a_section_with_and_without_retain_passes_werror(project):
    source = """
        __attribute__((used, section(".table"))) int loose = 1;
        __attribute__((used, retain, section(".table"))) int pinned = 2;
    """
    assert project.write({"a.c": source}).run("keepmark run --enforce gcc -Werror -c a.c").stderr == ""


def test_what_shares_a_section_rides_along(project):
    enforce(project.write({"a.c": STAMPS + MAIN}), f"{ARM} -c a.c", f"{ARM} a.o {BARE} -o app")
    (finding,) = project.json("check app")["findings"]
    assert (finding["code"], finding["severity"], finding["line"]) == ("rides-along", "note", 2)
    assert finding["message"] == "12 bytes ride along with `pinned` in section `.rodata`: `loose`"
    assert "-fdata-sections" in finding["fix"]


def test_gccs_lto_converts_the_source_only_once(project):
    source = '__attribute__((retain)) const char pinned[] = "café stamp"; int main(void) { return 0; }'
    project.write({"a.c": source.encode("latin-1")})
    enforce(project, "gcc -finput-charset=latin1 -O2 -flto -c a.c", "gcc -O2 -flto a.o -o app")
    assert "café stamp".encode() in image(project)


@pytest.mark.parametrize("cc", ["gcc -flto", "x86_64-w64-mingw32-gcc"])
def test_coverage_stays_with_the_users_object(project, cc):
    project.write(
        {"a.c": "__attribute__((retain)) int pinned = 1; int main(void) { return 0; }", "out/keep": ""}
    )
    enforce(project, f"{cc} --coverage -c a.c -o out/a.c.o", f"{cc} --coverage out/a.c.o -o app.exe")
    assert bytes(project.path / "out/a.c.gcda") in (project.path / "app.exe").read_bytes()


def test_gccs_lto_keeps_an_external_retain_and_is_still_lto(project):
    source = """
        [[gnu::retain]] const char pinned[] = "pinned stamp";
        __attribute__((retain)) static const char silent[] = "silent stamp";
        __attribute__((section(".x"))) const char dropped[] = "dropped stamp";
    """
    enforce(
        project.write({"a.c": source + MAIN}), "gcc -std=c2x -O2 -flto -c a.c", "gcc -O2 -flto a.o -o app"
    )
    assert b"pinned stamp" in image(project)
    assert b"silent stamp" not in image(project) and b"dropped stamp" not in image(project)


@pytest.mark.parametrize("cc", ["gcc", "clang-22 -target x86_64-pc-windows-msvc", ARM])
def test_a_file_without_marks_compiles_to_the_same_bytes(project, cc):
    project.write({"plain.c": MAIN, "marked.c": STAMPS})
    command = f"{cc} -g {'-mno-incremental-linker-compatible' * ('msvc' in cc)} -c plain.c marked.c"
    project.run(command)
    before = image(project, "plain.o")
    enforce(project, command)
    assert image(project, "plain.o") == before


def test_a_common_symbol_is_held_from_the_command_line(project):
    project.write({"a.c": "__attribute__((retain)) int common[99];\n" + MAIN})
    enforce(project, f"{ARM} -fcommon -c a.c", f"{ARM} a.o {BARE} -o app")
    assert " common\n" in project.run("arm-none-eabi-nm app").stdout


def test_a_linker_too_old_for_the_flag(project):
    # Today's GNU ld made to act as 2.35: it says so, and sees the object with the flag taken off.
    old_linker = """
        #!/bin/sh
        case "$*" in *--version*) echo "GNU ld (GNU Binutils) 2.35"; exit;; esac
        touch -r a.o time
        printf '\\0' | dd of=a.o bs=1 seek=7 conv=notrunc status=none
        ld.bfd "$@"
        status=$?
        printf '\\3' | dd of=a.o bs=1 seek=7 conv=notrunc status=none
        touch -r time a.o
        exit $status
    """
    source = STAMPS + '    PIN const char public[] = "public stamp";\n' + MAIN
    write_spy(project.write({"a.c": source}), "old-ld", old_linker)
    enforce(project, "gcc -fdata-sections -c a.c", f"{project.path}/old-ld a.o -e main --gc-sections -o app")
    assert b"public stamp" in image(project)
    assert "pinned" in {finding["name"] for finding in project.json("check app")["findings"]}


MEMBERS = {
    "main.c": "int needed(void); int main(void) { return needed(); }",
    "needed.c": "int needed(void) { return 0; }",
    "pinned.c": '__attribute__((used, retain)) static const char s[] = "pinned stamp";',
    "a_member_with_a_long_name.cpp": """
        extern "C" const char *volatile sink;
        static struct R { R() { sink = "registered stamp"; } } registrar;
    """,
    "sink.c": "const char *volatile sink;",
    "idle.c": 'const char idle[] = "idle stamp";',
}


@pytest.mark.parametrize(
    ("cc", "ar", "link"),
    [
        ("gcc", "ar rcs", "-L. -lparts"),
        ("gcc", "ar rcsT", "-fuse-ld=gold -Wl,--start-group,libparts.a,--end-group"),
        ("clang-22 -flto", "llvm-ar-22 rcs", "-fuse-ld=lld libparts.a"),
        (
            "clang-22 -target arm64-apple-macos13",
            "llvm-ar-22 --format=darwin rcs",
            "-fuse-ld=lld -nostdlib libparts.a",
        ),
        (
            "clang-22 -target x86_64-pc-windows-msvc",
            "llvm-ar-22 rcs",
            "-fuse-ld=lld -nostdlib -Wl,/entry:main,/subsystem:console libparts.a",
        ),
    ],
)
def test_archives_load_just_the_members_that_start_themselves(project, cc, ar, link):
    need("ld.lld-22")
    enforce(project.write(MEMBERS), f"{cc} -c {' '.join(MEMBERS)}")
    project.run(f"{ar} libparts.a sink.o needed.o pinned.o idle.o a_member_with_a_long_name.o")
    project.build(f"{cc} main.o {link} -o app.exe", options="--enforce=archives")
    stamps = [
        name
        for name in ("pinned", "registered", "idle")
        if f"{name} stamp".encode() in image(project, "app.exe")
    ]
    assert stamps == ["pinned", "registered"]
    report = project.json("check app.exe")
    assert [(mark["fate"], mark["object"].removeprefix("./")) for mark in report["marks"]] == [
        ("kept", "libparts.a(pinned.o)")
    ]


@pytest.mark.parametrize(
    ("cc", "link"),
    [
        ("clang-22 -target x86_64-pc-windows-msvc", "-fuse-ld=lld -nostdlib -Wl,/entry:main,/opt:ref"),
        ("x86_64-w64-mingw32-gcc -g", "-Wl,--gc-sections"),
    ],
)
def test_why_calls_the_coff_anchor_retain(project, cc, link):
    enforce(
        project.write({"a.c": STAMPS + MAIN}),
        f"{cc} -Werror -fdata-sections -c a.c",
        f"{cc} a.o {link} -o app.exe",
    )
    (pinned,) = project.json("why app.exe pinned")["definitions"]
    assert (pinned["cause"], [step["name"] for step in pinned["chain"]]) == ("retain", ["pinned"])


def test_clang_cl_names_its_image_after_the_source(project):
    need("lld-link-22")
    project.write({"a.c": STAMPS + MAIN})
    enforce(project, "clang-cl-22 /O2 /Gw a.c -fuse-ld=lld /link /entry:main /nodefaultlib")
    assert b"pinned stamp" in image(project, "a.exe")
