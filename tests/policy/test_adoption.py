"""What lets a project that exists already take up the gate."""

import json

import pytest

from elf_links import ARM, SPLIT, START
from keepmark.policy.spelling import likely_spelling

LINK = f"gcc -O2 {SPLIT} -nostdlib -static -Wl,--gc-sections"
USED = "__attribute__((used)) static int %s = 1;\n"
NUMBERED = "#define JOIN(a, b) a##b\n#define NAME(line) JOIN(entry_, line)\n" + USED % "NAME(__LINE__)"


def names(project, arguments):
    return [each["name"] for each in project.json(f"check {arguments}")["findings"]]


def test_a_baseline_passes_what_is_known_wherever_it_moves(project):
    project.write({"a.c": USED % "old" + USED % "gone" + NUMBERED + START}).build(f"{LINK} a.c -o app")
    project.run("keepmark check app --write-baseline known.json")
    project.write({"a.c": "int x;\n\n" + USED % "old" + "\n\n" + NUMBERED + START}).build(
        f"{LINK} a.c -o app"
    )
    done = project.run("keepmark check app --strict --baseline known.json")
    assert "The baseline excuses 2 findings, and lists 1 that it no longer finds." in done.stdout
    project.write({"a.c": USED % "old" + USED % "new" + START, "sub/b.c": USED % "old"})
    project.build(f"{LINK} a.c sub/b.c -o app")
    done = project.run(
        "keepmark check ../app --baseline ../known.json --format json", 1, cwd=project.path / "sub"
    )
    assert sorted(each["name"] for each in json.loads(done.stdout)["findings"]) == ["new", "old"]


def test_a_baseline_that_is_kept_elsewhere_fits_another_checkout(project):
    for folder, option in (("base", "--write-baseline"), ("work/change", "--baseline")):
        project.write({f"{folder}/a.c": USED % "old" + START, f"{folder}/.git/HEAD": ""})
        project.run(
            f"keepmark check {option} {project.path}/known.json -- {LINK} a.c -o app",
            cwd=project.path / folder,
        )


def test_a_baseline_excuses_no_further_growth(project):
    source = "volatile char room[%d]; int _start(void) { return *room; }"
    project.write({"a.c": source % 2000, "keepmark.toml": "budget.total = 1000"}).build(f"{LINK} a.c -o app")
    project.run("keepmark check app --write-baseline known.json")
    for size, status in ((1500, 0), (2500, 1)):
        project.write({"a.c": source % size}).build(f"{LINK} a.c -o app")
        project.run("keepmark check app --baseline known.json", status)


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', '{"version": 1, "findings": [{"name": []}]}'])
def test_a_damaged_baseline_is_refused(firmware, tmp_path, text):
    (tmp_path / "known.json").write_text(text)
    done = firmware.run(f"keepmark check fw.elf --baseline {tmp_path}/known.json", status=2)
    assert "known.json: not a baseline" in done.stderr


def test_allow_by_code_file_and_section_and_for_each_image(project):
    placed = '__attribute__((used, section(".meta.x"))) static int meta = 1;\n'
    guard = "__attribute__((used)) void guard(void) {}\n"
    project.write({"a.c": USED % "stamp" + placed + guard + START, "vendor/b.c": USED % "theirs"})
    project.build(f"{LINK} a.c vendor/b.c -o app", f"{LINK} a.c vendor/b.c -o boot")
    policy = """
        allow = [
          { file = "vendor/*", reason = "not ours" },
          { section = ".meta.*", code = "unreferenced", reason = "read from the objects" },
          { code = "script-discard", reason = "outdated" },
        ]
        [image.boot]
        allow = ["stamp"]
        strict = true
    """
    project.write({"keepmark.toml": policy})
    assert names(project, "app") == ["stamp", "guard", "script-discard"]
    assert '[image."boot"] is for an image' in project.run("keepmark check app", status=1).stdout
    found = project.json("check boot")["findings"]
    assert [(each["name"], each["severity"], each["line"]) for each in found] == [
        ("guard", "error", 3),
        ("script-discard", "note", 4),
    ]


BANNED = """
    #include <stdio.h>
    #include <stdlib.h>
    volatile float gain; volatile double exact; void *volatile block;
    __attribute__((noipa)) void step(void) { %s; }
    int main(void) { step(); }
"""


