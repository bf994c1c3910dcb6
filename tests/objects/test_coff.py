import re

import pytest

from coff_links import MINGW_GCC, clang
from damage import assert_damage_is_named
from elf_links import compile_plainly
from keepmark.link.assembly import Assembly
from keepmark.link.coff.assemble import assemble
from keepmark.link.coff.groups import by_section_name, with_named_unwind_data
from keepmark.link.coff.options import from_link_arguments
from keepmark.link.coff.rules import rules_of
from keepmark.link.facts import InputFile, Linker
from keepmark.objects.coff.directives import read_directives
from keepmark.objects.coff.header import read_header
from keepmark.objects.coff.reader import CoffObjects
from keepmark.objects.contents import open_contents
from keepmark.objects.inspect import defined_symbols

SOURCE = """
    inline int shared(int v) { static int calls; return v + calls++; }
    __attribute__((used)) int stamp = 1;
    __attribute__((weak)) int fallback = 3;
    __attribute__((section(".a_long_section$name"))) double placed = 1;
    static int counter;
    extern int elsewhere(const char *);
    int run() { return shared(fallback) + elsewhere("text") + counter++; }
"""
COMPILERS = [clang(), clang("aarch64"), f"{MINGW_GCC} -Wa,-mbig-obj"]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_symbols_agree_with_llvm(project, compiler):
    compile_plainly(
        project, {"a_source_whose_name_fills_several_records.cpp": SOURCE}, f"{compiler} -g -o a.o"
    )
    listed = re.findall(
        r"^\w+ ([BDRTWbdrt]) ([^.$@]\S*)$", project.run("llvm-nm-22 a.o").stdout, re.MULTILINE
    )
    ours = [each for each in defined_symbols(project.path / "a.o") if not each.name.startswith(".")]
    expected = {name: kind.isupper() for kind, name in listed}
    assert {each.name: each.is_external for each in ours if "fallback" not in each.name} == {
        name: is_external for name, is_external in expected.items() if "fallback" not in name
    }
    assert [each.is_external for each in ours if "fallback" in each.name] == [True]
    assert [each.section for each in ours if "placed" in each.name] == [".a_long_section$name"]
    assert [each.name for each in ours if each.is_retained] == ["?stamp@@3HA"] * ("msvc" in compiler)


def test_directives():
    text = b'\xef\xbb\xbf /INCLUDE:"?a b@@" -export:f,data '
    text += b'"/AlternateName:x=y z"\0/nologo /DEFAULTLIB:"a/b:c.lib"'
    assert list(read_directives(text)) == [
        *((b"include", b"?a b@@"), (b"export", b"f,data")),
        *((b"alternatename", b"x=y z"), (b"defaultlib", b"a/b:c.lib")),
    ]


@pytest.mark.parametrize(
    ("compiler", "group"), [(COMPILERS[0], with_named_unwind_data), (COMPILERS[2], by_section_name)]
)
def test_damaged_objects(project, compiler, group):
    compile_plainly(project, {"a.cpp": SOURCE}, compiler)

    def read(contents):
        objects = CoffObjects([contents], machine := read_header(contents).machine)
        options, rules = from_link_arguments([], machine), rules_of(Linker("lld", (22,)))
        assemble(objects, Assembly(group(objects), [InputFile("a.o", None, 1)], None), options, rules)

    assert_damage_is_named(open_contents(project.path / "a.o"), read)
