"""The symbol table that questions use: what the link defines, joined with what the source marked."""

import os
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import cache, cached_property
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from keepmark import demangle
from keepmark.graph.kinds import UNREACHED
from keepmark.hosts import with_slashes
from keepmark.link.facts import LTO_OUTPUT, NameTrait, State
from keepmark.link.script.model import InputSection, Pattern, Place, Script
from keepmark.link.script.sources import Role, parse_scripts
from keepmark.model.evidence import EvidenceKind
from keepmark.model.units import Compiler, Marked, Unit
from keepmark.names import is_c_family
from keepmark.objects.elf.constants import SHF_ALLOC
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind, Trait
from keepmark.record import codec
from keepmark.record.reader import Record

if TYPE_CHECKING:
    from keepmark.query.templates import Preprocessed

# A static that LTO made global, to use it from another of its outputs
PROMOTED = re.compile(r"\.(llvm|lto_priv)\.\d|\.[\da-f]{32}$")

OTHER_SOURCES = (".s", ".S", ".sx", ".ino")


class SymbolRef(NamedTuple):
    """A definition in the link, or a marked one that never reached it."""

    file: int
    row: int  # in the record's definitions, or NO_ROW
    marked: Marked | None = None
    unit: Unit | None = None

    @property
    def marks(self) -> tuple[str, ...]:
        return self.marked.marks if self.marked else ()

    @property
    def runs_by_itself(self) -> bool:
        return "constructor" in self.marks or "destructor" in self.marks

    @property
    def compiler(self) -> Compiler | None:
        return self.unit.compiler if self.unit else None


def shown_path(path: str, directory: str) -> str:
    """A path given in `directory`, as it reads from here. If the file is not found, it stays as given."""
    return _shown_from(os.getcwd(), path, directory)


@cache
def _shown_from(here: str, path: str, directory: str) -> str:
    given = os.path.normpath(os.path.join(directory, path))
    if not (full := given if os.path.exists(given) else _after_move(given, directory)):
        return path
    here = os.path.join(here, "")
    full = os.path.abspath(full)  # which gives it a drive, on Windows
    return with_slashes(full.removeprefix(here) if here != "/" else full)


def _after_move(path: str, directory: str) -> str | None:
    """The file, if a folder that held both it and `directory` is now the working folder or one above."""
    from pathlib import Path  # which is slow to import

    old, here = Path(path), Path.cwd()
    tops = [top for top in reversed(old.parents) if Path(directory).is_relative_to(top)]
    moved = (new / old.relative_to(top) for top in tops for new in (here, *here.parents))
    return next((str(each) for each in moved if os.path.isfile(each)), None)


def locations(symtab: "Symtab", file: int) -> list[str]:
    """The sources of an input where they are known, and otherwise the object or archive itself."""
    record = symtab.record
    known = [(each.source, each.directory) for each in symtab.units.get(file, ())]
    places = known or [(symtab.debug_source(file) or record.files[file].path, record.directory)]
    shown = ((shown_path(*each), os.path.join(*each[::-1])) for each in places)
    return [here if os.path.exists(here) else as_built for here, as_built in shown]


