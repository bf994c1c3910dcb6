"""Which file each atom came from, and whether that is the user's to change."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from keepmark.analysis.evidence import FindSources
from keepmark.analysis.lone.avr_layout import startup_code
from keepmark.analysis.lone.extents import Content, Extents
from keepmark.analysis.lone.graph import ImageGraph
from keepmark.analysis.lone.neighbours import extent_sources
from keepmark.analysis.lone.symbols import SymbolRole, SymbolTable
from keepmark.graph.arrays import Ints, Mask
from keepmark.hosts import as_text
from keepmark.link.facts import LINKER_FILE, InputFile
from keepmark.model.evidence import UNKNOWN_FILE
from keepmark.names import (
    AVR_VECTOR,
    MAIN_FUNCTIONS,
    RESERVED_SYMBOL,
    is_c_family,
    is_made_by_lto,
    is_toolchain_path,
)
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import THREAD_LOCAL, Memory, row_holding
from keepmark.objects.elf.units import defining_units
from keepmark.objects.traits import NO_ROW

MOST_DEBUG_BYTES = 100 << 20  # A symboliser takes several times as much memory to read them all.


class FileRows:
    """The rows of a record's files, made as they are asked for."""

    def __init__(self) -> None:
        self.rows = [InputFile(LINKER_FILE, None, 0)]
        self.system: list[int] = []
        self._numbers = {("", False, ""): 0}

    def number(self, label: str, seems_system: bool = False, twin: str = "") -> int:
        """`label` is a path or `archive(member)`, as any host spells them. An empty one is the linker.

        A whole path shows whose the file is. For a mere name, `seems_system` decides. `twin` tells
        apart an archive's members of one name.
        """
        if (key := (label, seems_system, twin)) not in self._numbers:
            inside = re.fullmatch(r"(.+\.(?:a|lib|rlib))\((.+)\)", spelled := label.replace("\\", "/"))
            path, member = inside.groups() if inside else (spelled, None)
            if seems_system and re.match(r"(\w:)?/", path):
                return self._numbers.setdefault(key, self.number(label))
            self._numbers[key] = len(self.rows)
            if seems_system or is_toolchain_path(path):
                self.system.append(len(self.rows))
            self.rows.append(InputFile(path, member, len(self.rows)))
        return self._numbers[key]


def atom_sources(
    memory: Memory,
    symbols: SymbolTable,
    extents: Extents,
    graph: ImageGraph,
    find: FindSources | None,
    dropped_code_size: int,
) -> tuple[list[str], list[str]]:
    """For each atom, the file that defines it, and the one that was compiled. These differ for a header's.

    Each is a path from debug information, a name from the symbols, or nothing.
    """
    markers = extent_sources(symbols, extents).tolist()
    units = found = ["" if marker == NO_ROW else as_text(symbols.names[marker]) for marker in markers]
    if 0 < memory.debug_size <= MOST_DEBUG_BYTES:
        is_code = extents.content_at(extents.start) >= Content.CODE
        addresses, compiled = extents.start.astype(np.uint64), defining_units(memory.image, extents.start)
        is_own = (extents.start < THREAD_LOCAL) & ((extents.start < 0) | (extents.start >= dropped_code_size))
        rows = np.flatnonzero(is_own & is_code & ~extents.is_stub).tolist()
        answers = find(memory.target.machine, addresses[rows].tolist()) if find else [""] * len(rows)
        written = {row: posixpath.normpath(path) for row, path in zip(rows, answers, strict=True) if path}
        known = [path or written.get(row, "") for row, path in enumerate(compiled)]
        # What debug information leaves out has the path of the others from its file.
        paths = _paths_of_files(symbols, markers, known)
        whole = {*paths.values(), *compiled} - {""}
        units = [
            path if path in whole else paths.get(marker) or path or name
            for marker, path, name in zip(markers, known, found, strict=True)
        ]
        found = [written.get(row, unit) for row, unit in enumerate(units)]
    sources, units = (np.array([*each, ""], object)[graph.atoms.extent].tolist() for each in (found, units))
    return sources, units


def _paths_of_files(symbols: SymbolTable, markers: Sequence[int], known: Sequence[str]) -> dict[int, str]:
    """By the row of a file's symbol. `markers` and `known` have each extent's such row, and its path."""
    paths = {
        marker: path
        for marker, path in zip(markers, known, strict=True)
        if marker != NO_ROW and path.endswith("/" + as_text(symbols.names[marker]))
    }
    # A file may have no static that is known. Its name will do, if no other file has that name.
    by_name: dict[str, set[str]] = {}
    for path in {each for each in known if "/" in each}:
        by_name.setdefault(posixpath.basename(path), set()).add(path)
    counts = Counter(symbols.names[row] for row in np.flatnonzero(symbols.type == elf.STT_FILE).tolist())
    for marker in set(markers) - {NO_ROW, *paths}:
        alike = by_name.get(as_text(symbols.names[marker]), set())
        if len(alike) == counts[symbols.names[marker]] == 1:
            [paths[marker]] = alike
    return paths


