"""What one compile teaches us, as plain data. Cache entries and records store these."""

from typing import NamedTuple

from keepmark.model.findings import Finding

# As a unit's `unread`: only the name of its source is known, and that source may not be the project's.
MERGED_UNWATCHED = "it was not compiled under `keepmark run`, and `ld -r` merged it with objects that were"
# Likewise: the unit stands for a marked member of an archive, which is not in the output of that link.
LEFT_BY_PARTIAL_LINK = "`ld -r` did not load its member of an archive"


class Marked(NamedTuple):
    """One marked definition. Each instantiation of a template is one of its own."""

    name: str  # demangled and qualified, with no parameter list; a static local is `function::name`
    symbol: str | None  # as the object spells it; None if the object has no such definition
    file: str
    line: int
    is_function: bool
    is_external: bool
    marks: tuple[str, ...]  # of: used, retain, section, constructor, destructor, annotate
    section: str | None = None  # the one that the source asks for
    annotations: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # the marks that the compiler dropped
    loss: str | None = None  # where `symbol` is None: the cause, such as not-emitted or inlined
    callers: tuple[str, ...] = ()  # the object's symbols that its code was inlined into
    variants: tuple[str, ...] = ()  # its other symbols: a constructor's or destructor's kinds, and clones
    is_folded: bool = False  # a constructor that the compiler ran itself, although its symbol may remain
    is_mentioned: bool = True  # False where it is sure that no code of its file names it
    lowered: bool = False  # its annotations ask that it go when nothing needs it
    namesakes_before: int = 0  # after `ld -r`: the statics of its name that the object lists ahead of it
    elements: int | None = None  # of data with a `section`: 1, or how many its array has in all dimensions


class Compiler(NamedTuple):
    family: str  # gcc or clang
    version: str
    target: str
    honours_retain: bool | None = None  # with these options; None where no mark made it worth finding out
    retain_option: str | None = None  # an option that would make it honour `retain`
    data_sections: bool = False
    lto: bool = False


class Unit(NamedTuple):
    """One source file as it was compiled. An object holds one, or several after `ld -r`."""

    source: str  # as the command line spells it
    directory: str  # where the compiler ran
    compiler: Compiler | None = None  # None for assembly, and where the source has no marks
    definitions: tuple[Marked, ...] = ()
    findings: tuple[Finding, ...] = ()  # about marks that belong to no definition
    uncarried_options: tuple[str, ...] = ()  # under LTO: those that the link has to repeat
    unread: str | None = None  # why its marks are not known, although its compile was ours to watch
    targets: tuple[str, ...] = ()  # `NAME FEATURES` for each function that has the attribute `target`
    command: tuple[str, ...] = ()  # that compiles it again. Only the cache keeps this, since it is long.
    # The path and digest of each file that its marks were read from. A record keeps these apart.
    sources: tuple[tuple[str, str], ...] = ()
    only_includes: bool = False  # the source defines nothing itself, and sets no macro for its headers

    def target_of(self, name: str) -> str | None:
        """What the attribute `target` asks for the function of this qualified name."""
        own = name.partition("<")[0].rpartition("::")[2] + " "
        return next((each.removeprefix(own) for each in self.targets if each.startswith(own)), None)

    @property
    def without_command(self) -> "Unit":
        return self._replace(command=(), sources=())