@pytest.mark.parametrize(
    ("ban", "code", "symbols"),
    [
        ("heap", "block = malloc(4)", {"malloc"}),
        (
            "heap",
            'char text[9]; snprintf(text, 9, "%d", (int)block); block = text',
            {"_malloc_r", "_realloc_r", "_free_r"},
        ),
        ("float", "gain = gain * 3", {"__aeabi_fmul", "__mulsf3"}),
        ("double", "exact = exact / 3; gain = gain * 3", {"__aeabi_ddiv", "__divdf3"}),
        ("stdio", 'puts("")', {"puts"}),
        ("exceptions", "if (block) throw 1", {"__cxa_throw", "__cxa_allocate_exception"}),
    ],
)
def test_a_ban_names_the_way_in_from_the_users_code(project, ban, code, symbols):
    driver = (
        f"{ARM.replace('gcc', 'g++')} -w -Os {SPLIT} --specs=nano.specs --specs=nosys.specs -Wl,--gc-sections"
    )
    options = "-nostartfiles -e main -Wl,--defsym=__dso_handle=0" + " -fno-exceptions" * (ban != "exceptions")
    project.write(
        {"keepmark.toml": f'ban = ["{ban}"]', "a.cpp": BANNED % code, "clean.cpp": BANNED % "block = 0"}
    )
    project.build(f"{driver} {options} a.cpp -o fw", f"{driver} {options} -fno-exceptions clean.cpp -o clean")
    found = project.json("check fw")["findings"]
    assert {each["name"] for each in found} & symbols
    assert all(each["severity"] == "error" and "main -> " in each["message"] for each in found)
    assert ban == "exceptions" or {each["name"] for each in found} <= symbols
    assert names(project, "clean") == []


def test_a_projects_own_versions_under_a_ban(project):
    source = """
        volatile float gain; volatile int port;
        #define OWN __attribute__((noipa))
        OWN int __aeabi_fmul(int a, int b) { return a; }
        OWN void *malloc(unsigned size) { return 0; }
        OWN int puts(const char *text) { for (; *text; text++) { %s } return 0; }
        void _start(void) { gain *= gain; port = puts(malloc(1)); }
    """
    project.write(
        {"a.c": source % ("port = port + *text;" * 9), "keepmark.toml": 'ban = ["float", "heap", "stdio"]'}
    )
    found = project.build(f"{ARM} -Os -fno-builtin -nostdlib a.c -o fw").json("check fw")["findings"]
    assert {each["name"]: each["severity"] for each in found} == {"__aeabi_fmul": "error", "puts": "note"}


def test_imported_data_is_forbidden_and_banned(project):
    source = "#include <stdio.h>\nextern char **environ; int main(void) { return puts(*environ); }"
    project.write({"a.c": source, "keepmark.toml": 'forbid = ["environ"]\nban = ["stdio"]'})
    assert sorted(names(project.build("gcc -fno-pie -no-pie a.c -o app"), "app")) == ["environ", "puts"]


@pytest.mark.parametrize(
    ("entry", "meant"),
    [
        ("system()", ["system"]),
        ("system ", ["system"]),
        ("system, gets", ["system", "gets"]),
        ("system@GLIBC_2.2.5", ["system"]),
        ("void *malloc(size_t)", ["malloc"]),
        ("operator new(unsigned long)", ["operator new"]),
        ("A::f(int) const", ["A::f"]),
        ("::free", ["free"]),
        ("^mem.*$", ["mem*"]),
        ("std::pair<int,int>::swap", ["std::pair<int, int>::swap"]),
        *(
            (each, [each])
            for each in ("operator new[]", "A::operator()", "A::operator,", "vtable for A", "-[A b:]")
        ),
        *(
            (each, [each])
            for each in ("(anonymous namespace)::f", "<T as A>::f", "_f@8", "[a-z]*alloc", "f.part.*")
        ),
    ],
)
def test_likely_spellings(entry, meant):
    assert likely_spelling(entry) == meant


def test_a_forbid_that_can_match_nothing_is_refused(firmware, tmp_path):
    (tmp_path / "gate.toml").write_text('\nforbid = ["malloc()"]')
    done = firmware.run(f"keepmark check fw.elf --policy {tmp_path}/gate.toml", status=2)
    assert 'gate.toml:2: "malloc()" in `forbid` can match no name; write "malloc"' in done.stderr