def atom_files(
    memory: Memory,
    symbols: SymbolTable,
    graph: ImageGraph,
    sources: Sequence[str],
    objects: Sequence[str] | None,
    files: FileRows,
) -> Ints:
    """`objects` are those that a map gives. A source stands in for one that is unknown or joins several."""
    joined = _joined_objects(objects, sources) if objects else set()
    if objects and not joined:
        return np.fromiter(map(files.number, objects), np.int32, len(objects))
    labels, count, arcs = list(sources), len(sources), graph.arcs
    # A string belongs to the file whose code alone uses it.
    arcs = arcs.where((arcs.source < count) & (arcs.target < count))
    arcs = arcs.where(graph.atoms.extent[arcs.target] == NO_ROW)
    users: dict[int, set[str]] = {}
    for source, target in zip(arcs.source.tolist(), arcs.target.tolist(), strict=True):
        users.setdefault(target, set()).add(labels[source])
    for atom, using in users.items():
        labels[atom] = using.pop() if len(using) == 1 else ""
    if not objects:
        is_library = _library_atoms(memory, symbols, graph).tolist()
        named = (each or UNKNOWN_FILE for each in labels)
        return np.fromiter(map(files.number, named, is_library), np.int32, count)

    def number(file: str, label: str) -> int:
        if file not in joined:
            return files.number(file)
        return files.number(file, twin=label) if file.endswith(")") else files.number(label or UNKNOWN_FILE)

    return np.fromiter(map(number, objects, labels), np.int32, count)


def _joined_objects(objects: Sequence[str], sources: Sequence[str]) -> set[str]:
    """Those that LTO wrote, and the project's that have several sources.

    That is an object that `ld -r` made, or members of one archive that have one name.
    """
    pairs = set(zip(objects, sources, strict=True))
    counts = Counter(file for file, source in pairs if "/" in source and is_c_family(source))
    several = (file for file, count in counts.items() if count > 1 and file.endswith((".o", ".obj", ")")))
    own = (file for file in several if not is_toolchain_path(file.partition("(")[0]))
    return {*filter(is_made_by_lto, set(objects)), *own}


def has_reserved_name(symbols: SymbolTable, among: Mask) -> Mask:
    found = np.zeros(len(among), bool)
    found[symbols.matching(RESERVED_SYMBOL, among)] = True
    return found


def _library_atoms(memory: Memory, symbols: SymbolTable, graph: ImageGraph) -> Mask:
    """Those with a library's name, and those that only such use. This steers only where to cut."""
    mains = symbols.strings.equal(*map(str.encode, MAIN_FUNCTIONS)) & (symbols.role == SymbolRole.DEFINITION)
    is_library, is_main = np.zeros((2, graph.size), bool)
    # A script's label, such as `_stext`, says nothing about the definition that it lies at.
    is_label = (symbols.size == 0) & np.isin(graph.vertex_of, graph.vertex_of[symbols.size > 0])
    is_reserved = has_reserved_name(symbols, (symbols.role == SymbolRole.DEFINITION) & ~is_label)
    is_library[graph.vertex_of[is_reserved]] = True
    is_main[graph.vertex_of[mains]] = True
    # With no `main`, the user wrote the start-up code too.
    is_library[
        graph.vertex_of[symbols.strings.equal(b"_start") & (symbols.role == SymbolRole.DEFINITION)]
    ] = is_main.any()
    # On AVR, the code that calls `main` has no name, and the user's handlers have reserved ones.
    is_library[np.flatnonzero(row_holding(*startup_code(memory, symbols), graph.atoms.start) != NO_ROW)] = (
        True
    )
    handlers = graph.vertex_of[
        symbols.matching(AVR_VECTOR, symbols.is_function & (symbols.role == SymbolRole.DEFINITION))
    ]
    is_library[handlers], is_main[handlers] = False, True
    sources, targets, _, _ = graph.arcs
    is_used = np.bincount(targets, minlength=graph.size) > 0
    while True:
        has_other_user = np.bincount(targets[~is_library[sources]], minlength=graph.size) > 0
        more = is_used & ~has_other_user & ~is_library & ~is_main
        if not more.any():
            return is_library[: len(graph.atoms)]
        is_library |= more
