"""What clang's IR says of a compile. Importing the IR package takes time, so this is imported when needed."""

import os
import re
from collections.abc import Iterable, Iterator
from shutil import copyfile

from keepmark.ir.syntax.lexer import NAME, STRING, decode, unquote, unquote_name
from keepmark.ir.syntax.references import globals_in
from keepmark.objects.contents import Format
from keepmark.objects.inspect import DefinedSymbol
from keepmark.watch.command import Source
from keepmark.watch.compile.job import Job
from keepmark.watch.compile.toolchain import Toolchain, object_spelling

IR_FUNCTION = re.compile(rf"(?m)^define ([^@\n]*)@({NAME})\((.*)")
IR_VARIABLE = re.compile(rf"(?m)^@({NAME}) = ((?:[\w()]+ )*?)(?:global|constant|alias|ifunc) (.*)")
IR_SECTION = re.compile(rf" section ({STRING})")
IR_UNDEFINED = {"external", "extern_weak", "available_externally"}
IR_NODE = re.compile(r"(?m)^!(\d+) = (?:distinct )?!DI(?:Subprogram|GlobalVariable(?:Expression)?)\((.*)")
IR_PLACE = re.compile(r'^var: !(\d+)|(?:"[^"]*"|[^"])*?\bline: (\d+)')
CLANG_REMARK = re.compile(r"(?m)remark: '(.+?)' inlined into '(.+?)'(?: |:|$)")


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


def bitcode_symbols(job: Job, toolchain: Toolchain, path: str) -> list[DefinedSymbol]:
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
            can_be_root = toolchain.format is not Format.COFF or (
                is_external and "msvc" in toolchain.compiler.target
            )
            spelling = object_spelling(unquote_name(name), toolchain)
            placed = unquote(section[1]) if section else ""
            symbols.append(
                DefinedSymbol(spelling, placed, is_function, is_external, name in used and can_be_root, 0)
            )
    return symbols


def declared_lines(job: Job, toolchain: Toolchain, source: Source) -> Iterator[tuple[str, int]]:
    text = front_end_ir(job, source, *job.native("-g", "-g2"))
    places = {node: IR_PLACE.match(fields) for node, fields in IR_NODE.findall(text)}
    found = [(name, rest) for _, name, rest in IR_FUNCTION.findall(text)]
    for name, rest in found + [(name, rest) for name, _, rest in IR_VARIABLE.findall(text)]:
        attached = re.findall(r" !dbg !(\d+)", rest)
        place = places.get(attached[-1]) if attached else None
        place = places.get(place[1]) if place and place[1] else place
        if place:
            yield object_spelling(unquote_name(name), toolchain), int(place[2])


def inlined_and_constructors(job: Job) -> tuple[Iterable[tuple[str, str]], list[str]]:
    path = job.scratch.path("unit.ll")
    plain = job.native("-Rpass=inline", "-fno-caret-diagnostics", "-fno-color-diagnostics")
    # Asking for IR spares code generation, and keeps `zig cc` from answering out of its cache.
    _, remarks = job.run([*plain, *ir_text_options(job, path)])
    with open(path, "rb") as stream:
        table = next((decode(line) for line in stream if line.startswith(b"@llvm.global_ctors = ")), "")
    return CLANG_REMARK.findall(os.fsdecode(remarks).replace("<U+0001>", "\1")), globals_in(table)
