"""Analysing one COFF link, from its command line and what the linker reported."""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence

from keepmark.link.arguments import INPUT, Argument, values_of
from keepmark.link.assembly import Assembly
from keepmark.link.coff import groups
from keepmark.link.coff.assemble import assemble, with_directives
from keepmark.link.coff.gc import plan_gc
from keepmark.link.coff.inputs import CoffInputs
from keepmark.link.coff.options import Options, decorated, from_gnu_arguments, from_link_arguments
from keepmark.link.coff.rules import rules_of
from keepmark.link.facts import Linker
from keepmark.link.lto import Evidence, with_placeholders
from keepmark.link.members import Search
from keepmark.link.model import Link
from keepmark.link.symbol_map import judge_by_symbols
from keepmark.link.verdict import judge
from keepmark.objects.coff.header import read_header
from keepmark.objects.coff.image import exported_names
from keepmark.objects.coff.reader import CoffObjects
from keepmark.objects.contents import open_contents
from keepmark.objects.traits import Binding
from keepmark.record.writer import Analysis
from keepmark.watch.link.listed import ListedFiles
from keepmark.watch.link.listing import read_listing
from keepmark.watch.link.lto import Optimiser, llvm_inlinings, read_modules
from keepmark.watch.link.maps import read_coff_map, short_name
from keepmark.watch.link.participants import WHOLE, Load, Participants
from keepmark.watch.link.spellings import Spellings

LOGGED = re.compile(r"^[^\n:]*: (Reading|Loaded|Entry name inferred:|Replacing) (.*)$", re.MULTILINE)
ALIASED = re.compile(r"^[^\n:]*: (?:Resolving )?(\S+) (?:aliased|by linking) to (\S+)$", re.MULTILINE)


class _CoffLink:
    def __init__(
        self, linker: Linker, arguments: Sequence[Argument], has_gnu_options: bool, image: str
    ) -> None:
        self._linker, self._arguments, self._rules = linker, arguments, rules_of(linker)
        self._image = open_contents(image)
        self._machine = read_header(self._image).machine
        read_options = from_gnu_arguments if has_gnu_options else from_link_arguments
        self._options = read_options(arguments, self._machine)
        self._inputs = CoffInputs(self._machine, reads_scripts=linker.name == "bfd")

    def _assemble(self, participants: Participants, options: Options, evidence: Evidence | None) -> Link:
        objects = CoffObjects(participants.native(self._inputs.fits), self._machine)
        tables = objects.tables
        if self._rules.groups_by_name:
            tables = groups.by_section_name(objects)
        elif options.is_mingw:
            tables = groups.with_named_unwind_data(objects)
        tables = with_placeholders(tables, participants.modules)
        offers = tables
        if not self._rules.loads_for_weak:
            is_weak = tables.symbols.binding == Binding.WEAK
            offers = tables._replace(
                symbols=tables.symbols._replace(binding=tables.symbols.binding * ~is_weak)
            )
        wanted = [
            *options.undefined,
            *options.optional,
            *options.exported,
            options.entry or options.usual_entry,
        ]
        files = participants.files(offers, wanted, Search(goes_on=self._rules.searches_onward))
        directives = [
            each for file, found in objects.directives.items() if files[file].is_loaded for each in found
        ]
        directives += (  # lld takes `llvm.used` as a root, even where the compiler writes no directive for it
            (b"include", symbol.name)
            for file, module in participants.modules.items()
            for symbol in (module.symbols if files[file].is_loaded else ())
            if symbol.is_used and symbol.binding != Binding.LOCAL
        )
        options = with_directives(options, directives, self._rules)
        # Which names MinGW's linkers pass over is a long list that changes, and the image knows it.
        if options.exports_all or (options.exports_all is None and not options.exported):
            names = (
                decorated(os.fsdecode(name), options.symbol_prefix) for name in exported_names(self._image)
            )
            options = options._replace(exported=[*options.exported, *names])
        return assemble(
            objects, Assembly(tables, files, evidence, self._inputs.scripts), options, self._rules
        )


