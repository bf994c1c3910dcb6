"""How each format's linkers are told to keep something. Fixes ask here, and never look at the format."""

import os
import re
from collections.abc import Collection
from functools import lru_cache
from itertools import groupby, pairwise
from operator import itemgetter

from keepmark.link.coff import rules as coff_rules
from keepmark.link.elf import rules as elf_rules
from keepmark.link.facts import bounds_of
from keepmark.model.evidence import Driver
from keepmark.model.fixes import Change, Hint, LinkOption
from keepmark.names import is_runtime_file
from keepmark.objects.coff.constants import SCN_LNK_COMDAT
from keepmark.query.symtab import SymbolRef, Symtab
from keepmark.record import codec
from keepmark.record.left_out import Hindrance

GROUP = re.compile(r"(?:-start-group|-\()(.*?)(?:-end-group|-\)|$)")


@lru_cache(maxsize=1)
def _hindrances_by_member(symtab: Symtab) -> dict[int, list[Hindrance]]:
    left_out = symtab.record.part(codec.LEFT_OUT)
    return {file: list(own) for file, own in groupby(left_out.hindrances if left_out else (), itemgetter(0))}


class Conventions:
    """Those of GNU-style command lines, which the formats share unless they say otherwise."""

    can_count_bounds = False  # an option makes a reference to `__start_NAME` keep the section
    keeps_weak_roots = True
    retains_statics = True
    obeys_used = False  # on any function, whatever its compiler and its linkage
    enforces_used = False  # with clang, `--enforce` makes `used` bind the linker

    def __init__(self, symtab: Symtab) -> None:
        self._symtab, self._record = symtab, symtab.record
        inputs = self._record.part(codec.INPUTS)
        self._command = inputs.command if inputs else ()
        self._driver = inputs.driver if inputs else None

    def linker_option(self, *words: str) -> LinkOption:
        """Spell the linker's option as the link command takes it. `-Wl` would split a word at its commas."""
        if self._driver == Driver.NONE:
            return LinkOption(words)
        if any("," in word for word in words):
            return LinkOption(tuple(each for word in words for each in ("-Xlinker", word)))
        return LinkOption((",".join(("-Wl", *words)),))

    def sanitizer_runtime(self, sanitizer: str) -> Change:
        """Only a driver that adds the usual libraries adds this one."""
        option, given = f"-fsanitize={sanitizer}", " ".join(self._command)
        if self._driver != Driver.GNU or re.search(
            rf"-nostdlib|-nodefaultlibs|-fsanitize=\S*\b{sanitizer}", given
        ):
            return Hint(f"link the runtime that the compiler of this code has for `{option}`")
        return LinkOption((option,))

    def omits_start_files(self) -> bool:
        return not {"-nostartfiles", "-nostdlib"}.isdisjoint(self._command)

    def word_for(self, path: str) -> str | None:
        """The word of the link command that names an input, as a path or with `-l`."""
        name = os.path.basename(path)
        spellings = (path, f"-l:{name}", "-l" + name.removeprefix("lib").rpartition(".")[0])
        found = [each for each in self._command if each in spellings]
        return found[0] if len(found) == 1 else None

    def names_runtime_before(self, path: str) -> bool:
        """Whether the command names a C or C++ runtime ahead of an input, or may."""
        word = self.word_for(path)
        earlier = self._command[: self._command.index(word)] if word else self._command
        return any(is_runtime_file(re.sub(r"^-l:?(lib)?", "lib", each)) for each in earlier if each != "-lm")

    def times_given(self, path: str) -> int:
        return list(map(os.path.normpath, self._command)).count(os.path.normpath(path))

    def around(self, path: str, before: str, after: str, advice: str) -> Change:
        """Put an input between two of the linker's options, each of which may be a list with commas."""
        if (word := self.word_for(path)) is None:
            return Hint(advice)
        opening, closing = (self.linker_option(*each.split(",")).words for each in (before, after))
        if ("-Xlinker", word) in pairwise(self._command):  # That now takes the first option.
            opening = tuple(each for option in before.split(",") for each in (option, "-Xlinker"))
        return LinkOption((*opening, word, *closing), word, advice)

    def undefined_option(self, symbol: str) -> LinkOption:
        """The option that makes a symbol a root, and loads the member that defines it."""
        return self.linker_option("-u", symbol)

    def whole_archive(self, archive: str) -> Change:
        opening, closing = (self.linker_option(f"--{each}whole-archive").words[0] for each in ("", "no-"))
        advice = f"put {os.path.basename(archive)} between `{opening}` and `{closing}`"
        return self.around(archive, "--whole-archive", "--no-whole-archive", advice)

    def leaves_whole_archive_open(self) -> bool:
        """Whether `--whole-archive` is in force at the end of the command, where a driver adds libraries."""
        states = [False]
        for option in (
            each.lstrip("-") for word in self._command for each in word.split(",") if each[:1] == "-"
        ):
            if option in ("whole-archive", "no-whole-archive"):
                states[-1] = option == "whole-archive"
            elif option == "push-state":
                states.append(states[-1])
            elif option == "pop-state":
                states = states[:-1] or states
        return states[-1]

    def is_grouped(self, archive: str) -> bool:
        return self.word_for(archive) in " ".join(GROUP.findall(" ".join(self._command))).split()

    def passed_archives(self, members: Collection[int]) -> list[str]:
        """The words for those that must be named again if these members are loaded, the last one first."""
        left_out, files = self._record.part(codec.LEFT_OUT), self._record.files
        found = {
            needed: self.word_for(files[needed].path) or files[needed].path
            for member, needed in (left_out.passed if left_out else ())
            if member in members and not all(self.is_grouped(files[each].path) for each in (member, needed))
        }
        libraries = (each.library for each in self.hindrances(members) if each.library)
        words = (self.word_for(re.sub(r"\.so[.\d]*$", ".so", each)) or each for each in libraries)
        return [*(found[each] for each in sorted(found, reverse=True)), *dict.fromkeys(words)]

    def hindrances(self, members: Collection[int]) -> list[Hindrance]:
        return [each for member in members for each in _hindrances_by_member(self._symtab).get(member, ())]

    def knows_retain(self) -> bool:
        """Whether the linker obeys what its format has for `retain`."""
        return self._record.linker.name != "bfd"

    def used_binds(self, sym: SymbolRef) -> bool:
        """Whether the linker keeps the definition if it has `used`."""
        return False

    def used_binds_externals(self) -> bool:
        return False

    def forgets_marks(self, sym: SymbolRef) -> bool:
        return False

    def keeps_unmarked(self, sym: SymbolRef) -> bool:
        """Whether garbage collection spares its section for what it is."""
        return False

    def why_mark_failed(self, sym: SymbolRef) -> str | None:
        """For a collected definition whose section has no flag to retain it."""
        return None


