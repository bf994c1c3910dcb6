"""Which file each atom came from, and whether that is the user's to change."""

import os
import re
from collections.abc import Sequence

import numpy as np

from keepmark.analysis.lone.extents import Extents
from keepmark.analysis.lone.graph import ImageGraph
from keepmark.analysis.lone.neighbours import extent_sources
from keepmark.analysis.lone.symbols import Role, SymbolTable
from keepmark.graph.arrays import Ints, Mask
from keepmark.link.facts import LINKER_FILE, InputFile
from keepmark.objects.traits import NO_ROW

UNKNOWN_FILE = "<unknown>"
TOOLCHAIN_PATH = re.compile(
    r"^/(usr/(lib|[\w]+-[\w-]+/lib)\w*|lib\w*|nix/store)/|/lib/(gcc|gcc-cross|clang|clang-runtimes|rustlib)/"
    r"|/\w+(-\w+)*-(eabi|elf|gnu|musl)\w*/(usr/)?lib/|/(newlib|libgloss|libgcc|libstdc\+\+-v3|compiler-rt)/"
    r"|(^|/)(lib(c|g|m|gcc|gcc_eh|nosys|stdc\+\+|supc\+\+|c\+\+|c\+\+abi)(_nano)?\.a|S?crt\w*\.o)$"
)
# The names that C and C++ keep for the implementation, and the usual ways into its library
RESERVED = re.compile(
    rb"_[^Z]|_Z(T[VIS]|GV)?Z?(NK?)?(S[tabsiod]|9__gnu_cxx|10__cxxabiv1)|_Z(n[wa]|d[la])"
    rb"|(v?(f|s|sn|as|d)?i?(printf|scanf)|f?(put|get)(s|c|char)|f(d?open|close|read|write|flush|seeko?|tello?)"
    rb"|(m|c|re|aligned_)alloc|free|memalign|mem(cpy|move|set|cmp|chr)|abort|(at)?exit|raise|signal|s?rand"
    rb"|str(n?(cpy|cat|cmp|len|dup)|r?chr|str|tok|error|ftime|to(d|f|ld|u?ll?))|ato(i|f|ll?)|qsort|perror"
    rb"|setv?buf|setlocale|(mk|gm|local)?time|(a?(sin|cos|tan)h?|atan2|exp|log|log10|pow|sqrt|fmod)[fl]?)$"
)


class Files:
    """The rows of a record's files, made as they are asked for."""

    def __init__(self) -> None:
        self.rows = [InputFile(LINKER_FILE, None, 0)]
        self.system: list[int] = []
        self._numbers: dict[tuple[str, bool | None], int] = {("", None): 0}

    def number(self, label: str, is_system: bool | None = None) -> int:
        """`label` is a path or `archive(member)`, as any host spells them. An empty one is the linker."""
        if (label, is_system) not in self._numbers:
            self._numbers[label, is_system] = len(self.rows)
            inside = re.fullmatch(r"(.+\.(?:a|lib|rlib))\((.+)\)", spelled := label.replace("\\", "/"))
            path, member = inside.groups() if inside else (spelled, None)
            if is_system or (is_system is None and TOOLCHAIN_PATH.search(path)):
                self.system.append(len(self.rows))
            self.rows.append(InputFile(path, member, len(self.rows)))
        return self._numbers[label, is_system]


def atom_files(
    symbols: SymbolTable, extents: Extents, graph: ImageGraph, sources: Sequence[str], files: Files
) -> Ints:
    """Without a map. `sources` has the file that debug information gives for each atom, or nothing."""
    markers = np.append(extent_sources(symbols, extents), NO_ROW)[graph.atoms.extent].tolist()
    labels = [
        source or ("" if marker == NO_ROW else os.fsdecode(symbols.names[marker]))
        for source, marker in zip(sources, markers, strict=True)
    ]
    # A string belongs to the file whose code alone uses it.
    count, arcs = len(labels), graph.arcs
    arcs = arcs.where((arcs.source < count) & (arcs.target < count))
    users: dict[int, set[str]] = {}
    for source, target in zip(*arcs.where(graph.atoms.extent[arcs.target] == NO_ROW)[:2], strict=True):
        users.setdefault(target, set()).add(labels[source])
    for atom, using in users.items():
        labels[atom] = labels[atom] or (using.pop() if len(using) == 1 else "")
    is_library = _library_atoms(symbols, graph)
    return np.array(
        [
            files.number(label, None) if source else files.number(label or UNKNOWN_FILE, is_system)
            for source, label, is_system in zip(sources, labels, is_library.tolist(), strict=True)
        ],
        np.int32,
    )


def has_reserved_name(symbols: SymbolTable, among: Mask) -> Mask:
    found = np.zeros(len(among), bool)
    found[symbols.matching(RESERVED, among)] = True
    return found


def _library_atoms(symbols: SymbolTable, graph: ImageGraph) -> Mask:
    """Those with a library's name, and those that only such use. This steers only where to cut."""
    rows = np.flatnonzero(symbols.role == Role.DEFINITION).tolist()
    is_library, is_main = np.zeros((2, graph.size), bool)
    is_library[graph.vertex_of[has_reserved_name(symbols, symbols.role == Role.DEFINITION)]] = True
    is_main[graph.vertex_of[[row for row in rows if symbols.names[row] in (b"main", b"app_main")]]] = True
    sources, targets, _, _ = graph.arcs
    is_used = np.bincount(targets, minlength=graph.size) > 0
    while True:
        has_other_user = np.bincount(targets[~is_library[sources]], minlength=graph.size) > 0
        more = is_used & ~has_other_user & ~is_library & ~is_main
        if not more.any():
            return is_library[: len(graph.atoms)]
        is_library |= more
