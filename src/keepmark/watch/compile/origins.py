"""Which symbols come from which definition, where no rule for names can tell.

Templates, overloads and static locals all share names. So each definition in doubt is moved to a line number
of its own, and a private compile says on which line each symbol was declared.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from keepmark.demangle import readable
from keepmark.objects.inspect import defined_symbols
from keepmark.source.entities import Entity
from keepmark.source.marks import Definition
from keepmark.source.text import edited
from keepmark.watch.command import Source
from keepmark.watch.compile.inlining import FIRST_GCC_WITH_CLONES, clone_records
from keepmark.watch.compile.job import Job
from keepmark.watch.compile.toolchain import Toolchain, object_spelling

FIRST_LINE = 10_000_000
LONGEST_QUALIFIER = 1000
NAME_TOKEN = re.compile(rb"[-+]|~?\s*(?:[\w$\x80-\xff]|\\[uU])*")

GCC_CALL_GRAPH_NODE = re.compile(r'(?m)^node: \{ title: "(?:[^"]*:)?([^":]+)" label: ".*:(\d+):\d+(?:"|\\n)')
GCC_TABLE = re.compile(r"\n\w+ Symbol table:\n")
GCC_VARIABLE = re.compile(r"\n(\S+)/(\d+) \((\S+)\).*\n  Type: variable.*\n(?:  .*\n)*?  Visibility:(.*)")
GCC_ENTRY = re.compile(r"\(DIE \((0x[0-9a-f]+)\) DW_TAG_(\w+)\)")
GCC_NUMBER = re.compile(r"\t(0x[0-9a-f]+)\t\S+ DW_AT_(decl_line|specification|abstract_origin)\b")
GCC_SYMBOL = re.compile(
    r'DW_OP_(?:addr|const[48]u)\n\t\S+\t([^\s@(,+]+)|DW_AT_(?:MIPS_)?linkage_name: "(.*)"'
)
FIRST_GCC_WITH_CALL_GRAPH = 10


def symbols_of(
    definitions: Sequence[Definition], job: Job, toolchain: Toolchain, emitted: Iterable[str]
) -> list[list[str]]:
    """For each definition, the symbols made from it, whether or not they were optimised away later."""
    entities = [definition.entity for definition in definitions]
    if toolchain.is_gcc and toolchain.dialect.language == "c":
        return _by_renaming(entities, job)
    source = _renumbered(entities, job)
    if toolchain.is_gcc:
        lines = dict.fromkeys(_gcc_lines(job, toolchain, source))
    else:
        from keepmark.watch.compile.ir_text import declared_lines

        lines = dict.fromkeys(declared_lines(job, toolchain, source))
    found: list[list[str]] = [[] for _ in definitions]
    for symbol, line in lines:
        if 0 <= line - FIRST_LINE < len(definitions):
            found[line - FIRST_LINE].append(symbol)
    # An internal constant has only its value in GCC's debug information. Its name is then the best evidence.
    unplaced: dict[str, list[str]] = {}
    for symbol in sorted(set(emitted).difference(symbol for symbol, _ in lines)):
        name = readable(symbol.removeprefix(toolchain.label_prefix))
        unplaced.setdefault(_without_arguments(name), []).append(symbol)
    for definition, symbols in zip(definitions, found, strict=True):
        if definition.entity.is_template and not definition.is_function:
            symbols += unplaced.pop(definition.entity.name, [])
    return found


def static_locals_in_order(
    definitions: Sequence[Definition], job: Job, toolchain: Toolchain
) -> dict[int, list[str]]:
    """The symbols of C's static locals that have a `section`, by offset, if the user's compile left a dump.

    GCC numbers those as it parses them, and other variables later. Its last table gives their symbols.
    """
    path = job.dumps.get("ipa-cgraph")
    if not (path and os.path.exists(path)):
        return {}
    with open(path, "rb") as stream:
        _, *tables = GCC_TABLE.split(os.fsdecode(stream.read()))
    if len(tables) < 2:
        return {}
    symbols = {order: symbol for symbol, order, _, _ in GCC_VARIABLE.findall(tables[-1])}
    nodes: dict[str, list[tuple[int, str]]] = {}
    for _, order, name, visibility in GCC_VARIABLE.findall(tables[0]):
        if section := re.search(r" section:(\S+)", visibility):
            nodes.setdefault(name, []).append((int(order), section[1]))
    written: dict[str, list[tuple[int, str]]] = {}
    for each in definitions:
        if each.entity.is_static_local and each.entity.definition and each.texts("section"):
            written.setdefault(each.entity.spelling, []).append(
                (each.entity.definition, each.texts("section")[0])
            )
    found = {}
    for name, twins in written.items():
        ours, theirs = sorted(twins), sorted(nodes.get(name, ()))
        if [section for _, section in ours] == [section for _, section in theirs]:
            for (offset, _), (order, _) in zip(ours, theirs, strict=True):
                symbol = symbols.get(str(order))
                found[offset] = [object_spelling(symbol, toolchain)] if symbol else []
    return found


def _without_arguments(name: str) -> str:
    shorter = re.sub(r"<[^<>]*>", "", name)
    return name if shorter == name else _without_arguments(shorter)


def _by_renaming(entities: Sequence[Entity], job: Job) -> list[list[str]]:
    """GCC numbers C's static locals in an order of its own, which only their names leave undisturbed."""
    edits = [
        (offset, offset, b"keepmark%d_" % number)
        for number, entity in enumerate(entities)
        for offset in entity.mentions
    ]
    path = job.compile("-fno-lto", source=job.stand_in(edited(job.text.text, edits)))
    found: list[list[str]] = [[] for _ in entities]
    for symbol in defined_symbols(path):
        if renamed := re.fullmatch(r"(.*?)keepmark(\d+)_(.*)", symbol.name):
            found[int(renamed[2])].append(renamed[1] + renamed[3])
    return found


