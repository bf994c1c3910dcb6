"""What linker scripts say that bears on which sections stay."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from keepmark.link.script import globs
from keepmark.link.script.expression import Expression
from keepmark.link.script.versions import SymbolList

DISCARD = "/DISCARD/"
SHF_WRITE = 0x1


class Place(NamedTuple):
    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


class InputSection(NamedTuple):
    path: str
    member: str | None
    name: str
    flags: int


class Pattern(NamedTuple):
    """One section wildcard of an input section description."""

    output: str
    file: str
    section: str
    excluded_files: tuple[str, ...]
    with_flags: int
    without_flags: int
    keep: bool
    place: Place
    position: int  # see `Assignment`; the wildcards of one description share it
    linkers: tuple[str, ...] = ()  # where linkers read the description differently, those that read it so
    is_writable: bool | None = None  # from ONLY_IF_RW or ONLY_IF_RO

    @property
    def discards(self) -> bool:
        return self.output == DISCARD

    @property
    def is_by_name_alone(self) -> bool:
        conditions = (self.excluded_files, self.with_flags, self.without_flags, self.linkers)
        return not any(conditions) and self.is_writable is None

    def matches(self, section: InputSection, linker: str) -> bool:
        return (
            self._names(section, linker)
            and self._has_flags(section)
            and self.is_writable in (None, bool(section.flags & SHF_WRITE))
            and not _excludes(self.excluded_files, section.path, section.member, linker)
        )

    def keeps(self, section: InputSection, linker: str) -> bool:
        """For KEEP, lld overlooks EXCLUDE_FILE and GNU ld overlooks INPUT_SECTION_FLAGS."""
        return self._names(section, linker) and (
            self._has_flags(section)
            if linker == "lld"
            else not _excludes(self.excluded_files, section.path, section.member, linker)
        )

    def _names(self, section: InputSection, linker: str) -> bool:
        return (
            (not self.linkers or linker in self.linkers)
            and globs.matches(self.section, section.name)
            and file_matches(self.file, section.path, section.member, linker)
        )

    def _has_flags(self, section: InputSection) -> bool:
        return section.flags & (self.with_flags | self.without_flags) == self.with_flags


@lru_cache(maxsize=1024)  # the sections of one file come together
def _excludes(patterns: tuple[str, ...], path: str, member: str | None, linker: str) -> bool:
    return any(file_matches(pattern, path, member, linker, excluding=True) for pattern in patterns)


def file_matches(pattern: str, path: str, member: str | None, linker: str, excluding: bool = False) -> bool:
    """Linkers differ in what an archive member is called."""
    if linker == "gold":
        return globs.matches(pattern, path if member is None else f"{path}({member})")
    archive_pattern, colon, member_pattern = pattern.partition(":")
    if colon and member is None:
        return not archive_pattern and globs.matches(member_pattern, path)
    if member is None:
        return globs.matches(pattern, path)
    if colon:
        return globs.matches(archive_pattern, path) and globs.matches(member_pattern or "*", member)
    if linker == "lld":
        return globs.matches(pattern, f"{path}:{member}")
    return globs.matches(pattern, member) or pattern == path or (excluding and globs.matches(pattern, path))


def _in_label(file_glob: str) -> str:
    """Each side of `archive:member` may match anywhere in a file's label."""
    return "*" + file_glob.replace(":", "*")


class _PatternIndex:
    """Generated scripts have a pattern for each function or file, so a section cannot be tried on all."""

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._patterns = patterns
        self._rows: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for row, pattern in enumerate(patterns):
            self._rows[_in_label(pattern.file), pattern.section].append(row)
        self._file_globs = cache(globs.GlobIndex(file for file, _ in self._rows).candidates)
        self._section_globs = cache(globs.GlobIndex(section for _, section in self._rows).candidates)

    def candidates(self, section: InputSection) -> Iterator[Pattern]:
        """In the script's order."""
        files = self._file_globs(f"{section.path}({section.member or ''})")
        names = self._section_globs(section.name)
        rows = [row for file in files for name in names for row in self._rows.get((file, name), ())]
        return map(self._patterns.__getitem__, sorted(rows))


class Output(NamedTuple):
    """An output section statement."""

    name: str
    type: str  # such as NOLOAD, or empty
    region: str  # after `>`, or empty; see `Script.region_aliases`
    load_region: str  # after `AT>`, or empty
    is_overlay: bool
    place: Place
    position: int  # see `Assignment`; all that is inside it comes later
    address: Expression | None = None
    load_address: Expression | None = None  # from AT(...)


class Assignment(NamedTuple):
    name: str
    value: Expression
    is_provided: bool  # PROVIDE: it takes effect only if the name is used and not otherwise defined
    is_hidden: bool
    place: Place
    output: str  # the output section that it stands in, or empty
    position: int  # rises through the scripts, over assignments, output sections and their patterns alike


class Datum(NamedTuple):
    """A value that the script writes into the image, as with LONG."""

    value: Expression
    place: Place
    output: str
    position: int  # see `Assignment`


class Region(NamedTuple):
    name: str
    attributes: str
    origin: Expression
    length: Expression
    place: Place


class Script:
    """All the scripts of one link, in the order in which the linker applies them."""

    def __init__(self) -> None:
        self.entry: str | None = None
        self.externs: list[str] = []
        self.inputs: list[str] = []
        self.raw_inputs: list[str] = []  # embedded as bytes, after TARGET(binary)
        self.search_folders: list[str] = []
        self.output_file: str | None = None
        self.output_format: str | None = None
        self.target: str | None = None  # the format of the inputs that follow
        self.outputs: list[Output] = []
        self.patterns: list[Pattern] = []  # in the order in which they take sections
        self.keep_patterns: list[Pattern] = []
        self.assignments: list[Assignment] = []
        self.other_expressions: list[Expression] = []  # addresses, data, assertions
        self.data: list[Datum] = []
        self.regions: list[Region] = []
        self.region_aliases: dict[str, str] = {}
        self.versions = SymbolList()

    def singles_out(self, path: str, member: str | None, linker: str) -> bool:
        """Whether a pattern takes or excludes this file by its name."""
        near = (
            each
            for key in self._file_index.candidates(f"{path}({member or ''})")
            for each in self._file_globs[key]
        )
        return any(file_matches(each, path, member, linker, excluding=True) for each in near)

    def placing(self, section: InputSection, linker: str) -> Pattern | None:
        """The pattern that takes the section: the first that matches."""
        return next(
            (each for each in self._placing.candidates(section) if each.matches(section, linker)), None
        )

    def keeping(self, section: InputSection, linker: str) -> Pattern | None:
        """KEEP counts even where an earlier pattern takes the section, except in gold."""
        if linker == "gold":
            placing = self.placing(section, linker)
            return placing if placing and placing.keep else None
        return next((each for each in self._keeping.candidates(section) if each.keeps(section, linker)), None)

    @cached_property
    def _file_globs(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for glob in {glob for each in self.patterns for glob in (each.file, *each.excluded_files)} - {"*"}:
            found[_in_label(glob)].add(glob)
        return found

    @cached_property
    def _file_index(self) -> globs.GlobIndex:
        return globs.GlobIndex(self._file_globs)

    @cached_property
    def _placing(self) -> _PatternIndex:
        return _PatternIndex(self.patterns)

    @cached_property
    def _keeping(self) -> _PatternIndex:
        return _PatternIndex(self.keep_patterns)
