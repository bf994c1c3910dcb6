"""Each example in the IR pages runs on stock output of clang 14 and 22, and the program still works."""

import re
import shlex
from pathlib import Path

import pytest

from keepmark import ir

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ["ir.md", "ir-bodies.md", "ir-calls.md", "ir-linking.md", "annotations.md"]
SOURCES = {
    "a.c": """
        void free(void *); void *malloc(unsigned long); int printf(const char *, ...);
        _Alignas(16) char table[16];
        __attribute__((annotate("slow"))) void copy(char *to) { *to = 3; }
        __attribute__((annotate("debug.x"), annotate("trace"), annotate("avx2")))
        int work(void) { int key = 1; return key; }
        int fft(void) __asm__("_ZN3dsp3fftEv");
        int fft(void) { return 2; }
        void fft_step(void) {} void handler_a(void) {} void idle(void) {} void api_open(void) {}
        int main(void) { free(malloc(1)); copy(table); printf("=%d%d%d\\n", work(), fft(), *table); }
    """,
    "b.c": "int b;",
    "c.c": "int c;",
    "arm.c": "void fft_step(void) {}",
    "hooks.c": """
        int puts(const char *);
        void trace(void *p) { puts("free"); }
        void trace_enter(const char *name) { puts("enter"); }
        void trace_exit(const char *name) { puts("exit"); }
        int has_avx2(void) { puts("asked"); return 0; }
    """,
}
# What the program prints besides its own line, by a word in the example.
ADDED = {"summary": ["runs: 1"], "wrap(": ["work is done"], "splice": ["free"]}
ADDED |= {"class Trace": ["enter", "exit"], "class Dispatch": ["asked"]}


def blocks(language):
    texts = [(DOCS / page).read_text() for page in PAGES]
    return [block for text in texts for block in re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)]


@pytest.fixture(params=[14, 22])
def version(request, project, monkeypatch):
    project.write(SOURCES)
    monkeypatch.chdir(project.path)
    project.run(f"clang-{request.param} -g -S -emit-llvm a.c c.c")
    project.run(f"clang-{request.param} -c hooks.c")
    return request.param


def run(project, version, file):
    assert project.run(f"clang-{version} {file} hooks.o -o app").stderr == ""
    lines = project.run("./app").stdout.splitlines()
    lines.remove("=123")
    return lines


def test_python(project, version):
    for block in blocks("python"):
        module = ir.load("a.ll")
        names = {"ir": ir, "module": module, "other_module": ir.load("c.ll"), "modules": [module]}
        exec(block, names)
        for name in re.findall(r"(?m)^class (\w+)", block):
            ir.run_passes(names["module"], [names[name]()])
        names["module"].save("edited.ll")
        # A link writes LLVM 22's text when pointers are typed.
        printed = run(project, 22 if "ir.link" in block else version, "edited.ll")
        assert printed == next((lines for word, lines in ADDED.items() if word in block), []), block


def test_commands(project, version):
    project.run(f"clang-{version} -c -emit-llvm a.c b.c")
    project.run(f"clang-{version} --target=armv7a-none-eabi -S -emit-llvm arm.c")
    project.run("ar rcS libb.a b.bc")
    # The block that builds app.cpp runs in builder/test_examples.py.
    lines = [line for block in blocks("sh") if "app.cpp" not in block for line in block.splitlines()]
    assert len(lines) > 10
    for line in lines:
        assert project.run(["bash", "-c", line]).stderr.count("warning") == 0, line
        words = shlex.split(line, comments=True)
        if "arm.ll" in words:
            assert ".thumb_func" in project.run(f"llc-{version} b.ll -o -").stdout
        elif "-o" in words:
            through_llvm = "link" in words or "a.bc" in words
            assert run(project, 22 if through_llvm else version, words[words.index("-o") + 1]) == [], line
            project.run(f"clang-{version} -g -S -emit-llvm a.c")


def test_the_session_that_removes_what_nothing_reaches(project, version):
    (session,) = blocks("console")
    command, _, shown = session.partition("\n")
    project.run("cp a.ll app.ll")
    assert project.run(command.removeprefix("$ ")).stdout == shown
    assert run(project, version, "small.ll") == []
