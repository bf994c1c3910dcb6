"""The rarer forms in the script grammars of GNU ld and lld, held against those linkers."""

import random
import re

import pytest

from elf_links import START, causes, compile_plainly, ld
from keepmark.link.script import globs
from keepmark.link.script.sources import Role, Source, parse_scripts
from keepmark.link.script.values import region_bounds

SOURCE = START + "".join(f'int {name} __attribute__((section(".{name}"))) = 1;\n' for name in "abc")
SOURCE += 'const int r __attribute__((section(".r"))) = 1;'
BOTH = ("bfd", "lld")
# Statements in SECTIONS, the linkers that take them, and the variables that --gc-sections then leaves.
FORMS = [
    (".k : { KEEP(*(.a, .b)) }", ("bfd", "gold"), "b"),
    (".k : { KEEP(*(.a, .b)) }", ("lld",), "ab"),
    (".k : { KEEP(*(.a EXCLUDE_FILE(*m.o) .b .c)) } /DISCARD/ : { *(.b .c) }", ("bfd",), "ac"),
    (".k : { KEEP(*(.a EXCLUDE_FILE(*m.o) .b .c)) } /DISCARD/ : { *(.b .c) }", ("lld",), "a"),
    (".k : { KEEP(*(.a EXCLUDE_FILE(*m.o) .b .c)) }", ("gold",), ""),
    (".k : { KEEP(*(SORT(.a .b))) }", ("lld",), "ab"),
    (".k : { KEEP(SORT(EXCLUDE_FILE(*x.o) *)(.a)) }", ("bfd",), "a"),
    (".k : { KEEP([ .a .b ]) }", ("bfd",), "ab"),
    ("GROUP BIND(0x9000) : { .k : { KEEP(*(.a)) } }", ("bfd",), "a"),
    (".k : { KEEP(INPUT_SECTION_FLAGS(!SHF_MASKOS) *(.a)) }", ("bfd",), "a"),
    ("/DISCARD/ : ONLY_IF_RO { *(.a) } .k : { KEEP(*(.a)) }", ("bfd",), "a"),
    (".k : { KEEP(*(.a)) } \x1a \x0c \xa0 `", ("bfd",), "a"),
    ("OVERLAY 0x9000 : { .x { KEEP(*(.a)) } .y { KEEP(*(.b)) } }", ("bfd",), "ab"),
    (
        "CLASS(x) { KEEP(*(.a)) } CLASS(y) { KEEP(*(.b)) } .k : { CLASS(x) } /DISCARD/ : { CLASS(y) }",
        ("lld",),
        "a",
    ),
    ("CLASS(x) { *(.a) } .k : { KEEP(CLASS(x)) }", ("lld",), ""),
    (
        "CLASS(x) { KEEP(*(.a .r)) } .k : { INPUT_SECTION_FLAGS(SHF_WRITE) CLASS(x) } .l : { CLASS(x) }",
        ("lld",),
        "ar",
    ),
    ("/DISCARD/ : { *(.a .b) } } OVERWRITE_SECTIONS { .k : { KEEP(*(.a)) }", ("lld",), "a"),
    (".k : { *(.a) } /DISCARD/ : { KEEP(*(.a)) } } OVERWRITE_SECTIONS { .k : { KEEP(*(.b)) }", ("lld",), "b"),
]


@pytest.mark.parametrize(
    ("statements", "linker", "kept"),
    [(text, each, kept) for text, linkers, kept in FORMS for each in linkers],
)
def test_a_form_of_statement(project, statements, linker, kept):
    script = f"ENTRY(_start) SECTIONS {{ .text : {{ *(.text*) }} {statements} }}"
    compile_plainly(project, {"m.c": SOURCE, "s.ld": script.encode("latin-1")})
    project.build(f"{ld(linker)} --gc-sections -T s.ld m.o -o app")
    assert {name for name, cause in causes(project).items() if cause == "script-keep"} == set(kept)


def test_only_the_chosen_branch_of_a_default_is_kept(project):
    source = "void hook(void); void _start(void) { hook(); } void own(void) {} void spare(void) {}"
    compile_plainly(project, {"m.c": source, "s.ld": "hook = DEFINED(own) ? own : spare;"})
    found = causes(project.build(f"{ld('bfd')} --gc-sections m.o s.ld -o app"))
    assert (found["own"], found["spare"]) == ("entry", "unreferenced")