class Elf(Conventions):
    can_count_bounds = True

    def knows_retain(self) -> bool:
        return elf_rules.rules_of(self._record.linker).knows_retain

    def keeps_unmarked(self, sym: SymbolRef) -> bool:
        record, section = self._record, sym.marked and sym.marked.section
        if not section or record.options.get("start_stop_gc"):
            return False
        counts_bounds = elf_rules.rules_of(record.linker).start_stop != "never"
        return counts_bounds and any(map(self._symtab.may_be_read, bounds_of(section)))

    def why_mark_failed(self, sym: SymbolRef) -> str | None:
        if "retain" in sym.marks:
            return "its section no longer has the flag that `retain` sets, as after gold's `-r`"
        return "`used` does not bind the linker" if "used" in sym.marks else None


class MachO(Conventions):
    obeys_used = True

    def whole_archive(self, archive: str) -> Change:
        option, word = self.linker_option("-force_load", archive), self.word_for(archive)
        return option._replace(replace=word) if word else Hint(f"{option.clause} in place of the archive")

    def used_binds(self, sym: SymbolRef) -> bool:
        return not self.forgets_marks(sym)

    def forgets_marks(self, sym: SymbolRef) -> bool:
        """ld64.lld forgets `no_dead_strip` on a common symbol."""
        return self._symtab.is_common(sym) and self._record.linker.name == "lld"


class Coff(Conventions):
    retains_statics = False
    enforces_used = True

    def __init__(self, symtab: Symtab) -> None:
        super().__init__(symtab)
        self._has_gnu_options: bool = self._record.options["has_gnu_options"]
        self.keeps_weak_roots = coff_rules.rules_of(self._record.linker).keeps_weak_roots

    def linker_option(self, *words: str) -> LinkOption:
        """clang-cl hands the linker all that follows `/link`. An older record does not name the driver."""
        if self._has_gnu_options or self._driver == Driver.GNU:
            return super().linker_option(*words)
        needs_link = self._driver == Driver.CL and {"/link", "-link"}.isdisjoint(self._command)
        return LinkOption(("/link",) * needs_link + words)

    def undefined_option(self, symbol: str) -> LinkOption:
        if self._record.linker.name == "bfd":
            return super().undefined_option(symbol)
        # In lld, MinGW's -u only loads members.
        return self.linker_option(("--require-defined=" if self._has_gnu_options else "/include:") + symbol)

    def whole_archive(self, archive: str) -> Change:
        if self._has_gnu_options:
            return super().whole_archive(archive)
        return self.linker_option(f"/wholearchive:{archive}")

    def used_binds(self, sym: SymbolRef) -> bool:
        return self.used_binds_externals() and self._symtab.is_external(sym)

    def used_binds_externals(self) -> bool:
        """`used` becomes an /INCLUDE directive, except with MinGW."""
        return not self._record.options["is_mingw"]

    def keeps_unmarked(self, sym: SymbolRef) -> bool:
        """lld collects only COMDAT sections."""
        record = self._record
        if record.linker.name != "lld" or not self._symtab.has_section(sym):
            return False
        return not record.sections.flags[record.section_of(sym.row)] & SCN_LNK_COMDAT

    def why_mark_failed(self, sym: SymbolRef) -> str | None:
        if "used" not in sym.marks:
            return None
        if self.used_binds_externals():
            return "`used` protects only external names on COFF"
        return "`used` does not bind MinGW's linkers"


def conventions_of(symtab: Symtab) -> Conventions:
    return {"elf": Elf, "macho": MachO, "coff": Coff}[symtab.record.format](symtab)
