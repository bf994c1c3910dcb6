"""What a compile emitted, before any link-time optimisation."""

import os
import re
from shutil import copyfile

from keepmark.errors import KeepmarkError
from keepmark.ir.syntax.lexer import NAME, STRING, decode, unquote, unquote_name
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.inspect import DefinedSymbol, defined_symbols
from keepmark.watch.command import Source
from keepmark.watch.compile.job import Job
from keepmark.watch.compile.toolchain import ObjectFormat, Toolchain

SLIM_MARKER = b"__gnu_lto_slim\0"  # all that the symbol table of GCC's LTO object holds

IR_FUNCTION = re.compile(rf"(?m)^define ([^@\n]*)@({NAME})\((.*)")
IR_VARIABLE = re.compile(rf"(?m)^@({NAME}) = ((?:[\w()]+ )*?)(?:global|constant|alias|ifunc) (.*)")
IR_SECTION = re.compile(rf" section ({STRING})")
IR_UNDEFINED = {"external", "extern_weak", "available_externally"}
GCC_NODE = re.compile(r"(?m)^\*?(\S+)/\d+ \(.*\n  Type: (function|variable) definition.*\n((?:  .*\n)*)")


def emitted_symbols(job: Job, toolchain: Toolchain, path: str) -> list[DefinedSymbol]:
    contents = open_contents(path)
    if contents.format is Format.BITCODE:
        return _bitcode_symbols(job, toolchain, path)
    if toolchain.is_gcc and toolchain.compiler.lto and re.search(SLIM_MARKER, contents.data):
        return _slim_symbols(job, toolchain)
    return defined_symbols(path)


def object_spelling(ir_name: str, toolchain: Toolchain) -> str:
    """The object's name for what IR or GCC's dumps call `ir_name`."""
    if ir_name.startswith(("\1", "*")):  # an `asm` label
        return ir_name[1:]
    return ir_name if ir_name.startswith("?") else toolchain.label_prefix + ir_name


def front_end_ir(job: Job, source: Source, *options: str) -> str:
    """The IR of a source or of bitcode, untouched by the optimiser, as the user's own clang prints it."""
    path = job.scratch.path("unit.ll")
    job.run(
        [*options, *job.without_lto(), *ir_text_options(job, path), "-Xclang", "-disable-llvm-passes"], source
    )
    with open(path, "rb") as stream:
        return decode(stream.read())


def ir_text_options(job: Job, path: str) -> list[str]:
    return job.native("-S", "-emit-llvm", f"-o{path}")


def _bitcode_symbols(job: Job, toolchain: Toolchain, path: str) -> list[DefinedSymbol]:
    copy = copyfile(path, job.scratch.path("unit.bc"))  # some drivers go by the name alone
    text = front_end_ir(job, Source(copy, "ir"))
    used_list = re.search(r"(?m)^@llvm\.used = (.*)", text)
    used = set(re.findall(rf"@({NAME})", used_list[1])) if used_list else set()
    found = [(name, words, rest, True) for words, name, rest in IR_FUNCTION.findall(text)]
    found += [(name, words, rest, False) for name, words, rest in IR_VARIABLE.findall(text)]
    symbols = []
    for name, words, rest, is_function in found:
        if IR_UNDEFINED.isdisjoint(words.split()):
            is_external = {"internal", "private"}.isdisjoint(words.split())
            section = IR_SECTION.search(rest)
            can_be_root = toolchain.format is not ObjectFormat.COFF or (
                is_external and "msvc" in toolchain.compiler.target
            )
            spelling = object_spelling(unquote_name(name), toolchain)
            placed = unquote(section[1]) if section else ""
            symbols.append(
                DefinedSymbol(spelling, placed, is_function, is_external, name in used and can_be_root, 0)
            )
    return symbols


def _slim_symbols(job: Job, toolchain: Toolchain) -> list[DefinedSymbol]:
    """GCC's last symbol table before it writes its IR. It does not show `retain`."""
    with open(job.dump("ipa-cgraph"), "rb") as stream:
        *earlier, table = re.split(r"(?m)^\w+ Symbol table:$", os.fsdecode(stream.read()))
    if not earlier:
        raise KeepmarkError(
            f"{job.source.path}: {job.command.driver[0]} does not say what it emitted for LTO"
        )
    symbols = []
    for node in GCC_NODE.finditer(table):
        visibility = re.search(r"(?m)^  Visibility:(.*)", node[3])
        words = visibility[1].split() if visibility else []
        if "external" not in words:
            section = next((word[8:] for word in words if word.startswith("section:")), "")
            name = object_spelling(node[0][: node.end(1) - node.start()], toolchain)
            symbols.append(DefinedSymbol(name, section, node[2] == "function", "public" in words, False, 0))
    return symbols
