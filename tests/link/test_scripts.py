import os

import pytest

from elf_links import SPLIT, START, causes, compile_plainly, ld
from keepmark.errors import KeepmarkError
from keepmark.link.script.sources import Role, Source, parse_scripts

VENDOR = """\
/* Entry point, by Andr\xe9 */
OUTPUT_FORMAT ("elf64-x86-64", "elf64-x86-64", "elf64-x86-64")
ENTRY( _start )
SEARCH_DIR(parts)
_Min_Heap_Size = 0x200 ;  _stack = DEFINED(_own_stack) ? _own_stack : 4K;
INCLUDE "memory.ld"
GROUP ( extra.o AS_NEEDED ( libspare.a ) )
EXTERN(wanted, also_wanted)
REGION_ALIAS("ROM", FLASH);
PHDRS { text PT_LOAD FLAGS(5); data PT_LOAD; }
SECTIONS
{
  .isr_vector ORIGIN(FLASH) :
  {
    . = ALIGN(4); /* KEEP(*(.commented)) */
    KEEP (*(.isr_vector))
    LONG(0x55AA) *(.after_long)
  } >FLASH :text =0xff
  .text : ALIGN(8) SUBALIGN(4) { *(.text) *(.text*)
    KEEP(*(SORT_BY_NAME(SORT_BY_ALIGNMENT(.sorted.*)))) } > ROM
  .lists : { KEEP (*(EXCLUDE_FILE (*extra.o *crtend?.o) .list)) KEEP(*extra.o(.only_extra , .other)) } > ROM
  .flags : { KEEP(INPUT_SECTION_FLAGS(SHF_WRITE) *(.by_flag*)) PROVIDE_HIDDEN (__flags_end = .); } > ROM
  .classes : { KEEP(*(.class_[a-c]?)) } > ROM
  .data : AT (ADDR(.classes) + SIZEOF(.classes)) { _sdata = .; *(.data .data.*) . += 4; } >RAM :data
  .bss (NOLOAD): { *(.bss*) *(COMMON) . = . + _Min_Heap_Size; } > RAM
  /DISCARD/ : { libspare.a ( * ) *(.thrown .eh_frame .note*) }
  .comment 0 : { *(.comment) }
  ASSERT(_sdata >= ORIGIN(RAM), "data (and more) is misplaced")
}"""
MEMORY = """
    MEMORY
    {
    FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 256K - 0x10
    RAM (xrw): org = 0x20000000, len = 1M
    }
"""
KEPT = ("isr_vector", "sorted.a", "list", "by_flag_w", "class_b1")
LOST = ("commented", "after_long", "only_extra", "class_d1")


def variables(*sections, prefix=""):
    return "".join(
        f'int {prefix}{name.replace(".", "_")} __attribute__((section(".{name}"))) = 1;\n'
        for name in sections
    )


@pytest.mark.parametrize("linker", ["bfd", "lld"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_script_as_vendors_write_it(project, linker, newline):
    main = (
        START
        + variables(*KEPT, *LOST, "thrown")
        + 'const int by_flag_r __attribute__((section(".by_flag_r"))) = 1;'
    )
    extra = variables("list", "only_extra", prefix="extra_") + "int wanted = 1, also_wanted = 2;"
    compile_plainly(project, {"main.c": main, "extra.c": extra, "spare.c": "int spare;"})
    project.run("ar rcs libspare.a spare.o")
    project.write({"board.ld": VENDOR.replace("\n", newline).encode("latin-1"), "parts/memory.ld": MEMORY})
    project.build(f"{ld(linker)} --gc-sections -T board.ld main.o -o app")
    assert causes(project) == {
        **dict.fromkeys([*(name.replace(".", "_") for name in KEPT), "extra_only_extra"], "script-keep"),
        **dict.fromkeys([*LOST, "by_flag_r", "extra_list"], "unreferenced"),
        **dict.fromkeys(["wanted", "also_wanted"], "script-reference"),
        # For KEEP, GNU ld overlooks INPUT_SECTION_FLAGS and lld overlooks EXCLUDE_FILE.
        {"bfd": "by_flag_r", "lld": "extra_list"}[linker]: "script-keep",
        "_start": "entry",
        "thrown": "script-discard",
        "spare": "member-not-loaded",
    }


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_insert_leaves_the_default_layout_in_force(project, linker):
    source = (
        START
        + variables("table", "other")
        + "__attribute__((constructor)) void early(void) { table = other; }"
    )
    compile_plainly(project, {"main.c": source + variables("listed")}, f"gcc -O0 {SPLIT}")
    project.write({"add.ld": "SECTIONS { .listed : { KEEP(*(.listed)) } } INSERT AFTER .text;"})
    project.build(f"{ld(linker)} --gc-sections -T add.ld main.o -o app")
    found = causes(project)
    assert (found["listed"], found["early"], found["table"]) == ("script-keep", "init-fini", "init-fini")


@pytest.mark.parametrize(
    ("linker", "plain", "provided"),
    [
        ("bfd", "unreferenced", "unreferenced"),
        ("gold", "script-reference", "script-reference"),
        ("lld", "script-reference", "unreferenced"),
    ],
)
def test_a_name_in_an_expression(project, linker, plain, provided):
    source = """
        void hook(void);
        void _start(void) { hook(); }
        void hooked(void) {}
        void plain(void) {}
        void provided(void) {}
    """
    compile_plainly(project, {"main.c": source})
    project.write({"names.ld": "PROVIDE(hook = hooked); unused = plain; PROVIDE(spare = provided);"})
    project.build(f"{ld(linker)} --gc-sections main.o names.ld -o app")
    assert causes(project) == {"_start": "entry", "hooked": "entry", "plain": plain, "provided": provided}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SECTIONS {\n .text : { *(.text) \n", "x.ld:3: .*expected an input section description or `}`"),
        ("\n\n/* never closed", "x.ld:3: .*a comment never ends"),
        ("a = " + "(" * 5000, "nested more than 100 deep"),
        ("a = " + "-" * 5000, "nested more than 100 deep"),
        ("INCLUDE x.ld", "nested more than 100 deep"),
    ],
)
def test_a_script_that_cannot_be_read_is_blamed_by_line(text, message):
    with pytest.raises(KeepmarkError, match=message):
        parse_scripts([Source(role, "x.ld", "x.ld", text) for role in (Role.MAIN, Role.INCLUDED)])


def test_an_unused_provide_exports_nothing(project):
    source = '__attribute__((visibility("hidden"))) void provided(void) {}'
    compile_plainly(project, {"a.c": source, "names.ld": "PROVIDE(spare = provided);"})
    project.build(f"{ld('bfd')} -shared --gc-sections a.o names.ld -o app")
    assert causes(project) == {"provided": "unreferenced"}


def test_a_very_long_sum_is_evaluated():
    text = "MEMORY { A : ORIGIN = 0, LENGTH = " + " + ".join(["1"] * 5000) + " }"
    assert parse_scripts([Source(Role.MAIN, "m", "m", text)]).regions[0].length.value(None) == 5000


def test_region_sizes_are_evaluated():
    regions = parse_scripts([Source(Role.MAIN, "m", "m", os.fsdecode(MEMORY))]).regions
    values = [(each.name, each.origin.value(None), each.length.value(None)) for each in regions]
    assert values == [("FLASH", 0x08000000, 256 * 1024 - 16), ("RAM", 0x20000000, 1 << 20)]
