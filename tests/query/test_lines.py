"""The line of each reference, held against the source that was compiled."""

import json
import shutil
import sys

import pytest

import keepmark
from samples import SPLIT
from support import need

SOURCES = {
    "util.h": """
        int target(int);
        static inline __attribute__((always_inline)) int helper(int v) {
            return target(v) * 3;
        }
    """,
    "main.c": """
        #include "util.h"
        extern volatile int counter;
        int other(int);
        __attribute__((noinline)) int twice(int v) {
            v = target(v) + 1;
            v *= other(v);
            return target(v + 9) - 2;
        }
        __attribute__((noinline)) int wrapped(int v) {
            v ^= other(v);
            return helper(v);
        }
        int _start(int v) {
            v = other(v);
            counter = v;
            v = wrapped(v) + 1;
            v = twice(v) + 2;
            return other(v) + 1;
        }
    """,
    "target.c": """
        volatile int counter, sink;
        __attribute__((noinline)) int target(int v) { return sink + v; }
        __attribute__((noinline)) int other(int v) { return sink - v; }
    """,
    # Collected, and long enough that its lines lie over those of firmware at address 0
    "dead.c": "extern volatile int sink;\nvoid dead(void) {\n" + "sink += 3;\n" * 300 + "}\n",
}
BARE = "-nostdlib -Wl,--gc-sections"
THUMB = "arm-none-eabi-gcc -mcpu=cortex-m0 -mthumb"
RISCV = "clang-22 --target=riscv32-unknown-elf -march=rv32imac -mrelax -fuse-ld=lld -Qunused-arguments"


def build(project, driver, linking="", options=f"-g -O1 {SPLIT}"):
    return project.write(SOURCES).build(
        f"{driver} {options} -c dead.c main.c target.c",
        f"{driver} {options} dead.o main.o target.o {BARE} {linking} -o app",
    )


def lines(answer):
    return [(site["file"], site["line"]) for site in answer["sites"]]


def assert_right(project, image="app"):
    [found] = project.json(f"why {image} target --all")["definitions"]
    referrers = {step["name"]: step for step in found["referrers"]}
    assert lines(referrers["twice"]) == [("main.c", 5), ("main.c", 7)]
    [site] = referrers["wrapped"]["sites"]
    assert [(each["function"], each["file"], each["line"]) for each in site["frames"]] == [
        ("helper", "util.h", 3),
        ("wrapped", "main.c", 11),
    ]
    assert {("main.c", 5), ("util.h", 3)} <= {
        (each["file"], each["line"]) for each in found["cut"]["references"]
    }
    [found] = project.json(f"why {image} counter")["definitions"]
    assert [(step["file"], step["line"]) for step in found["chain"]] == [(None, None), ("main.c", 15)]


@pytest.mark.parametrize(
    ("driver", "linking"),
    [
        pytest.param("gcc", "", id="x86-64"),
        pytest.param("gcc", "-s", id="stripped"),
        pytest.param("gcc -flto -fno-ipa-cp", "", id="lto"),
        pytest.param(THUMB, "", id="literal pools"),
        pytest.param("arm-none-eabi-gcc -marm", "", id="arm"),
        pytest.param(THUMB, "-Wl,-Ttext=0", id="address 0"),
        pytest.param(RISCV, "", id="relaxed"),
    ],
)
def test_each_reference_has_its_line(project, driver, linking):
    assert_right(build(project, driver, linking))


@pytest.mark.parametrize(("driver", "linking"), [("gcc", "-s"), ("riscv64-unknown-elf-gcc", "")])
def test_an_object_whose_first_code_is_from_a_header(project, driver, linking):
    header = "int target(int);\nint _start(int v) {\n    return target(v) + 1;\n}\n"
    project.write({"impl.h": header, "unit.c": '#include "impl.h"\n', "target.c": SOURCES["target.c"]})
    project.build(
        f"{driver} -g -Os {SPLIT} -c unit.c target.c", f"{driver} unit.o target.o {BARE} {linking} -o app"
    )
    assert lines(project.json("why app target")["definitions"][0]["chain"][-1]) == [("impl.h", 3)]


def test_functions_that_share_a_section(project):
    assert_right(build(project, THUMB, "-s", "-g -O1 -fdata-sections"))


