"""The source lines of references, looked up when a question needs them. Needs no numpy."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING

from keepmark.hosts import normal_path
from keepmark.link.facts import LTO_OUTPUT
from keepmark.model.answers import Frame, Site
from keepmark.names import SYSTEM_HEADER
from keepmark.query.symtab import Symtab, shown_path
from keepmark.record import codec
from keepmark.record.addresses import Addresses

if TYPE_CHECKING:
    from keepmark.query.debug_files import DebugFiles

# A node that refers, and the node that it refers to; or the symbol, if that is imported, undefined or wrapped
Ends = tuple[int, int | str]


class Lines:
    """A look-up starts a process, so `fetch` first all that a loop will ask for."""

    def __init__(self, symtab: Symtab, addresses: Addresses) -> None:
        self._symtab, self._record, self._addresses = symtab, symtab.record, addresses
        self._table, self._uses = self._record.part(codec.SITES), self._record.part(codec.NAME_USES)
        self._found: dict[Ends, list[Site]] = {}
        self.symbols: dict[Frame, str] = {}  # of each frame's function, as debug information has it
        # Where the image's own code shows that one node refers to another, as offsets in the first's section
        self.more_offsets: Callable[[int, int], Sequence[int]] = lambda source, target: ()

    def of(self, source: int, target: int | str) -> list[Site]:
        """In order of file and line. Empty where they are not known."""
        if (source, target) not in self._found:
            self.fetch([(source, target)])
        return self._found[source, target]

    def fetch(self, references: Iterable[Ends]) -> None:
        offsets = self._offsets(ends for ends in references if ends not in self._found)
        self._look_up(offsets, are_final=False)
        if not (self._table and any(self._table.has_lines)):
            return
        unknown = [
            (source, target)
            for source, target in offsets
            if isinstance(target, int) and not self._found[source, target]
        ]
        # A call within a section has no relocation, and so no offset in the record.
        final: dict[Ends, list[int]] = {ends: list(self.more_offsets(*ends)) for ends in unknown}
        if relocated := [ends for ends in unknown if offsets[ends]]:
            final.update(self._files.relaxed_offsets(relocated))
        self._look_up(final, are_final=True)

    def _look_up(self, offsets: dict[Ends, list[int]], are_final: bool) -> None:
        spots = {(source, offset) for (source, _), each in offsets.items() for offset in each}
        frames = self._files.frames(spots, are_final) if spots else {}
        for ends, each in offsets.items():
            distinct = {tuple(stack) for offset in each for stack in frames.get((ends[0], offset), ())}
            self._found[ends] = sorted(self._site(ends[0], stack) for stack in distinct)

    def fetch_code(self, addresses: Iterable[int]) -> None:
        """The instructions that `at` may be asked about."""
        self._files.fetch_code(addresses)

    def at(self, address: int, node: int, past: int) -> Site | None:
        """Of an address in the image, which lies `past` the start of a node."""
        frames = self._files.frames_at(address, node, past)
        return self._site(node, frames) if frames else None

    def of_definitions(self, nodes: Iterable[int]) -> dict[int, Site]:
        """Where each starts, for those whose line is known."""
        found = self._files.definitions(nodes) if self.are_any else {}
        return {node: self._site(node, frames[-1:]) for node, frames in found.items()}

    def of_start(self, node: int) -> Site | None:
        """Where a definition starts, even if the linker dropped it."""
        frames = self._files.first_frames(node) if self._table else []
        return self._site(node, frames[-1:]) if frames else None

    def users_of(self, symbol: str) -> list[int]:
        """The nodes, kept or not, that refer to an imported, undefined or wrapped symbol."""
        return sorted({self._uses.source[row] for row in self._use_rows(symbol)}) if self._uses else []

    def was_compiled_for(self, file: int) -> bool:
        """Whether a file has debug information. After LTO, whether its output has."""
        if self._table is None:
            return False
        has_lines, files = self._table.has_lines, self._record.files
        return bool(has_lines[file]) or any(
            has_lines[row] for row, each in enumerate(files) if each.path == LTO_OUTPUT
        )

    @property
    def are_recorded(self) -> bool:
        return self._table is not None

    @property
    def are_any(self) -> bool:
        return self._table is not None and len(self._table.source) > 0

    @property
    def has_symboliser(self) -> bool:
        return bool(self._files.programs)

    @cached_property
    def _files(self) -> "DebugFiles":
        from keepmark.query.debug_files import DebugFiles  # with `subprocess`, which is slow to import

        return DebugFiles(self._record, self._addresses)

    def _use_rows(self, symbol: str) -> range:
        number = self._record.name_number(symbol)
        if self._uses is None or number is None:
            return range(0)
        return range(bisect_left(self._uses.name, number), bisect_right(self._uses.name, number))

    def _offsets(self, references: Iterable[Ends]) -> dict[Ends, list[int]]:
        offsets: dict[Ends, list[int]] = {ends: [] for ends in references}
        record, table, uses = self._record, self._table, self._uses
        if table is None or uses is None:
            return offsets
        for source in {source for source, target in offsets if isinstance(target, int)}:
            for row in range(bisect_left(table.source, source), bisect_right(table.source, source)):
                offsets.get((source, table.target[row]), []).append(table.offset[row])
        for symbol in {target for _, target in offsets if isinstance(target, str)}:
            for row in self._use_rows(symbol):
                if table.has_lines[record.sections.file[record.nodes.section[uses.source[row]]]]:
                    offsets.get((uses.source[row], symbol), []).append(uses.offset[row])
        return offsets

    def _site(self, node: int, stack: Sequence[Frame]) -> Site:
        frames = [
            Frame(self._symtab.readable(function), self._shown(file), line) for function, file, line in stack
        ]
        self.symbols.update(zip(frames, (each[0] for each in stack), strict=True))
        if rows := self._record.rows_at(node):  # LLVM may name the outermost after a label
            frames[-1] = frames[-1]._replace(function=self._symtab.name_of(rows[0]))
        # GCC splits a function, and may then inline the part back into it.
        frames = [next(same) for _, same in groupby(frames, attrgetter("function"))]
        own = (frame for frame in frames if not re.search(SYSTEM_HEADER, frame.file))
        _, file, line = next(own, frames[-1])
        return Site(file, line, frames)

    def _shown(self, path: str) -> str:
        return normal_path(shown_path(path, self._record.directory))
