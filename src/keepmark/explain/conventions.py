"""How each format's linkers are told to keep something. Fixes ask here, and never look at the format."""

import os
import shlex

from keepmark.graph.kinds import UNREACHED
from keepmark.link.coff import rules as coff_rules
from keepmark.link.elf import rules as elf_rules
from keepmark.link.facts import bounds_of
from keepmark.objects.coff.constants import SCN_LNK_COMDAT
from keepmark.objects.traits import NO_ROW
from keepmark.query.catalogue import Catalogue, Subject


class Conventions:
    """Those of GNU-style command lines, which the formats share unless they say otherwise."""

    can_count_bounds = False  # an option makes a reference to `__start_NAME` keep the section
    keeps_weak_roots = True
    retains_statics = True
    enforces_used = False  # with clang, `--enforce` makes `used` bind the linker

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._record = catalogue, catalogue.record

    def linker_option(self, *words: str) -> str:
        """As a compiler driver takes it. `-Wl` would split a word at its commas."""
        if any("," in word for word in words):
            return code_span(shlex.join(each for word in words for each in ("-Xlinker", word)))
        return code_span(shlex.quote(",".join(("-Wl", *words))))

    def undefined_option(self, symbol: str) -> str:
        """The option that makes a symbol a root, and loads the member that defines it."""
        return self.linker_option("-u", symbol)

    def whole_archive(self, archive: str) -> str:
        return f"put `-Wl,--whole-archive` around {os.path.basename(archive)}"

    def knows_retain(self) -> bool:
        """Whether the linker obeys what its format has for `retain`."""
        return self._record.linker.name != "bfd"

    def used_binds(self, subject: Subject) -> bool:
        """Whether the linker keeps the definition if it has `used`."""
        return False

    def used_binds_externals(self) -> bool:
        return False

    def forgets_marks(self, subject: Subject) -> bool:
        return False

    def keeps_unmarked(self, subject: Subject) -> bool:
        """Whether garbage collection spares its section for what it is."""
        return False

    def why_mark_failed(self, subject: Subject) -> str | None:
        """For a collected definition whose section has no flag to retain it."""
        return None


class Elf(Conventions):
    can_count_bounds = True

    def knows_retain(self) -> bool:
        return elf_rules.rules_of(self._record.linker).knows_retain

    def keeps_unmarked(self, subject: Subject) -> bool:
        record, section = self._record, subject.marked and subject.marked.section
        if not section or record.options.get("start_stop_gc"):
            return False
        counts_bounds = elf_rules.rules_of(record.linker).start_stop != "never"
        return counts_bounds and any(map(self._may_be_read, bounds_of(section)))

    def _may_be_read(self, bound: str) -> bool:
        """Of a bound that stayed undefined, it is not known whether the code that reads it is live."""
        record, row = self._record, self._catalogue.winner_named(bound)
        if row == NO_ROW:
            return record.name_number(bound) is not None
        return record.nodes.cause[record.definitions.node[row]] != UNREACHED

    def why_mark_failed(self, subject: Subject) -> str | None:
        if "retain" in subject.marks:
            return "its section no longer has the flag that `retain` sets, as after gold's `-r`"
        return "`used` does not bind the linker" if "used" in subject.marks else None


class MachO(Conventions):
    def whole_archive(self, archive: str) -> str:
        return f"link with {self.linker_option('-force_load', archive)} in place of the archive"

    def used_binds(self, subject: Subject) -> bool:
        return not self.forgets_marks(subject)

    def forgets_marks(self, subject: Subject) -> bool:
        """ld64.lld forgets `no_dead_strip` on a common symbol."""
        return self._catalogue.is_common(subject) and self._record.linker.name == "lld"


class Coff(Conventions):
    retains_statics = False
    enforces_used = True

    def __init__(self, catalogue: Catalogue) -> None:
        super().__init__(catalogue)
        self._has_gnu_options: bool = self._record.options["has_gnu_options"]
        self.keeps_weak_roots = coff_rules.rules_of(self._record.linker).keeps_weak_roots

    def linker_option(self, *words: str) -> str:
        """clang-cl and clang pass lld-link's options on in different ways, so they stand bare."""
        return super().linker_option(*words) if self._has_gnu_options else code_span(shlex.join(words))

    def undefined_option(self, symbol: str) -> str:
        if self._record.linker.name == "bfd":
            return super().undefined_option(symbol)
        # In lld, MinGW's -u only loads members.
        return self.linker_option(("--require-defined=" if self._has_gnu_options else "/include:") + symbol)

    def whole_archive(self, archive: str) -> str:
        if self._has_gnu_options:
            return super().whole_archive(archive)
        return f"link with {self.linker_option(f'/wholearchive:{archive}')}"

    def used_binds(self, subject: Subject) -> bool:
        return self.used_binds_externals() and self._catalogue.is_external(subject)

    def used_binds_externals(self) -> bool:
        """`used` becomes an /INCLUDE directive, except with MinGW."""
        return not self._record.options["is_mingw"]

    def keeps_unmarked(self, subject: Subject) -> bool:
        """lld collects only COMDAT sections."""
        record = self._record
        if record.linker.name != "lld" or not self._catalogue.has_section(subject):
            return False
        return not record.sections.flags[record.section_of(subject.row)] & SCN_LNK_COMDAT

    def why_mark_failed(self, subject: Subject) -> str | None:
        if "used" not in subject.marks:
            return None
        if self.used_binds_externals():
            return "`used` protects only external names on COFF"
        return "`used` does not bind MinGW's linkers"


def conventions_of(catalogue: Catalogue) -> Conventions:
    return {"elf": Elf, "macho": MachO, "coff": Coff}[catalogue.record.format](catalogue)


def code_span(text: str) -> str:
    """Fenced as in Markdown, so that a backtick in the text does not end it."""
    fence = "`"
    while fence in text:
        fence += "`"
    return f"`{text}`" if fence == "`" else f"{fence} {text} {fence}"