def _renumbered(entities: Sequence[Entity], job: Job) -> Source:
    text, edits = job.text.text, {}
    for number, entity in enumerate(entities):
        line = b"\n# %d\n" % (FIRST_LINE + number)
        for declaration in entity.declarations:
            name = NAME_TOKEN.match(text, declaration.offset)
            assert name, "the pattern matches the empty string"
            start = _qualifier_start(text, name.start())  # GCC places `A<T>::x` at `A`, and clang at `x`
            edits[start] = start, start, line
            edits[name.start()] = *name.span(), line + name[0] + b"\n# 1\n"
    return job.stand_in(edited(text, list(edits.values())))


def _qualifier_start(text: bytes, name_start: int) -> int:
    before = text[max(0, name_start - LONGEST_QUALIFIER) : name_start]
    if not before.rstrip().endswith(b"::"):
        return name_start
    count = 1
    while count:  # blank out template arguments, from the inside
        before, count = re.subn(rb"<[^<>;]*>", lambda arguments: b" " * len(arguments[0]), before)
    reversed_qualifier = re.match(rb"(?:\s*::\s*\w+)*", before[::-1])
    return name_start - (reversed_qualifier.end() if reversed_qualifier else 0)


def _gcc_lines(job: Job, toolchain: Toolchain, source: Source) -> Iterator[tuple[str, int]]:
    assembly, clones = job.scratch.path("unit.s"), job.scratch.path("clones")
    options = ["-S", "-o", assembly, "-fno-lto", "-g2", "-gdwarf-4", "-gno-split-dwarf", "-dA"]
    has_call_graph = toolchain.major_version >= FIRST_GCC_WITH_CALL_GRAPH
    options += [f"-fdump-ipa-clones={clones}"] * (toolchain.major_version >= FIRST_GCC_WITH_CLONES)
    job.run([*options, *["-fcallgraph-info"] * has_call_graph], source)
    with open(assembly, "rb") as stream:
        yield from _debug_lines(os.fsdecode(stream.read()), toolchain)
    # Debug information has no symbol for an internal function.
    yield from ((object_spelling(fields[1], toolchain), int(fields[4])) for fields in clone_records(clones))
    if has_call_graph:
        with open(assembly.removesuffix(".s") + ".ci", "rb") as stream:
            nodes = GCC_CALL_GRAPH_NODE.findall(os.fsdecode(stream.read()))
        yield from ((object_spelling(name, toolchain), int(line)) for name, line in nodes)


def _debug_lines(assembly: str, toolchain: Toolchain) -> Iterator[tuple[str, int]]:
    """Symbols and their lines, from the comments that `-dA` puts on debug information."""
    parts = GCC_ENTRY.split(assembly)[1:]
    entries = {
        offset: (body, {field: value for value, field in GCC_NUMBER.findall(body)})
        for offset, tag, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
        if tag in ("variable", "member", "subprogram")
    }
    for body, fields in entries.values():
        while fields and "decl_line" not in fields:
            fields = entries.get(fields.get("specification") or fields["abstract_origin"], ("", {}))[1]
        is_constant = "DW_OP_stack_value" in body  # its address is then that of what it points to
        if fields and "DW_AT_declaration" not in body and not is_constant:
            for address, linkage_name in GCC_SYMBOL.findall(body):
                yield address or object_spelling(linkage_name, toolchain), int(fields["decl_line"], 16)
