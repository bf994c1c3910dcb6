"""`keepmark.retain_with` and `keepmark.compiler_used`, judged by the bytes of real images."""

import re
from pathlib import Path

import pytest

import keepmark
from keepmark import ir
from keepmark.ir.passes.retain import Retain
from support import need

FLAGS = f"-O2 -g -ffunction-sections -fdata-sections '-I{Path(keepmark.__file__).parent}/include'"
ELF = [f"-Wl,--gc-sections -fuse-ld={name}" for name in ("bfd", "gold", "lld", "mold")]
DARWIN = ["-fuse-ld=lld -nostdlib -Wl,-dead_strip"]
MICROSOFT = ["-fuse-ld=lld -nostdlib -Wl,/entry:main,/subsystem:console,/opt:ref"]

# Each text says whether it must be in the image.
FILES = {
    "a.c": """
        #include <keepmark.h>
        volatile int port, live_data = 1, dead_data = 1, live_zero, dead_zero;
        static volatile int twin = 5;
        void live(void) { port = 1; }
        void dead(void) { port = 2; }
        static void inlined(void) { port = 3; }
        static inline void never_emitted(void) { port = 4; }
        int other(void);
        KEEPMARK_RETAIN_WITH(live) static const char a[] = "yes: live";
        KEEPMARK_RETAIN_WITH(dead) static const char b[] = "no: dead";
        KEEPMARK_RETAIN_WITH(inlined) const char c[] = "yes: inlined";
        KEEPMARK_RETAIN_WITH(never_emitted) const char d[] = "no: never emitted";
        KEEPMARK_RETAIN_WITH(live_data) static const char e[] = "yes: live data";
        KEEPMARK_RETAIN_WITH(dead_data) static const char f[] = "no: dead data";
        KEEPMARK_RETAIN_WITH(live_zero) const char g[] = "yes: live zero";
        KEEPMARK_RETAIN_WITH(dead_zero) const char h[] = "no: dead zero";
        KEEPMARK_RETAIN_WITH(twin) static const char i[] = "yes: live twin";
        KEEPMARK_RETAIN_WITH(dead) KEEPMARK_RETAIN_WITH(live) const char j[] = "yes: either";
        KEEPMARK_COMPILER_USED static const char k[] = "no: static for the compiler";
        KEEPMARK_COMPILER_USED const char l[] = "no: external for the compiler";
        KEEPMARK_RETAIN static const char m[] = "yes: retained";
        int main(void) { live(); inlined(); return live_data + live_zero + twin + other(); }
    """,
    "b.c": """
        #include <keepmark.h>
        static volatile int twin = 6;
        int read_twin(void) { return twin; }
        KEEPMARK_RETAIN_WITH(twin) static const char i[] = "no: dead twin";
        int other(void) { return 0; }
    """,
}
WANTED = set(re.findall(r"yes: [a-z ]+", FILES["a.c"]))


def texts_in(path):
    return {text.decode() for text in re.findall(rb"(?:yes|no): [a-z ]+", path.read_bytes())}


@pytest.mark.parametrize(
    ("cc", "links"),
    [
        ("clang-22", ELF),
        ("clang-22 -flto", ELF),
        ("clang-14 -flto=thin", ELF),
        ("clang-22 -target arm64-apple-macos13", DARWIN),
        ("clang-22 -target arm64-apple-macos13 -flto", DARWIN),
        ("clang-22 -target x86_64-pc-windows-msvc", MICROSOFT),
        ("clang-22 -target x86_64-pc-windows-msvc -flto", MICROSOFT),
        ("clang-22 -target thumbv7m-none-eabi", ["-fuse-ld=lld -nostdlib -Wl,-e,main,--gc-sections"]),
    ],
)
def test_a_definition_is_in_the_image_exactly_when_its_owner_is(project, cc, links):
    need("ld.mold", "ld.lld-22", "ld.lld-14")
    project.write(FILES).build(f"{cc} {FLAGS} -c a.c b.c", options="--enforce")
    for link in links:
        project.run(
            f"{cc} a.o b.o {link} -s -o app.exe" if links is ELF else f"{cc} a.o b.o {link} -o app.exe"
        )
        assert texts_in(project.path / "app.exe") == WANTED, link