@pytest.mark.parametrize("linking", ["", "-Wl,-Ttext=0"])
def test_binutils_alone_serves(project, tmp_path, monkeypatch, linking):
    build(project, THUMB, linking)
    (tmp_path / "bin").mkdir()
    for name in ("keepmark", "arm-none-eabi-addr2line"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert_right(project)
    (tmp_path / "bin/arm-none-eabi-addr2line").unlink()
    assert "on the PATH" in project.run("keepmark why app target").stdout


def test_an_object_that_was_rebuilt_since_is_not_read(project):
    build(project, "gcc", "-s").write({"main.c": b"\n\n" + (project.path / "main.c").read_bytes()})
    project.run(f"gcc -g -O1 {SPLIT} -c main.c")
    answer = project.json("why app counter")
    assert answer["definitions"][0]["chain"][-1]["line"] is None
    assert "No lines were found" in answer["notes"][0]


def test_the_text_has_one_line_for_a_step_and_all_with_all(project):
    build(project, "gcc")
    assert "from main.c:14, and 1 more line\n" in project.run("keepmark why app other").stdout
    assert "from main.c:14; main.c:18\n" in project.run("keepmark why app other --all").stdout
    assert "`wrapped` (util.h:3, inlined at main.c:11)" in project.run("keepmark why app target").stdout


def test_without_g_it_says_so_once(project):
    build(project, "gcc", options=f"-O1 {SPLIT}")
    assert project.run("keepmark why app '[to]*'").stdout.count("`-g`") == 1
    done = project.run([sys.executable, "-X", "importtime", "-m", "keepmark", "why", "app", "target"])
    assert "symboliser" not in done.stderr


def test_a_cut_lies_in_the_user_s_code_and_not_in_a_library_s_template(project):
    source = """
        #include <vector>
        int main(int count, char **) {
            std::vector<int> list;
            while (count--) list.push_back(count);
            return list.size();
        }
    """
    project.write({"a.cpp": source}).build(f"g++ -g -O2 {SPLIT} a.cpp -Wl,--gc-sections -o app")
    [found] = project.json("why app std::__throw_length_error")["definitions"]
    assert [(each["source"], each["file"], each["line"]) for each in found["cut"]["references"]] == [
        ("main", "a.cpp", 4)
    ]


def test_findings_and_sarif_carry_the_lines(project):
    build(project, "gcc").write({"keepmark.toml": 'forbid = ["counter"]'})
    [finding] = project.json("check app")["findings"]
    assert (finding["file"], finding["line"]) == ("main.c", 15)
    assert finding["chain"][-1] == {"name": "counter", "file": "main.c", "line": 15}
    [result] = json.loads(project.run("keepmark check app --format sarif", status=1).stdout)["runs"][0][
        "results"
    ]
    [step] = result["codeFlows"][0]["threadFlows"][0]["locations"]
    assert step["location"]["physicalLocation"]["region"] == {"startLine": 15}


def test_mach_o_with_its_dsym(project):
    need("dsymutil-22")
    driver = "clang-22 --target=arm64-apple-macos11"
    project.write(SOURCES).build(
        f"{driver} -g -O1 -c main.c target.c",
        f"{driver} -fuse-ld=lld -nostdlib -Wl,-dead_strip,-e,__start main.o target.o -o app",
    )
    assert "dsymutil" in project.json("why app target")["notes"][0]
    project.run("dsymutil-22 app")
    assert_right(project)


def test_pe_with_dwarf(project):
    assert_right(
        build(
            project, "x86_64-w64-mingw32-gcc -fno-asynchronous-unwind-tables -mcmodel=small", "-Wl,-e,_start"
        ),
        "app.exe",
    )


def test_a_table_has_its_own_line_and_never_another_s(project):
    project.write(
        {
            "vectors.c": "int _start(int);\nint (*const vectors[200])(int) = {_start};",
            "table.c": """
                extern int (*const vectors[])(int);
                static int handler(int v) { return v + 1; }
                int (*table[])(int) = {handler, 0};
                int _start(int v) { return table[v](v) + vectors[v](v); }
            """,
        }
    ).build(
        f"{THUMB} -g -O1 {SPLIT} -c vectors.c table.c",
        f"{THUMB} vectors.o table.o {BARE} -Wl,--section-start=.rodata=0 -o app",
    )
    [found] = project.json("why app handler")["definitions"]
    assert lines(found["chain"][-1]) == [("table.c", 3)]


def test_a_literal_in_assembly_belongs_to_the_code_that_loads_it(project):
    source = """\
        .thumb; .globl _start
        _start: ldr r0, =main
                ldr r1, named
                adr r2, table
        .balign 4
        named: .word other
        table: .word 0
    """
    project.write({"a.s": source, "b.c": "void main(void) {} void other(void) {}"})
    project.build("arm-none-eabi-gcc -g -nostdlib -ffunction-sections a.s b.c -Wl,--gc-sections -o app")
    [main], [other] = (keepmark.open(project.path / "app").why(each) for each in ("main", "other"))
    assert [(each.name, each.line) for each in main.chain] == [("_start", None), ("main", 2)]
    assert [each[:2] for each in main.cut.references] == [("_start", "main")]
    assert other.chain[-2].name == "named"


@pytest.mark.parametrize("collects", ["-Wl,--gc-sections", ""])
def test_why_gives_the_line_of_a_definition_with_no_mark(project, collects):
    project.write({"a.c": "int count;\nint main(void) { return count; }\nvoid Systick_Handler(void) {}\n"})
    project.build("gcc -g -ffunction-sections -c a.c").build(f"gcc a.o {collects} -o app")
    assert project.run("keepmark why app Systick_Handler").stdout.startswith("a.c:3: ")
