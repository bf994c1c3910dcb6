"""Reading one COFF link, from its command line and what the linker reported."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from keepmark.analysis.evidence import Evidence, Flavor, TooLittleEvidenceError
from keepmark.analysis.files import WHOLE, LinkFiles, Load
from keepmark.analysis.labels import FileLabels, label_text
from keepmark.analysis.listed import ListedFiles
from keepmark.analysis.listing import listing_of
from keepmark.analysis.lto import llvm_inlinings, read_modules
from keepmark.analysis.maps import read_coff_map, short_name
from keepmark.analysis.reader import LinkReader
from keepmark.link.arguments import INPUT, values_of
from keepmark.link.assembly import Assembly
from keepmark.link.coff import groups
from keepmark.link.coff.assemble import assemble, with_directives
from keepmark.link.coff.gc import plan_gc
from keepmark.link.coff.inputs import CoffInputs
from keepmark.link.coff.options import Options, decorated, from_gnu_arguments, from_link_arguments
from keepmark.link.coff.rules import rules_of
from keepmark.link.facts import State
from keepmark.link.lto import LtoReport, with_placeholders
from keepmark.link.members import Search
from keepmark.link.model import Link
from keepmark.link.symbol_map import judge_by_symbols
from keepmark.link.verdict import Outcome, judge
from keepmark.objects.coff.header import read_header
from keepmark.objects.coff.image import exported_names
from keepmark.objects.coff.reader import CoffObjects
from keepmark.objects.coff.relocations import read_relocations
from keepmark.objects.contents import open_contents
from keepmark.objects.traits import Binding

LOGGED = re.compile(rb"^[^\n:]*: (Reading|Loaded|Entry name inferred:|Replacing) (.*)$", re.MULTILINE)
ALIASED = re.compile(r"^[^\n:]*: (?:Resolving )?(\S+) (?:aliased|by linking) to (\S+)$", re.MULTILINE)


class _CoffReader(LinkReader):
    llvm_option = "-Wl,/mllvm:-{}"

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._linker, self._arguments = evidence, evidence.linker, evidence.arguments
        self._rules, self._image = rules_of(evidence.linker), open_contents(evidence.image)
        self._machine = read_header(self._image).machine
        read_options = from_gnu_arguments if evidence.flavor is Flavor.MINGW else from_link_arguments
        self._options = read_options(evidence.arguments, self._machine)
        self._inputs = CoffInputs(self._machine, reads_scripts=evidence.linker.name == "bfd")

    def _assemble(self, options: Options, report: LtoReport | None) -> Link:
        objects = CoffObjects(self.files.native(self._inputs.fits), self._machine)
        self.section_bytes = objects.section_bytes
        tables, self.read_relocations = objects.tables, partial(read_relocations, objects)
        if self._rules.groups_by_name:
            tables = groups.by_section_name(objects)
        elif options.is_mingw:
            tables = groups.with_named_unwind_data(objects)
        tables = with_placeholders(tables, self.files.modules)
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
        files = self.files.as_loaded(offers, wanted, Search(goes_on=self._rules.searches_onward))
        directives = [
            each for file, found in objects.directives.items() if files[file].is_loaded for each in found
        ]
        directives += (  # lld takes `llvm.used` as a root, even where the compiler writes no directive for it
            (b"include", symbol.name)
            for file, module in self.files.modules.items()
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
        return assemble(objects, Assembly(tables, files, report, self._inputs.scripts), options, self._rules)


class GnuCoffReader(_CoffReader):
    def lazy_files(self) -> list[int]:
        return self._inputs.lazy_rows()

    files: ListedFiles

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        listing = listing_of(evidence)
        self._inputs.read_arguments(evidence.arguments, listing.default_script)
        self.files = ListedFiles(self._inputs, listing, evidence)

    def assemble(self) -> Link:
        return self._assemble(self._options, self.files.lto_report())

    def judge(self, link: Link) -> Outcome:
        return judge(link, plan_gc(link, self._linker), self.files.observed(lists_duplicates=True))


class LldCoffReader(_CoffReader):
    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._log: defaultdict[str, list[str]] = defaultdict(list)
        for event, sym in LOGGED.findall(evidence.stderr):
            self._log[event.decode()].append(label_text(sym))
        inputs, self._loads = self._inputs, list(self._read_loads())
        modules = read_modules(inputs.objects)
        generated = [row for path in evidence.generated or () for row in inputs.add(path)]
        self.files = LinkFiles(inputs.objects, self._loads, generated, modules)

    def assemble(self) -> Link:
        options = self._options._replace(
            usual_entry=[self._options.usual_entry, *self._log["Entry name inferred:"]][-1],
            aliases=self._options.aliases + ALIASED.findall(os.fsdecode(self._evidence.stderr)),
            optional=[
                name for name in self._options.optional if any(load.reason == name for load in self._loads)
            ],
            replaced=[each.partition(" with ")[0] for each in self._log["Replacing"]],
        )
        report = None
        if self.files.generated or self.files.modules:
            inlined = llvm_inlinings(self._evidence.messages, os.fsencode(options.symbol_prefix))
            report = LtoReport(self.files.generated, inlined)
        return self._assemble(options, report)

    def judge(self, link: Link) -> Outcome:
        listed = read_coff_map(self._evidence.symbol_map, self.files, link.names)
        outcome = judge_by_symbols(link, plan_gc(link, self._linker), listed)
        if self._evidence.generated is None and outcome.states.max(initial=0) >= State.KEPT_UNEXPLAINED:
            raise TooLittleEvidenceError  # the log may be of a run that stopped before lld's last loads
        return outcome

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
        labels, lazy = FileLabels(inputs), self._lazy_objects()
        for label in self._log["Reading"]:
            if label in lazy:
                lazy.remove(label)
            elif reasons[label] or label not in members:  # no reason is logged for a short import member
                reason = reasons[label].pop(0) if reasons[label] else None
                yield Load(members.get(label) or labels.files(os.fsencode(label)), reason)

    def _lazy_objects(self) -> set[str]:
        """Those after /start-lib are logged once when they are seen, and again if they are loaded."""
        lazy, is_lazy = set(), False
        for name, value, _ in self._arguments:
            is_lazy = name == "start-lib" or (is_lazy and name != "end-lib")
            if is_lazy and name == INPUT:
                lazy.add(value)
        return lazy