@pytest.mark.parametrize(
    ("cc", "link"),
    [
        ("clang-22", ELF[2]),
        ("clang-22 -target arm64-apple-macos13", DARWIN[0]),
        ("clang-22 -target x86_64-pc-windows-msvc", MICROSOFT[0]),
    ],
)
def test_why_names_the_edge_and_check_is_content(project, cc, link):
    project.write(FILES).build(f"{cc} {FLAGS} a.c b.c {link} -o app.exe", options="--enforce")
    report = project.json("check app.exe --all")
    assert {finding["severity"] for finding in report["findings"]} == {"note"}
    marks = {mark["name"]: mark for mark in report["marks"]}
    assert [(step["name"], step["edge"]) for step in marks["e"]["chain"][-2:]] == [
        ("live_data", "reference"),
        ("e", "retain-with"),
    ]
    assert marks["c"]["chain"][-1]["edge"] == "retain-with"
    assert "only with `dead`" in marks["b"]["reason"]


@pytest.mark.parametrize("cc", ["gcc", "clang-22"])
def test_without_keepmark_the_header_keeps_too_much(project, cc):
    project.write(FILES).run(f"{cc} {FLAGS} -Wall -Werror -Wno-unused-function a.c b.c {ELF[0]} -o app")
    assert texts_in(project.path / "app") > WANTED | {"no: dead", "no: dead data"}


def test_include_prints_the_headers_folder(project):
    assert (Path(project.run("keepmark include").stdout.strip()) / "keepmark.h").is_file()


def test_what_cannot_be_exact_is_kept_and_said(project):
    source = """
        #define WITH(owner) __attribute__((annotate("keepmark.retain_with=" #owner)))
        __attribute__((naked)) void bare(void) { __asm__("ret"); }
        void elsewhere(void);
        char buffer[100000];
        WITH(bare) const char a[] = "yes: naked";
        WITH(elsewhere) const char b[] = "yes: elsewhere";
        WITH(buffer) const char c[] = "yes: large zeros";
        int main(void) { return 0; }
    """
    done = project.write({"a.c": source}).run(f"keepmark run --enforce clang-22 {FLAGS} a.c {ELF[0]} -o app")
    assert "a.c:5: keepmark: note: `a` is kept whether or not `bare` is, because that is naked" in done.stderr
    assert texts_in(project.path / "app") == {"yes: naked", "yes: elsewhere", "yes: large zeros"}
    findings = project.json("check app")["findings"]
    assert [(finding["code"], finding["line"]) for finding in findings] == [
        ("kept-without-owner", n) for n in (5, 6, 7)
    ]


def test_cxx_owners_are_looked_up_by_their_source_names(project):
    source = """
        #include "shared.h"
        volatile int port;
        namespace uart {
            void open(int) { port = 1; }
            void open(char) { port = 2; }
            KEEPMARK_RETAIN_WITH(open) const char note[] = "yes: overload";
        }
        namespace radio {
            void open() { port = 3; }
            KEEPMARK_RETAIN_WITH(open) __attribute__((section(".meta"))) const char b[] = "no: other scope";
            struct Chip { void reset() { port = 4; } };
        }
        template <class T> void send(T) { port = 5; }
        KEEPMARK_RETAIN_WITH(send) __attribute__((section(".meta"))) const char a[] = "yes: template";
        KEEPMARK_RETAIN_WITH(radio::Chip::reset) const char b[] = "no: member";
        KEEPMARK_RETAIN_WITH(in_header) const char c[] = "yes: other files have copies";
        int main() { uart::open('c'); send(1); }
    """
    project.write({"a.cpp": source, "shared.h": "#include <keepmark.h>\ninline void in_header() {}\n"})
    project.build(f"clang++-22 {FLAGS} -g0 a.cpp {ELF[1]} -o app", options="--enforce")
    assert texts_in(project.path / "app") == {
        "yes: overload",
        "yes: template",
        "yes: other files have copies",
    }


@pytest.mark.parametrize(
    ("triple", "anchored"),
    [
        ("x86_64-linux-gnu", None),
        ("arm64-apple-macos13", None),
        ("x86_64-pc-windows-msvc", ["inner"]),
        ("x86_64-w64-windows-gnu", ["inner", "outer"]),
    ],
)
def test_the_pass_lowers_retain_metadata_once(triple, anchored):
    module = ir.parse(
        f'target triple = "{triple}"\n@inner = internal global ptr null, !retain !0\n'
        "define void @outer() !retain !0 {\n  ret void\n}\n!0 = !{}\n"
    )
    module.annotations.add("outer", "the user's own")
    ir.run_passes(module, [Retain()])
    module.verify()
    text = module.text()
    assert "!retain" not in text and list(module.used) == ["inner", "outer"]
    assert [annotation.text for annotation in module.annotations] == ["the user's own"]
    anchor = module.find("keepmark.anchor")
    assert (anchor and anchor.references()) == anchored
    ir.run_passes(module, [Retain()])
    assert module.text() == text