class GnuLink(_CoffLink):
    def __init__(
        self,
        linker: Linker,
        arguments: Sequence[Argument],
        image: str,
        done: subprocess.CompletedProcess[bytes],
        optimiser: Optimiser,
    ) -> None:
        super().__init__(linker, arguments, True, image)
        listing = read_listing(linker.name, done.stdout, done.stderr)
        self._inputs.read_arguments(arguments, listing.default_script)
        self._files, self._messages = ListedFiles(self._inputs, listing, optimiser), done.stdout + done.stderr

    def analyse(self, given: Sequence[str]) -> Analysis:
        link = self._assemble(self._files, self._options, self._files.evidence(self._messages))
        outcome = judge(link, plan_gc(link, self._linker), self._files.observed(lists_duplicates=True))
        return self._files.analysis(link, self._linker, outcome, given)


class LldLink(_CoffLink):
    def __init__(
        self,
        linker: Linker,
        arguments: Sequence[Argument],
        has_gnu_options: bool,
        image: str,
        done: subprocess.CompletedProcess[bytes],
    ) -> None:
        super().__init__(linker, arguments, has_gnu_options, image)
        self._messages = done.stdout + done.stderr
        self._log: defaultdict[str, list[str]] = defaultdict(list)
        for event, subject in LOGGED.findall(os.fsdecode(done.stderr)):
            self._log[event].append(subject)
        self._aliases = ALIASED.findall(os.fsdecode(done.stderr))
        self._loads = list(self._read_loads())
        self._modules = read_modules(self._inputs.objects)

    @property
    def needs_optimiser(self) -> bool:
        return any(row in self._modules for load in self._loads for row in load.rows)

    def analyse(self, given: Sequence[str], map_text: bytes, generated_paths: Sequence[str]) -> Analysis:
        generated = [row for path in generated_paths for row in self._inputs.add(path)]
        participants = Participants(self._inputs.objects, self._loads, generated, self._modules)
        options = self._options._replace(
            usual_entry=[self._options.usual_entry, *self._log["Entry name inferred:"]][-1],
            aliases=self._options.aliases + self._aliases,
            optional=[
                name for name in self._options.optional if any(load.reason == name for load in self._loads)
            ],
            replaced=[each.partition(" with ")[0] for each in self._log["Replacing"]],
        )
        evidence = None
        if generated or participants.modules:
            evidence = Evidence(generated, llvm_inlinings(self._messages, os.fsencode(options.symbol_prefix)))
        link = self._assemble(participants, options, evidence)
        listed = read_coff_map(map_text, participants, link.names)
        outcome = judge_by_symbols(link, plan_gc(link, self._linker), listed)
        return participants.analysis(link, self._linker, outcome, given)

    def _read_loads(self) -> Iterator[Load]:
        """lld logs a file by its path, and a member by the short names of itself and its archive."""
        inputs = self._inputs
        if self._options.has_gnu_options:
            inputs.read_arguments(self._arguments, None)
        # An archive that is loaded whole is not logged itself.
        folders = ["", *values_of(self._arguments, "libpath"), *os.environ.get("LIB", "").split(";")]
        for name in values_of(self._arguments, INPUT, "wholearchive"):
            paths = (os.path.join(folder, name) for folder in folders)
            if path := next(filter(os.path.isfile, paths), None):
                inputs.add(path)
        for path in filter(os.path.isfile, self._log["Reading"]):
            if os.path.realpath(path) not in inputs.thin_members:
                inputs.add(path)
        members = defaultdict(list)
        for row, each in enumerate(inputs.objects):
            if each.member is not None:
                members[f"{short_name(each.path)}({short_name(each.member)})"].append(row)
        reasons = defaultdict(list)
        for label, _, symbol in (each.rpartition(" for ") for each in self._log["Loaded"]):
            reasons[label].append(WHOLE if symbol == "<whole-archive>" else symbol)
        spellings, lazy = Spellings(inputs), self._lazy_objects()
        for label in self._log["Reading"]:
            if label in lazy:
                lazy.remove(label)
            elif reasons[label] or label not in members:  # no reason is logged for a short import member
                reason = reasons[label].pop(0) if reasons[label] else None
                yield Load(members.get(label) or spellings.files(os.fsencode(label)), reason)

    def _lazy_objects(self) -> set[str]:
        """Those after /start-lib are logged once when they are seen, and again if they are loaded."""
        lazy, is_lazy = set(), False
        for name, value, _ in self._arguments:
            is_lazy = name == "start-lib" or (is_lazy and name != "end-lib")
            if is_lazy and name == INPUT:
                lazy.add(value)
        return lazy