@pytest.mark.parametrize("linker", BOTH)
def test_include_is_not_sought_beside_the_script(project, linker):
    files = {
        "m.c": SOURCE,
        "ld/main.ld": "ENTRY(_start) INCLUDE keep.ld",
        "ld/keep.ld": "EXTERN(a)",
        "board/keep.ld": "EXTERN(b)",
    }
    compile_plainly(project, files)
    found = causes(project.build(f"{ld(linker)} --gc-sections -Lboard -T ld/main.ld m.o -o app"))
    assert (found["a"], found["b"]) == ("unreferenced", "script-reference")


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [
        ("n = DEFINED(n) ? n : 4K;", "n=8K", ""),
        ("n = DEFINED(n) ? n : 4K;", "", ""),
        ("n = 4K;", "", "n=8K"),
        ("PROVIDE(n = 4K);", "n=8K", ""),
        ("n = 4K; n += 4K; n <<= 1;", "", ""),
        ("n = 101b + 17o + 10d + 0ffh + $10 + 010 + LOG2CEIL(1025);", "", ""),
        ("m = 4K; n = m * 2; m = 1K;", "", ""),
    ],
)
def test_a_regions_length_is_the_linkers(project, text, before, after):
    script = f"{text} MEMORY {{ R : ORIGIN = 0, LENGTH = n }}"
    script += "SECTIONS { .text : { *(.text*) } >R /DISCARD/ : { *(*) } }"
    compile_plainly(project, {"m.c": START, "s.ld": script})
    first, last = (f"--defsym {each}" if each else "" for each in (before, after))
    printed = project.run(f"{ld('bfd')} {first} -T s.ld {last} m.o -M -o app").stdout
    given = [(Role.DEFSYM, before + ";"), (Role.MAIN, script), (Role.DEFSYM, after + ";")]
    (region,) = region_bounds(parse_scripts(Source(role, "s", "s", each) for role, each in given), {})
    assert region.length == int(re.search(r"^R +\w+ +(\w+)", printed, re.MULTILINE)[1], 16)


def test_an_assignment_knows_which_patterns_it_bounds():
    text = """SECTIONS {
        CLASS(c) { *(.c) }
        .data : { *(.a) first = .; *(.x .y) CLASS(c) PROVIDE(last = .); *(.b) }
        after = .;
        .bss : { *(.z) }
    }"""
    script = parse_scripts([Source(Role.MAIN, "s", "s", text)])
    first, last, after = script.assignments
    assert [each.output for each in script.assignments] == [".data", ".data", ""]
    for start, stop, sections in (first, last, {".x", ".y", ".c"}), (last, after, {".b"}):
        bounded = (each for each in script.patterns if start.position < each.position < stop.position)
        assert {each.section for each in bounded} == sections
    assert [each.position < after.position for each in script.outputs] == [True, False]


def test_the_glob_index_finds_what_trying_every_glob_finds():
    choose = random.Random(1)
    parts = ["a", "b", "ab.", ".text.long", "*", "?", "[ab]", "[!a]", "[]a]", "\\*", "["]
    patterns = {"".join(choose.choices(parts, k=choose.randint(1, 5))) for _ in range(300)}
    index, found = globs.GlobIndex(patterns), 0
    for _ in range(300):
        name = "".join(choose.choices([*parts[:5], "[", "]"], k=choose.randint(1, 5)))
        expected = {pattern for pattern in patterns if globs.matches(pattern, name)}
        assert set(index.matching(name)) == expected, name
        found += len(expected)
    assert found > 1000


@pytest.mark.parametrize("linker", BOTH)
@pytest.mark.parametrize(
    "commands", ["OUTPUT(fw)", "OUTPUT(fw) OUTPUT_FORMAT(binary)", "OUTPUT(fw) INCLUDE raw.ld"]
)
def test_a_script_names_the_image_and_its_format(project, linker, commands):
    script = commands + " ENTRY(_start) SECTIONS { .text : { *(.text*) KEEP(*(.a)) } }"
    compile_plainly(project, {"m.c": SOURCE, "s.ld": script, "raw.ld": "OUTPUT_FORMAT(binary)"})
    found = causes(project.build(f"{ld(linker)} --gc-sections -T s.ld m.o"), image="fw")
    assert (found["a"], found["b"]) == ("script-keep", "unreferenced")
    assert (project.path / "fw").read_bytes().startswith(b"\x7fELF") == (commands == "OUTPUT(fw)")
