"""The manual's examples run, and its links lead somewhere."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from keepmark.cli.main import COMMANDS, build_parser
from keepmark.gate.rules import CODES
from keepmark.render.codes import OTHER
from support import Project, need

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
}
# Has every name that the examples use.
PROGRAM = """
    void free(void *); int printf(const char *, ...);
    int table[4];
    __attribute__((annotate("slow"))) void copy(char *to) { *to = 0; }
    __attribute__((annotate("debug.x"))) int work(void) { int key = 1; return key; }
    void fft_step(void) {} void handler_a(void) {}
    int main(void) { free(table); return printf("%d", work()); }
"""
GIVEN = (
    "from keepmark import ir; module = ir.load('a.ll'); other_module = ir.load('c.ll'); modules = [module]\n"
)
# A project for every build system. It loses `build_stamp`, and with lld's rules `read_entry` too.
APP = {
    "main.c": """
        extern const char __start_entries[] __attribute__((weak));
        __attribute__((section("entries"))) const char read_entry[] = "read";
        int main(void) { return !__start_entries; }
    """,
    "table.c": """
        __attribute__((used, section(".stamp"))) static const char build_stamp[] = "build 41";
        void dump_state(void) __asm__("_ZN3dbg10dump_stateEv");
        void dump_state(void) {}
    """,
    "Makefile": "app: main.o table.o\n\t$(CC) $^ -Wl,--gc-sections -o $@\n",
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.21)
        project(app C)
        add_executable(app main.c table.c)
        target_link_options(app PRIVATE -Wl,--gc-sections)
    """,
    "meson.build": """
        project('app', 'c')
        executable('app', 'main.c', 'table.c', link_args: '-Wl,--gc-sections')
    """,
    "configure.ac": """
        AC_INIT([app], [1])
        AC_PROG_CC
        AC_CONFIG_FILES([Makefile])
        AC_OUTPUT
    """,
    "Makefile.in": "CC = @CC@\napp: main.o table.o\n\t$(CC) $^ -Wl,--gc-sections -o $@\n",
    "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/main.rs": "fn main() {}",
    "build.rs": """
        fn main() {
            let object = std::env::var("OUT_DIR").unwrap() + "/table.o";
            std::process::Command::new("cc").args(["-c", "table.c", "-o", &object]).status().unwrap();
            println!("cargo:rustc-link-arg={object}");
        }
    """,
}
# By the tool that a command names: what builds after a launcher was configured, and the image.
SYSTEMS = {
    "cmake": ("cmake --build out", "out/app"),
    "meson": ("ninja -C out", "out/app"),
    "configure": ("make", "app"),
    "cargo": ("", "target/debug/app"),
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """Those in shell blocks and at prompts."""
    prompted = [
        line[2:] for block in blocks(page, "console") for line in block.splitlines() if line[:2] == "$ "
    ]
    return [
        line
        for line in [*"".join(blocks(page, "sh")).splitlines(), *prompted]
        if line.startswith("keepmark ")
    ]


def script(page):
    """The lines of its shell blocks."""
    lines = "".join(blocks(page, "sh")).splitlines()
    assert lines
    return lines


def quoted(page, pattern):
    """The code within its sentences and tables that starts so."""
    found = re.findall(rf"`((?:{pattern})[^`\n]*)`", PAGES[page].read_text())
    assert found, pattern
    return found


def table(page, heading):
    """For each row of the table whose first column has this heading, the code in each cell."""
    rows = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", PAGES[page].read_text(), re.MULTILINE)[1]
    return [[re.findall("`(.*?)`", cell) for cell in row.split(" | ")] for row in rows.splitlines()]


def shell(project, line):
    """Run a line as it is written. Only `check` and `fix` may find fault."""
    done = project.run(["bash", "-c", line], status=None)
    may_fail = line.startswith(("keepmark check ", "keepmark fix "))
    assert done.returncode == 0 or (done.returncode == 1 and may_fail), done.stderr
    assert "keepmark: " not in done.stderr, done.stderr
    return done.stdout


def replay(project, session):
    """Run the commands of a console block. They print its other lines, in order, but for tools' versions.

    `...` stands for whole lines, or for the rest of one.
    """
    output = ""
    for line in re.findall(r"(?m)^\$ (.*)", session):
        if line.startswith("cd "):
            project = Project(project.path / line.removeprefix("cd "))
        else:
            output += shell(project, line)
    printed, shown = (re.sub(r"(lld|GNU ld) [\d.]+", r"\1", text).splitlines() for text in (output, session))
    rest = iter(printed)
    for line in shown:
        if not line.startswith("$ ") and line.strip() != "...":
            pattern = re.escape(line.removesuffix(" ...")) + ".*" * line.endswith(" ...")
            assert any(re.fullmatch(pattern, each) for each in rest), "\n".join([line, *printed])


def copy_example(name, folder):
    """Without what `make example` has built."""
    shutil.copytree(
        ROOT / "examples" / name, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out")
    )


def causes(project, image):
    return {mark["name"]: mark["cause"] for mark in project.json(f"check {image}")["marks"]}


@pytest.fixture
def app(project, tmp_path, monkeypatch):
    need("gcc", "make", "clang-22")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/clang").symlink_to(shutil.which("clang-22"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    return project.write(APP)


@pytest.fixture
def modules(project):
    project.write({"a.c": PROGRAM, "b.c": "int b;", "c.c": "int c;"})
    project.run("clang-22 -g -fno-discard-value-names -S -emit-llvm a.c c.c")
    project.run("clang-22 -c -emit-llvm a.c b.c")
    return project


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_every_command_is_one_that_keepmark_takes(page):
    for command in commands(page):
        words = shlex.split(re.split(r" [>|] ", command)[0], comments=True)[1:]
        assert build_parser(words[:1]).parse_args(words).run


def test_help_shows_each_command_with_an_example_that_it_takes(project):
    overview = project.run("keepmark --help").stdout
    examples = [shlex.split(each) for each in re.findall(r"(?m)^ +keepmark (.*)", overview)]
    assert [words[0] for words in examples] == list(COMMANDS)
    for words in examples:
        assert build_parser(words[:1]).parse_args(words).run
    assert project.run("keepmark", status=2).stderr == overview


def test_explain_lists_each_code_once_under_a_symptom(project):
    listing = project.run("keepmark explain").stdout
    assert sorted(re.findall(r"(?m)^  (\S+)", listing)) == sorted(
        [*CODES, "aliased", "not-defined", "same-section"]
    )
    assert OTHER not in listing


@pytest.mark.parametrize("page", ["arc.md"])  # ir/test_manual.py runs the other IR pages.
def test_ir_commands_run(modules, page):
    lines = [line for line in "".join(blocks(page, "sh")).splitlines() if line.startswith("keepmark ir ")]
    assert lines
    for line in lines:
        modules.run(["bash", "-c", line])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python") and page != "python.md"])
def test_python_examples_run_and_leave_valid_ir(modules, page):
    modules.run([sys.executable, "-c", "\n".join([GIVEN, *blocks(page, "python"), "module.verify()"])])


BUILDS = [" && ".join(row[1]) for row in table("build-systems.md", "Build")]
LAUNCHERS = [*script("build-systems.md"), *quoted("build-systems.md", "make CC=")]


@pytest.mark.parametrize("line", BUILDS + LAUNCHERS)
def test_each_way_to_build_finds_the_lost_mark(app, line):
    need(*re.findall(r"cmake|meson|cargo|ccache", line))
    then, image = next((SYSTEMS[name] for name in SYSTEMS if name in line), ("", "app"))
    if "configure" in line:
        app.run("autoconf")
    shell(app, line)
    shell(app, then if line in LAUNCHERS else "")
    assert causes(app, image)["build_stamp"] == "unreferenced"


def test_the_cache_is_shown_and_cleared(app, monkeypatch, tmp_path):
    monkeypatch.setenv("KEEPMARK_CACHE_DIR", str(tmp_path / "cache"))
    show, clear = quoted("build-systems.md", "keepmark cache")
    assert str(tmp_path / "cache") in shell(app.build("gcc -c main.c"), show)
    assert list(tmp_path.glob("cache/**/*.json"))
    shell(app, clear)
    assert not list(tmp_path.glob("cache/**/*.json"))


def test_check_and_why(app):
    app.build("make")
    for line in [*script("check.md"), *script("commands.md")]:
        if " -- " in line:
            (app.path / "app").unlink()
        assert ("dbg::dump_state" if "dump_" in line else "build_stamp") in shell(app, line)
    (completion,) = quoted("commands.md", "keepmark completion")
    app.run(["bash", "-e"], stdin=shell(app, completion) + "\ncomplete -p keepmark")
    (prediction,) = (block for block in blocks("check.md", "console") if "--as-linker" in block)
    replay(app, prediction)


def test_fix(app):
    (session,) = blocks("fix.md", "console")
    replay(app, session)


@pytest.mark.parametrize(("source", "code"), [(row[0][0], row[1][0]) for row in table("marks.md", "Source")])
def test_misplaced_marks_are_found(app, source, code):
    (line,) = quoted("marks.md", "keepmark check ")
    (app.path.parent / "bin/cc").symlink_to(shutil.which("clang-22"))
    assert f"[{code}]" in shell(app.write({"table.c": source}), line)


def test_enforcing(app):
    make, archives, header, passes = script("enforce.md")
    (uart,) = blocks("enforce.md", "c")
    app.write({"uart.c": uart, "codec.c": '__attribute__((used, retain)) static char codec[] = "flac";'})
    shell(app, make)
    assert causes(app, "app")["build_stamp"] == "unreferenced"  # `used` alone is still collectable

    app.build("cc -c codec.c").run("ar rcs libcodecs.a codec.o")
    shell(app, archives)
    assert causes(app, "app")["codec"] == "retain"

    shell(app, header)
    kept = causes(app.build("clang main.o uart.o -Wl,--gc-sections -o app"), "app")
    assert (kept["version"], kept["uart_note"]) == ("retain", "unreferenced")

    (example,) = (block for block in blocks("ir.md", "python") if "class Align" in block)
    app.write(
        {"tools/mine.py": f"from keepmark import ir\n{example}".replace("Align", "Mine").replace("16", "256")}
    )
    app.run("rm main.o table.o")
    shell(app, passes)
    assert re.search(r"00 T main$", app.run("nm app").stdout, re.MULTILINE)

    (opt,) = quoted("enforce.md", "keepmark ir ")
    shell(app, 'clang -I"$(keepmark include)" -S -emit-llvm uart.c -o a.ll')
    shell(app, opt)
    assert ["keepmark.retain_with" in (app.path / name).read_text() for name in ("a.ll", "b.ll")] == [
        True,
        False,
    ]


def test_size_policy_and_report_on_firmware(project):
    need("make", "arm-none-eabi-gcc")
    case = ROOT / "tests/cases/cm-assert-pulls-malloc"
    files = {path.name: path.read_bytes() for path in case.iterdir()}
    compile_, link = re.findall(r'"(arm-none-eabi-gcc .*)"', files["case.toml"].decode())
    for folder, option in (("", ""), ("base/", "-DNDEBUG")):
        project.write({folder + name: data for name, data in files.items()})
        project.write({f"{folder}Makefile": f"all:\n\t{compile_} {option}\n\t{link}\n"})
    (policy, *others), (job,) = blocks("policy.md", "toml"), blocks("ci.md", "yaml")
    for other in others:
        shell(project.write({"keepmark.toml": other}), "keepmark check -- make -s")
    project.write({"keepmark.toml": policy})
    script_text = files["board.ld"].decode()
    for flash, code in (("4K", "region-overflow"), ("256K", "forbidden-present")):
        project.write({"board.ld": script_text.replace("256K", flash), "summary.md": ""})
        has_failed, printed = False, ""
        for step in job.split("      - ")[1:]:
            if (line := re.search(r"run: (keepmark .*)", step)) and (
                not has_failed or "!cancelled()" in step
            ):
                done = project.run(["bash", "-c", line[1]], None, env={"GITHUB_STEP_SUMMARY": "summary.md"})
                assert done.returncode == 0 or line[1] in ("keepmark run -- make", "keepmark check fw.elf")
                has_failed, printed = has_failed or bool(done.returncode), printed + done.stdout
        assert f"[{code}]" in printed and "__assert_func" in (project.path / "summary.md").read_text()
        results = json.loads((project.path / "keepmark.sarif").read_text())["runs"][0]["results"]
        assert code in [each["ruleId"] for each in results]
        assert code in (project.path / "report.html").read_text()
    for line in script("ci.md"):
        project.run(line)

    project.write({"units.cpp": "#include <iostream>\nint inches(int feet) { return feet * 12; }"})
    project.write({"app.cpp": "int inches(int); int main() { return inches(2); }"})
    project.build("g++ -O2 -c app.cpp units.cpp", "g++ -static app.o units.o -o app")
    for session in (
        block for page in ("size.md", "policy.md", "report.md") for block in blocks(page, "console")
    ):
        if "before.keepmark" in session:
            project.run("cp base/fw.elf base/fw.elf.keepmark .")
        replay(project, session)
    assert "_malloc_r" in (project.path / "fw.html").read_text()


def test_the_guide_to_an_image_alone(project):
    need("make", "arm-none-eabi-gcc")
    copy_example("blinky", project.path)
    project.run(["make", "-s", "CC=arm-none-eabi-gcc -Wl,-Map=fw.map,-u,_malloc_r"])
    project.run("cp fw.elf last-release.elf")
    for line in script("image.md"):
        done = project.run(line, status=None)
        assert done.returncode <= line.startswith("keepmark check ")
        assert "references decoded from its code" in done.stdout + done.stderr


def test_the_tutorial_ends_at_a_passing_gate(project):
    need("make", "arm-none-eabi-gcc")
    copy_example("blinky", project.path)
    for session in blocks("tutorial.md", "console"):
        replay(project, session)
    project.run("keepmark check fw.elf --strict")


def test_the_readme_mends_its_firmware(project):
    need("make", "g++", "arm-none-eabi-gcc")
    copy_example("", project.path / "examples")
    replay(project, "".join(blocks("README.md", "console")))
    project.run("keepmark check try/blinky/fw.elf --strict")


@pytest.mark.parametrize(
    ("page", "example"), [("vanished.md", ""), ("failed-links.md", "blinky"), ("boot.md", "clock")]
)
def test_a_guide_prints_what_it_shows(project, page, example):
    need("make", "g++", "arm-none-eabi-gcc")
    copy_example(example, project.path)
    replay(project, "".join(blocks(page, "console")))


def test_the_guide_to_the_stack_prints_what_it_shows(project):
    need("make", "arm-none-eabi-gcc")
    copy_example("console", project.path / "examples/console")
    replay(project, "".join(blocks("stack.md", "console")))


def test_the_guide_to_wrong_code_finds_its_leak(project):
    need("g++")
    shutil.copytree(ROOT / "tests/rules/feature-leak/inline-function", project.path, dirs_exist_ok=True)
    replay(project, *blocks("targets.md", "console"))


def test_a_rule_is_one_file(project):
    (rule,) = blocks("architecture.md", "py")
    driver = (
        "from keepmark import checks; checks.__path__.append('.'); from keepmark.cli.main import main; main()"
    )
    project.write({"large_constructor.py": rule})
    project.write(
        {"a.c": '__attribute__((constructor)) void slow(void) { asm(".skip 5000"); } int main() {}'}
    )
    done = project.build("gcc a.c -o app").run([sys.executable, "-c", driver, "check", "app"])
    assert "[large-constructor]" in done.stdout


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]