class Symtab:
    """A record's symbols, with the look-ups that explanations share."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self._readable: dict[str, str] = {}
        self._placings: dict[InputSection, Pattern | None] = {}
        self._rows_called: dict[int, dict[str, list[int]]] = {}
        self.marked = [
            SymbolRef(file, self._kept_variant(file, row, marked), marked, unit)
            for file, unit, rows in record.compiled
            for marked, row in zip(unit.definitions, rows, strict=True)
        ]
        self._marked_by_row = {sym.row: sym for sym in self.marked if sym.row != NO_ROW}
        self.units: defaultdict[int, list[Unit]] = defaultdict(list)
        for file, unit, _ in record.compiled:
            self.units[file].append(unit)

    def _kept_variant(self, file: int, row: int, marked: Marked) -> int:
        """A C++ constructor, or a function that was cloned, is in the image if any of its symbols is."""
        record = self.record
        if row == NO_ROW:
            return row
        if marked.is_function and self.has(
            record.section_of(row), Trait.PLACEHOLDER
        ):  # LTO splits and clones
            others = [
                each
                for each in self.rows_called(file, self.readable(record.symbol(row)))
                if record.symbol(row) in demangle.earlier_names(record.symbol(each))
            ]
        else:
            others = (
                [each for each in record.rows_by_file[file] if record.symbol(each) in marked.variants]
                if marked.variants
                else []
            )
        kept = (
            each
            for each in chain([row], others)
            if record.sections.state[record.section_of(each)] == State.KEPT
        )
        return next(kept, row)

    @cached_property
    def script(self) -> Script:
        return parse_scripts(self.record.scripts)

    @cached_property
    def own_script(self) -> str | None:
        """The path of the script that lays the image out, if the user gave one."""
        if self.record.evidence is EvidenceKind.IMAGE:  # Its script is only what a map shows of one.
            return None
        return next((source.path for source in self.record.scripts if source.role == Role.MAIN), None)

    def script_line(self, place: Place) -> Place:
        """As it reads from here, and in the script's source if the link read a preprocessed copy."""
        script = self._preprocessed.get(place.path)
        path, line = (script and script.origin(place.line)) or place
        return Place(shown_path(path, self.record.directory), line)

    @cached_property
    def _preprocessed(self) -> "dict[str, Preprocessed]":
        from keepmark.query.templates import Preprocessed  # which is slow to import

        own = (each for each in self.record.scripts if each.role in (Role.MAIN, Role.INCLUDED, Role.VERSION))
        return {each.path: Preprocessed(each.path, each.text, self.record.directory) for each in own}

    @cached_property
    def bounded_sections(self) -> set[str]:
        """The names of those whose start some file asks for."""
        record = self.record
        return {record.name(number).removeprefix("__start_") for number in record.names_holding("\0__start_")}

    def placing(self, sym: SymbolRef) -> Pattern | None:
        """The script's pattern that takes its section."""
        section = self.input_section(sym)
        if section not in self._placings:
            self._placings[section] = self.script.placing(section, self.record.linker.name)
        return self._placings[section]

    def sym(self, row: int) -> SymbolRef:
        if row in self._marked_by_row:
            return self._marked_by_row[row]
        file = self.record.file_of(row)
        units = self.units.get(file, [])
        return SymbolRef(file, row, None, units[0] if len(units) == 1 else None)

    @cached_property
    def symbol_prefix(self) -> str:
        """What Mach-O and 32-bit x86 COFF put before the name that C gives."""
        return str(self.record.options.get("symbol_prefix", ""))

    def without_prefix(self, symbol: str) -> str:
        return symbol.removeprefix(self.symbol_prefix)

    def readable(self, symbol: str) -> str:
        if symbol not in self._readable:
            self._readable[symbol] = demangle.readable(self.without_prefix(symbol))
        return self._readable[symbol]

    def name_of(self, row: int) -> str:
        sym = self._marked_by_row.get(row)
        return sym.marked.name if sym and sym.marked else self.readable(self.record.symbol(row))

    def name(self, sym: SymbolRef) -> str:
        return sym.marked.name if sym.marked else self.name_of(sym.row)

    def place(self, sym: SymbolRef) -> tuple[str | None, int | None]:
        """The source file and line."""
        if sym.unit:
            path = sym.marked.file if sym.marked else sym.unit.source
            return shown_path(path, sym.unit.directory), (sym.marked and sym.marked.line) or None
        return self.source_name(sym.row), None

    def source_name(self, row: int) -> str | None:
        """As its object has it. rustc puts the hash of a code-generation unit there."""
        record = self.record
        name = record.name(record.definitions.source[row])
        return name if name and not record.files[record.file_of(row)].is_rustcs else None

    def debug_source(self, file: int) -> str | None:
        """For an object that only a map names: the source that the image's debug information gives it."""
        record = self.record
        if record.evidence is not EvidenceKind.IMAGE or file in record.system_files:
            return None
        if not (record.files[file].member or record.files[file].path.endswith((".o", ".obj"))):
            return None
        numbers = {record.definitions.source[row] for row in record.rows_by_file.get(file, ())}
        known = [each for each in map(record.name, numbers) if "/" in each]
        # The others are headers, unless the file is in another language.
        paths = list(filter(is_c_family, known)) or [each for each in known if each.endswith(OTHER_SOURCES)]
        return paths[0] if len(paths) == 1 else None

    def whereabouts(self, sym: SymbolRef) -> str:
        """The best short description of where it is defined."""
        file, line = self.place(sym)
        return f"{file}:{line}" if line else file or self.record.files[sym.file].label

    def is_function(self, sym: SymbolRef) -> bool:
        if sym.marked:
            return sym.marked.is_function
        kind = self.record.definitions.kind[sym.row]
        in_code = self.has(self.record.section_of(sym.row), Trait.CODE)
        return kind == SymbolKind.FUNCTION or (kind == SymbolKind.OTHER and in_code)

    def is_external(self, sym: SymbolRef) -> bool:
        if sym.marked:
            return sym.marked.is_external
        is_promoted = PROMOTED.search(self.record.symbol(sym.row))
        return self.record.definitions.binding[sym.row] != Binding.LOCAL and not is_promoted

    def is_common(self, sym: SymbolRef) -> bool:
        return sym.row != NO_ROW and self.record.definitions.binding[sym.row] == Binding.COMMON

    def has(self, section: int, trait: int) -> bool:
        return bool(self.record.sections.traits[section] & trait)

    def has_section(self, sym: SymbolRef) -> bool:
        """Whether it reached the linker as machine code or data."""
        return sym.row != NO_ROW and not self.has(self.record.section_of(sym.row), Trait.PLACEHOLDER)

    def input_section(self, sym: SymbolRef, name: str | None = None) -> InputSection:
        """Its section as a script sees it, or as a script would see it under another name."""
        file = self.record.files[sym.file]
        if not self.has_section(sym):
            asked = sym.marked and sym.marked.section
            is_optimised = sym.row != NO_ROW or (sym.compiler and sym.compiler.lto)
            path, member = (LTO_OUTPUT, None) if is_optimised else (file.path, file.member)
            return InputSection(path, member, name or asked or "", SHF_ALLOC)
        section = self.record.section_of(sym.row)
        file = self.record.files[self.record.sections.file[section]]
        return InputSection(
            file.path,
            file.member,
            name or self.record.section_name(section),
            self.record.sections.flags[section],
        )

    def rows_called(self, file: int, name: str) -> list[int]:
        """A file's definitions of this readable name."""
        if file not in self._rows_called:
            self._rows_called[file] = {}
            for row in self.record.rows_by_file.get(file, ()):
                self._rows_called[file].setdefault(self.readable(self.record.symbol(row)), []).append(row)
        return self._rows_called[file].get(name, [])

    def rival(self, sym: SymbolRef) -> int:
        """The row of another definition that won its name, or NO_ROW."""
        winner = NO_ROW if sym.row == NO_ROW else self.record.definitions.winner[sym.row]
        return NO_ROW if winner == sym.row else winner

    def winner_named(self, symbol: str) -> int:
        number = self.record.name_number(symbol)
        return NO_ROW if number is None else self.record.names.winner[number]

    def may_be_read(self, symbol: str) -> bool:
        """Whether live code refers to a symbol, defined or not. An old record may not tell who does."""
        record, row = self.record, self.winner_named(symbol)
        if row != NO_ROW:
            return record.nodes.cause[record.definitions.node[row]] != UNREACHED
        uses, number = record.part(codec.NAME_USES), record.name_number(symbol)
        if uses is None or number is None:
            return self.name_has(symbol, NameTrait.REFERENCED)
        users = uses.source[bisect_left(uses.name, number) : bisect_right(uses.name, number)]
        return any(record.nodes.cause[node] != UNREACHED for node in users)

    def name_has(self, symbol: str, trait: int) -> bool:
        number = self.record.name_number(symbol)
        return number is not None and bool(self.record.names.traits[number] & trait)
