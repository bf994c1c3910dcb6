"""`--enforce=archives`: loading the members that hold a `retain` or a constructor, and only those.

Such a member often has no external name to ask for. So the link gets two private archives in place of the
user's, under its name: those members, loaded whole, and the rest.
"""

import os
import re
from collections.abc import Iterator
from enum import Enum

from keepmark.objects.archive import entries
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.inspect import read_tables
from keepmark.objects.rearchive import with_members
from keepmark.objects.traits import Trait
from keepmark.record.cache_lookup import Lookup
from keepmark.watch.command import Command, Tool
from keepmark.watch.options import Role
from keepmark.watch.scratch import Scratch

CONSTRUCTOR_SECTION = re.compile(
    rb"\.(preinit_array|init_array|fini_array|[cd]tors)(\.|$)|\.CRT\$X|(\w+,)?__mod_(init|term)_func$"
)
CONSTRUCTOR_IN_IR = re.compile(rb"llvm\.global_[cd]tors|\.gnu\.lto__GLOBAL__(sub_)?[ID]_")
SELF_STARTING_MARKS = {"retain", "constructor", "destructor"}
STATIC = {"-static": True, "-static-pie": True, "-Bstatic": True, "-Bdynamic": False}
WHOLE = {"-whole-archive": True, "-no-whole-archive": False}


class Flavour(Enum):
    GNU = "gnu"
    DARWIN = "apple|darwin|macos|ld64"
    MICROSOFT = "msvc|lld-link|clang-cl"


class MemberLoader:
    """`arguments` are the command's new ones, and `stand_ins` gives the real path of each private archive."""

    def __init__(self, command: Command, scratch: Scratch) -> None:
        self._command, self._scratch = command, scratch
        self._lookup = Lookup()
        self._rest: dict[str, str] = {}  # by real path
        self._for_cl: list[str] = []
        self.stand_ins: dict[str, str] = {}
        targets = [o.words[-1] for o in command.options if o.words[0].startswith(("-target", "--target"))]
        names = " ".join([*map(os.path.basename, command.driver), *targets, "msvc" * command.is_cl])
        self._flavour = next(
            (f for f in (Flavour.DARWIN, Flavour.MICROSOFT) if re.search(f.value, names)), Flavour.GNU
        )
        self.arguments = list(self._rewritten())
        if self._for_cl:
            self.arguments += ["/link"] * {"/link", "-link"}.isdisjoint(self.arguments) + self._for_cl

    def _rewritten(self) -> Iterator[str]:
        items = list(self._items())
        folders = [word[2:] for _, word in items if word.startswith("-L")]
        is_static = any(word in ("-static", "-static-pie") for _, word in items)
        is_whole = False
        for written, word in items:
            switch = word.replace("--", "-", 1)
            is_static, is_whole = STATIC.get(switch, is_static), WHOLE.get(switch, is_whole)
            path = _library(word[2:], folders, is_static) if word.startswith("-l") else word
            is_archive = (
                not is_whole and os.path.isfile(path) and open_contents(path).format is Format.ARCHIVE
            )
            yield from (is_archive and self._in_place_of(path)) or written

    def _items(self) -> Iterator[tuple[tuple[str, ...], str]]:
        """The arguments as they are written, each with what the linker sees of it, if that is of interest."""
        if self._command.tool is Tool.LINKER:
            words = iter(self._command.arguments)
            for word in words:
                pair = (word, next(words, "")) if word in ("-l", "-L", "-force_load", "-o") else (word,)
                yield pair, "".join(pair)
            return
        for role, written, _ in self._command.options:
            if written[0].startswith("-Wl,") and not re.search(r",-(L|l|force_load),", written[0]):
                yield from (((f"-Wl,{word}",), word) for word in written[0].split(",")[1:])
            elif written[0] == "-Xlinker":
                yield written, written[-1]
            else:
                yield written, "".join(written) if role in (Role.INPUT, Role.LINK, Role.FLAG) else ""

    def _in_place_of(self, path: str) -> list[str]:
        real_path = os.path.realpath(path)
        if real_path in self._rest:
            return [self._rest[real_path]]
        archive = open_contents(path)
        members = {e.position: Contents(path, e.data, e.name) for e in entries(archive) if not e.is_table}
        wanted = {position for position, member in members.items() if self._starts_itself(member)}
        if not wanted:
            return []
        whole, rest = (
            self._scratch.write(os.path.basename(path), with_members(archive, positions))
            for positions in (wanted, members.keys() - wanted)
        )
        self._rest[real_path] = rest
        self.stand_ins |= {whole: path, rest: path}
        return [*self._loading_whole(whole), rest]

    def _loading_whole(self, path: str) -> list[str]:
        if self._command.is_cl:
            self._for_cl.append(f"/wholearchive:{path}")
            return []
        words = {
            Flavour.GNU: ["--whole-archive", path, "--no-whole-archive"],
            Flavour.DARWIN: ["-force_load", path],
            Flavour.MICROSOFT: [f"/wholearchive:{path}"],
        }[self._flavour]
        if self._command.tool is Tool.LINKER:
            return words
        return [word if word == path and self._flavour is Flavour.GNU else f"-Wl,{word}" for word in words]

    def _starts_itself(self, member: Contents) -> bool:
        units = self._lookup.find(member.data, member.path, member.member) or ()
        emitted = (
            marked
            for unit in units
            for marked in unit.definitions
            if marked.symbol or marked.loss == "folded"
        )
        if any(SELF_STARTING_MARKS.intersection(marked.marks) for marked in emitted):
            return True
        if CONSTRUCTOR_IN_IR.search(member.data) and (
            member.format is Format.BITCODE or b"gnu_lto_slim" in bytes(member.data)
        ):
            return True
        if member.format not in (Format.ELF, Format.MACHO, Format.COFF):
            return False
        tables = read_tables(member)
        names = (tables.section_names[row] for row in range(len(tables.sections.file)))
        return bool(tables.sections.has(Trait.RETAIN).any()) or any(map(CONSTRUCTOR_SECTION.match, names))


def _library(name: str, folders: list[str], is_static: bool) -> str:
    """What `-lNAME` finds in the user's own folders. The toolchain's libraries are left alone."""
    endings = (".a",) if is_static else (".so", ".dylib", ".tbd", ".dll.a", ".a")
    files = (
        [name[1:]] if name.startswith(":") else [*(f"lib{name}{ending}" for ending in endings), f"{name}.lib"]
    )
    paths = (os.path.join(folder, file) for folder in folders for file in files)
    return next(filter(os.path.isfile, paths), "")
