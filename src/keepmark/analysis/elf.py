"""Reading one ELF link, from its command line and the linker's own listing."""

import os
from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain, groupby

from keepmark.analysis.evidence import Evidence
from keepmark.analysis.libraries import dropped_libraries, loaded_with, supplied_names
from keepmark.analysis.listed import ListedFiles
from keepmark.analysis.listing import listing_of
from keepmark.analysis.provenance import system_rows
from keepmark.analysis.reader import Dropped, LinkReader
from keepmark.analysis.symtab import proven_fates
from keepmark.analysis.twins import is_linked_statically, members_in_libraries
from keepmark.link.arguments import values_of
from keepmark.link.assembly import Assembly
from keepmark.link.elf.assemble import SharedLibrary, assemble
from keepmark.link.elf.gc import plan_gc
from keepmark.link.elf.options import read_options
from keepmark.link.elf.rules import rules_of
from keepmark.link.gnu.inputs import Inputs
from keepmark.link.located import LinkedSymbols
from keepmark.link.lto import modules_in_output, with_placeholders
from keepmark.link.members import Search, choose_members, distinct, loaded_in_turn, narrowed, needed_members
from keepmark.link.model import Link
from keepmark.link.resolve import wrapping
from keepmark.link.script.sources import parse_scripts
from keepmark.link.verdict import Outcome, judge
from keepmark.names import is_runtime_file
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.elf.attributes import read_attributes
from keepmark.objects.elf.header import read_header
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.elf.merged import MergedConstants
from keepmark.objects.elf.reader import ElfObjects
from keepmark.objects.elf.relocations import read_relocations
from keepmark.objects.tables import Tables
from keepmark.record.left_out import Library


