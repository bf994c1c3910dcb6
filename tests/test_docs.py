"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from keepmark.cli.main import build_parser

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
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


@pytest.mark.parametrize("page", ["ir.md", "ir-linking.md", "annotations.md", "arc.md"])
def test_ir_commands_run(modules, page):
    lines = [line for line in "".join(blocks(page, "sh")).splitlines() if line.startswith("keepmark ir ")]
    assert lines
    for line in lines:
        modules.run(["bash", "-c", line])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run_and_leave_valid_ir(modules, page):
    modules.run([sys.executable, "-c", "\n".join([GIVEN, *blocks(page, "python"), "module.verify()"])])


def test_examples_on_firmware_print_what_the_manual_shows(project):
    case = ROOT / "tests/cases/cm-assert-pulls-malloc"
    project.write({path.name: path.read_bytes() for path in case.iterdir()})
    project.build(*re.findall(r'"(arm-none-eabi-gcc .*)"', (case / "case.toml").read_text()))
    shown = [block for block in blocks("size.md", "console") if re.match(r"\$ keepmark (size|why) ", block)]
    assert len(shown) == 2
    for command, *lines in map(str.splitlines, shown):
        assert set(lines) - {"    ..."} <= set(project.run(command[2:]).stdout.splitlines())


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]
