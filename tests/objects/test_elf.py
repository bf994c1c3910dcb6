import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection

from elf_links import ARM, SPLIT, START, causes, chain, compile_plainly, ld
from keepmark.errors import KeepmarkError
from keepmark.objects.contents import open_contents
from keepmark.objects.elf.header import read_header
from keepmark.objects.elf.reader import ElfObjects
from keepmark.objects.elf.relocations import read_relocations
from keepmark.objects.inspect import _defined_in, defined_symbols, read_tables

TARGETS = ("x86_64", "i386", "aarch64", "aarch64_be", "armv7a", "armebv7a", "riscv32", "riscv64", "mips64el")
SOURCE = """
    inline int shared(int v) { static int calls; return v + calls++; }
    __attribute__((weak)) int fallback = 3;
    static const char text[] = "text";
    extern int elsewhere(const char *);
    int run() { return shared(fallback) + elsewhere(text); }
"""


@pytest.mark.parametrize("target", TARGETS)
def test_tables_agree_with_pyelftools(project, target):
    compile_plainly(project, {"a.cpp": SOURCE}, f"clang-22 --target={target}-linux-gnu {SPLIT}")
    contents = open_contents(project.path / "a.o")
    objects = ElfObjects([contents], read_header(contents).target)
    tables, everything = objects.tables, np.ones(len(objects.tables.sections.file), bool)
    ours = {
        (
            tables.section_names[section].decode(),
            offset,
            tables.names.strings[tables.symbols.name[symbol]].decode(),
        )
        for chunk in read_relocations(objects, everything, everything)
        for section, offset, symbol, _ in zip(*chunk, strict=True)
    }
    with open(project.path / "a.o", "rb") as stream:
        elf = ELFFile(stream)
        table = elf.get_section_by_name(".symtab")
        theirs = {
            (
                elf.get_section(section["sh_info"]).name,
                each["r_offset"],
                table.get_symbol(each["r_info_sym"]).name,
            )
            for section in elf.iter_sections()
            if isinstance(section, RelocationSection)
            for each in section.iter_relocations()
        }
        definitions = {
            (symbol.name, elf.get_section(symbol["st_shndx"]).name, symbol["st_size"])
            for symbol in table.iter_symbols()
            if symbol["st_info"]["type"] in ("STT_FUNC", "STT_OBJECT") and symbol["st_shndx"] != "SHN_UNDEF"
        }
    assert ours == theirs
    assert {(each.name, each.section, each.size) for each in defined_symbols(contents.path)} == definitions


ODD_SYMBOLS = r"""
    int common; static int zero __attribute__((used)); __thread int own = 1;
    __attribute__((used, retain, section(".kept"))) static int kept = 2;
    int real(void) { return zero++; } int other(void) __attribute__((weak, alias("real")));
    void *choose(void) { return real; } int chosen(void) __attribute__((ifunc("choose")));
    __asm__(".globl fixed; fixed = 5; .data; plain: .LANCHOR0: .word 0; .section .debug_x; in_debug: .text");
"""


def as_a_link_sees_them(path):
    return _defined_in(read_tables(open_contents(path)))


@pytest.mark.parametrize("target", TARGETS)
def test_a_compile_sees_the_definitions_that_a_link_does(project, target):
    compiler = f"clang-22 --target={target}-linux-gnu -g -fcommon -Wa,-L"
    compile_plainly(project, {"a.c": ODD_SYMBOLS}, compiler)
    found = defined_symbols(project.path / "a.o")
    assert found == as_a_link_sees_them(project.path / "a.o")
    assert {each.name for each in found} >= {"common", "own", "kept", "other", "chosen", "plain"}


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_more_sections_than_the_header_can_count(project, linker):
    sections = "".join(f'.section .data.v{n},"aw"\n.globl v{n}\nv{n}: .byte 1\n' for n in range(66_000))
    compile_plainly(project, {"many.s": sections + ".text\n.globl _start\n_start: movb v65999(%rip), %al\n"})
    assert defined_symbols(project.path / "many.o") == as_a_link_sees_them(project.path / "many.o")
    project.build(f"{ld(linker)} --gc-sections -z noexecstack many.o -o app")
    assert causes(project, "v6599[89]") == {"v65998": "unreferenced", "v65999": "entry"}


@pytest.mark.parametrize("compiler", ["gcc", "gcc -m32 -fno-pic", ARM, "clang-22 --target=riscv64-linux-gnu"])
def test_a_chain_names_the_right_one_of_several_statics_in_a_section(project, compiler):
    source = """
        static volatile int before = 1, target = 2, after = 3;
        void other(void) { before = after; }
        void _start(void) { target = 77; }
    """
    compile_plainly(project, {"a.c": source}, f"{compiler} -O0 -ffunction-sections")
    project.build(f"{ld('lld')} --gc-sections a.o -o app")
    assert chain(project, "target") == [("root", "_start"), ("reference", "target")]
    # On Arm a relocation against a section may be an anchor, so the linker's graph has the section.
    holder = ".data" if compiler == ARM else "target"
    assert chain(project, "before")[1:] == [("reference", holder), ("same-section", "before")]


def test_a_reference_past_a_section_anchor_names_the_right_static(project):
    variables = "".join(
        f".type {name}, @object\n.size {name}, 4\n{name}: .word 1\n" for name in ("first", "second")
    )
    code = ".text\n.globl _start\n_start: lla a0, .LANCHOR0 + 4\n"
    project.write({"a.s": f".data\n.word 0\n.set .LANCHOR0, . + 0\n{variables}{code}"})
    project.run("riscv64-linux-gnu-as a.s -o a.o")
    project.build(f"{ld('lld')} --gc-sections a.o -o app")
    assert chain(project, "second") == [("root", "_start"), ("reference", "second")]


def test_a_truncated_object_is_named_at_every_length(project):
    compile_plainly(project, {"a.c": START})
    whole = (project.path / "a.o").read_bytes()
    for length in range(4, len(whole), 7):
        (project.path / "cut.o").write_bytes(whole[:length])
        with pytest.raises(KeepmarkError, match=r"cut\.o: damaged or truncated"):
            defined_symbols(project.path / "cut.o")