class ElfReader(LinkReader):
    files: ListedFiles
    links_alike = True
    llvm_option = "-Wl,-plugin-opt=-{}"

    def __init__(self, evidence: Evidence) -> None:
        self._linker, self._arguments, self._rules = (
            evidence.linker,
            evidence.arguments,
            rules_of(evidence.linker),
        )
        self._listing = listing_of(evidence)
        self._image = LinkedElf(open_contents(evidence.image))
        self._own_image = _users_image(evidence) or self._image
        self._options = read_options(evidence.arguments)._replace(is_dynamic=self._image.is_dynamic)
        self._inputs = Inputs(self._fits)
        self._inputs.read_arguments(evidence.arguments, self._listing.default_script, evidence.linker.name)
        self._offered: list[tuple[str, list[bytes]]] = []
        self.files = ListedFiles(self._inputs, self._listing, evidence)
        self._given = evidence.given
        self.passes_retain_on = self._rules.passes_retain_on

    def assemble(self) -> Link:
        files, rules = self.files, self._rules
        if report := files.lto_report():
            report = report._replace(strength=rules.strength, largest_common_wins=rules.largest_common_wins)
        objects = ElfObjects(files.native(self._fits), self._image.header.target)
        self.constants, self.read_relocations = MergedConstants(objects), partial(read_relocations, objects)
        self.section_bytes = objects.section_bytes
        tables = with_placeholders(objects.tables, files.modules)
        assembly = Assembly(tables, files.files_in_order(self._loaded(tables)), report, self._inputs.scripts)
        return assemble(objects, assembly, self._libraries(), self._options, rules)

    def judge(self, link: Link) -> Outcome:
        # Each release of lld names the optimiser's outputs differently, and some name them all alike.
        nameless = self.files.generated if self._linker.name == "lld" else []
        # Folding and renaming take symbols out of the table, although their code stays.
        is_complete = not self._listing.folded and "unique-symbol" not in values_of(self._arguments, "z")
        self.symbols = LinkedSymbols.read(self._own_image.contents, link)
        present, absent = proven_fates(link, self.symbols, self._options.wrapped, is_complete)
        observed = self.files.observed(self._rules.reports_duplicates, nameless)
        return judge(link, plan_gc(link, self._linker), observed._replace(present=present, absent=absent))

    def lazy_files(self) -> list[int]:
        return self._inputs.lazy_rows()

    def providers(self) -> dict[str, list[str]]:
        wanted, found = set(chain(*self._image.dynamic_symbols())), {}  # copied data counts as defined
        for name, defined in self._offered:
            if taken := wanted.intersection(defined):
                found[name], wanted = sorted(map(os.fsdecode, taken)), wanted - taken
        return found

    def imported_names(self) -> Collection[bytes]:
        return supplied_names(self._loaded_libraries())

    def shared_libraries(self) -> Sequence[Contents]:
        return self._inputs.shared_libraries

    def dropped_libraries(self, link: Link) -> list[Library]:
        def is_in_image(name: bytes) -> bool:
            return len(link.nodes_named([os.fsdecode(name)])) > 0

        given = self._inputs.shared_libraries
        libraries, installed = list(map(LinkedElf, given)), system_rows(given, self._given)
        dropped = dropped_libraries(libraries, installed, self._loaded_libraries(), is_in_image)
        by_path = {each.contents.path: each for each in libraries}
        return [
            each for each in dropped if not is_linked_statically(by_path[each.path], link, self.files.units)
        ]

    def passed_libraries(self) -> list[Dropped]:
        """Only GNU ld decides `--as-needed` as it goes."""
        given = zip(map(LinkedElf, self._inputs.shared_libraries), self._inputs.library_places, strict=True)
        return [
            Dropped(each.contents.path, place, set(each.dynamic_symbols().defined))
            for each, place in (given if self._linker.name == "bfd" else ())
            if each.soname not in self._image.needed
        ]

    def members_in_libraries(self, link: Link, members: Collection[int]) -> list[int]:
        own = (each for each in self._loaded_libraries() if not is_runtime_file(each.soname))
        return members_in_libraries(link, self.files.units, members, own) if members else []

    def _loaded_libraries(self) -> list[LinkedElf]:
        known = [*self._inputs.shared_libraries, *map(open_contents, self._listing.indirect_libraries)]
        return loaded_with(self._image, list(map(LinkedElf, known)))

    def build_attributes(self, contents: Contents) -> dict[str, str]:
        return read_attributes(contents) if contents.format is Format.ELF else {}

    def _fits(self, contents: Contents) -> bool:
        return contents.format is Format.ELF and read_header(contents).target == self._image.header.target

    def _loaded(self, tables: Tables) -> list[int]:
        """The files that the linker loaded, in the order that breaks its ties."""
        script, options = parse_scripts(self._inputs.scripts), self._options
        entry = options.entry or script.entry or self._rules.default_entry
        operands = (
            name for each in script.assignments if not each.is_provided for name in each.value.symbols()
        )
        wanted = list(map(os.fsencode, [*options.undefined, *script.externs, *operands, entry]))
        inputs, rules, generated = self._inputs, self._rules, self.files.generated
        unlisted = set() if rules.lists_modules else set(self.files.modules)
        loads = narrowed([load.rows for load in self.files.loads], lambda row: row not in unlisted)
        if not rules.lists_in_order:
            loads = self._namesakes_apart(tables, loads, wanted)
        search = Search(rules.lists_in_order, rules.searches_onward, rules.loads_for_commons)
        loaded = choose_members(tables, list(filter(None, loads)), wanted, search)
        if not (self._listing.is_complete and self.files.loads):  # a list of no files cannot be whole
            unlisted = set(range(len(inputs.objects))) - set(generated)
        if unlisted:
            loaded = self._with_unlisted(tables, loaded, unlisted, wanted)
        loaded += modules_in_output(tables, loaded, generated)
        return loaded if rules.lists_in_order else sorted(loaded)

    def _namesakes_apart(
        self, tables: Tables, loads: list[Sequence[int]], wanted: list[bytes]
    ) -> list[Sequence[int]]:
        """One line may stand for several namesakes: all of a whole archive's, or all that are needed."""
        everything = range(len(self._inputs.objects))
        sure = {row for row in everything if not self._inputs.is_lazy(row)}
        if any(len(rows) > 1 for rows in loads):
            lazy = [row for row in everything if row not in sure]
            wanted = list(chain(wanted, *self._wanted_by_libraries()))
            sure.update(needed_members(tables, sorted(sure), lazy, wanted, self._rules.loads_strong_first))
        return [
            each
            for rows in distinct(loads)
            for each in [[row] for row in rows if row in sure] or [list(rows)]
        ]

    def _wanted_by_libraries(self) -> list[list[bytes]]:
        return [LinkedElf(each).dynamic_symbols().undefined for each in self._inputs.shared_libraries]

    def _with_unlisted(
        self, tables: Tables, listed: list[int], unlisted: set[int], wanted: list[bytes]
    ) -> list[int]:
        """Work out from the symbols which of the files that the linker is silent about it loaded."""
        inputs, possible = self._inputs, sorted({*listed, *unlisted})
        lazy = set(filter(inputs.is_lazy, possible))
        in_turn = []
        if self._rules.lists_in_order:
            archives = (list(rows) for _, rows in groupby(possible, inputs.library_of))
            by_place = [(0, wanted), *zip(inputs.library_places, self._wanted_by_libraries(), strict=True)]
            in_turn = loaded_in_turn(tables, archives, lazy, inputs.in_lib, by_place)
        else:
            wanted = list(chain(wanted, *self._wanted_by_libraries()))
        loaded = list(dict.fromkeys([*in_turn, *listed, *(row for row in possible if row not in lazy)]))
        left = sorted(lazy.difference(loaded) & unlisted)
        defined = (LinkedElf(each).dynamic_symbols().defined for each in inputs.shared_libraries)
        shared = zip(inputs.library_places, defined, strict=True)
        return loaded + needed_members(tables, loaded, left, wanted, self._rules.loads_strong_first, shared)

    def _libraries(self) -> list[SharedLibrary]:
        needed = set(self._image.needed)
        direct = list(map(LinkedElf, self._inputs.shared_libraries))
        indirect = [LinkedElf(open_contents(path)) for path in self._listing.indirect_libraries]
        redirected = wrapping(self._options.wrapped if self._rules.wraps_libraries else ())
        libraries = []
        for library in direct + indirect:
            is_needed = library in indirect or not needed.isdisjoint((library.soname, library.contents.path))
            defined, undefined = library.dynamic_symbols()
            self._offered += [(library.soname or library.contents.path, defined)] * is_needed
            libraries.append(
                SharedLibrary(defined + [redirected.get(name, name) for name in undefined], is_needed)
            )
        return libraries


def _users_image(evidence: Evidence) -> LinkedElf | None:
    """Unless it lacks symbols. A private link would agree with our own misreading of the command."""
    is_stripped = values_of(evidence.arguments, "strip-all", "discard-all", "retain-symbols-file")
    if is_stripped or evidence.errors is not None or evidence.output == evidence.image:
        return None
    contents = open_contents(evidence.output if os.path.isfile(evidence.output) else evidence.image)
    return LinkedElf(contents) if contents.format is Format.ELF else None
