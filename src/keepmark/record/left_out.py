"""What a link left out that would have run or registered itself. Needs no numpy."""

from collections.abc import Sequence
from typing import NamedTuple


class MemberHooks(NamedTuple):
    """An archive member that was not loaded, and that holds an initialiser, a table's entry or a handler."""

    file: int
    objects: list[str]  # the symbols of the C++ objects that they construct
    is_implicit: bool  # the compiler wrote one, so no mark stands for it
    reaches: str | None  # the symbol outside the member through which they may change the program's state
    state: str | None  # the live variable that this leads to; None if the code behind it cannot be seen
    offers: str | None  # one of the member's external definitions that none of those reaches
    has_external_code: bool
    has_external_data: bool
    # Whether its hooks share a definition with what it offers. None where its references cannot be read.
    serves_offers: bool | None = None


class Library(NamedTuple):
    """A shared library with initialisers, which `--as-needed` dropped."""

    path: str
    reaches: str | None  # what it imports from the image, or from a library that the image needs
    offers: str | None  # an export that the library does not use itself
    replaces: str | None = None  # a function of the allocator that it would have replaced


class Crate(NamedTuple):
    """A crate with `#[used]` statics, which rustc was given and did not link."""

    name: str
    path: str
    statics: list[tuple[str, str]]  # symbol and section
    reaches: str | None  # a symbol of the image, outside Rust's own libraries, that it refers to
    root: str | None = None  # the main source file of the crate that depends on it
    statement: str | None = None  # that names it there, in every configuration of that crate
    is_for_tests: bool = False
    named_by: str | None = None  # a source of another target of that crate's package


class Hindrance(NamedTuple):
    """Why the link may fail if it loads a member: that needs a name, or defines one a second time."""

    file: int
    symbol: str
    rival: int | None = None  # the other file that defines it
    library: str | None = None  # the shared library that has it, and that `--as-needed` had dropped by then


class LeftOut(NamedTuple):
    initialisers: list[MemberHooks]
    libraries: list[Library]
    crates: list[Crate]
    hindrances: Sequence[Hindrance] = ()
    # An unloaded member, and a member of an earlier archive that loading it would call for.
    passed: Sequence[tuple[int, int]] = ()
    spare: Sequence[int] = ()  # the unloaded members that hold nothing but what a loaded object does
    in_libraries: Sequence[int] = ()  # those of which a loaded shared library has a copy
    unlinkable: Sequence[int] = ()  # in place of `hindrances` in an older record: members that need a name
