"""What linker scripts say that bears on which sections stay."""

from typing import NamedTuple

from keepmark.link.script import globs
from keepmark.link.script.expression import Expression
from keepmark.link.script.versions import SymbolList

DISCARD = "/DISCARD/"


class Place(NamedTuple):
    path: str
    line: int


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

    @property
    def discards(self) -> bool:
        return self.output == DISCARD

    def matches(self, section: InputSection, linker: str) -> bool:
        return (
            globs.matches(self.section, section.name)
            and section.flags & (self.with_flags | self.without_flags) == self.with_flags
            and _file_matches(self.file, section, linker, excluding=False)
            and not any(_file_matches(file, section, linker, excluding=True) for file in self.excluded_files)
        )

    def keeps(self, section: InputSection, linker: str) -> bool:
        """For KEEP, lld overlooks EXCLUDE_FILE and GNU ld overlooks INPUT_SECTION_FLAGS."""
        if not globs.matches(self.section, section.name):
            return False
        if linker == "lld":
            return self._replace(excluded_files=()).matches(section, linker)
        return self._replace(with_flags=0, without_flags=0).matches(section, linker)


def _file_matches(pattern: str, section: InputSection, linker: str, excluding: bool) -> bool:
    """Linkers differ in what an archive member is called."""
    path, member = section.path, section.member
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


class Assignment(NamedTuple):
    name: str
    value: Expression
    is_provided: bool  # PROVIDE: it takes effect only if the name is used and not otherwise defined
    is_hidden: bool
    place: Place


class Region(NamedTuple):
    name: str
    attributes: str
    origin: Expression
    length: Expression


class Script:
    """All the scripts of one link, in the order in which the linker applies them."""

    def __init__(self) -> None:
        self.entry: str | None = None
        self.externs: list[str] = []
        self.inputs: list[str] = []
        self.search_folders: list[str] = []
        self.patterns: list[Pattern] = []
        self.assignments: list[Assignment] = []
        self.other_expressions: list[Expression] = []  # addresses, data, assertions
        self.regions: list[Region] = []
        self.versions = SymbolList()

    def placing(self, section: InputSection, linker: str) -> Pattern | None:
        """The pattern that takes the section: the first that matches."""
        return next((pattern for pattern in self.patterns if pattern.matches(section, linker)), None)

    def keeping(self, section: InputSection, linker: str) -> Pattern | None:
        """KEEP counts even where an earlier pattern takes the section, except in gold."""
        if linker == "gold":
            placing = self.placing(section, linker)
            return placing if placing and placing.keep else None
        return next((each for each in self.patterns if each.keep and each.keeps(section, linker)), None)
