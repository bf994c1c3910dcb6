import re

import numpy as np
import pytest

from damage import assert_damage_is_named
from elf_links import compile_plainly
from keepmark.link.facts import InputFile, Linker
from keepmark.link.macho.assemble import MachAssembly
from keepmark.link.macho.options import read_options
from keepmark.link.macho.rules import rules_of
from keepmark.objects.contents import open_contents
from keepmark.objects.inspect import defined_symbols
from keepmark.objects.macho.header import read_header
from keepmark.objects.macho.reader import MachObjects

SOURCE = """
    inline int shared(int v) { static int calls; return v + calls++; }
    __attribute__((used)) static const char stamp[] = "stamp";
    __attribute__((section("__DATA,__sixteen_chars_"))) double placed = 1;
    extern int elsewhere(const char *, double);
    int run() { try { return shared(1) + elsewhere("text", 1.37); } catch (int) { return 0; } }
"""


@pytest.mark.parametrize("target", ["arm64-apple-macos13", "x86_64-apple-macos13", "arm64_32-apple-watchos7"])
def test_symbols_agree_with_llvm(project, target):
    compile_plainly(project, {"a.cpp": SOURCE}, f"clang-22 -target {target} -g")
    listed = re.findall(
        r"\((__\w+,__\w+)\) (.*) ([^l\s]\S*)$", project.run("llvm-nm-22 -m a.o").stdout, re.MULTILINE
    )
    expected = {
        (name, section, "non-external" not in words, "no dead strip" in words)
        for section, words, name in listed
    }
    ours = defined_symbols(project.path / "a.o")
    assert {(each.name, each.section, each.is_external, each.is_retained) for each in ours} == expected
    assert {each.name: each.size for each in ours}["__ZL5stamp"] == 6


@pytest.mark.parametrize("cpu", ["arm64", "x86_64"])
def test_damaged_objects(project, cpu):
    flags = f"-target {cpu}-apple-macos13 -femit-dwarf-unwind=always"
    compile_plainly(project, {"a.cpp": SOURCE}, f"clang-22 {flags}")
    intact = open_contents(project.path / "a.o")

    def read(contents):
        objects = MachObjects([contents], read_header(contents).target)
        assembly = MachAssembly(objects, objects.tables, [InputFile("a.o", None, 1)], None)
        chosen = np.zeros(len(assembly.tables.symbols.file), bool)
        assembly.link(read_options([], True), rules_of(Linker("lld", (22,))), chosen, ())

    assert_damage_is_named(intact, read)
