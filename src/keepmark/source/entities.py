"""What the parser is told and what it finds, as plain data that needs no libclang."""

from enum import Enum
from typing import NamedTuple


class Dialect(NamedTuple):
    language: str  # as -x spells it
    target: str
    options: tuple[str, ...] = ()

    @property
    def is_cxx(self) -> bool:
        return self.language.endswith("++")


class Kind(Enum):
    """What a mark is written on, in the words that findings use."""

    FUNCTION = "a function"
    VARIABLE = "a variable"
    AUTOMATIC = "an automatic variable"
    PARAMETER = "a parameter"
    FIELD = "a field"
    ENUMERATOR = "an enumerator"
    NAMESPACE = "a namespace"
    TYPE = "a type"


class Declaration(NamedTuple):
    offset: int  # of its name, in the preprocessed text
    defines: bool
    is_extern: bool  # it says `extern`
    sites: tuple[int, ...]  # the numbers of the marks written on it


class Entity(NamedTuple):
    kind: Kind
    name: str  # qualified
    spelling: str  # not qualified
    symbol: str | None  # as clang would spell it; None where only the compiler can tell
    is_external: bool
    is_template: bool
    is_static_local: bool
    is_structor: bool  # a C++ constructor or destructor
    declarations: tuple[Declaration, ...]
    definition: int | None  # the offset of its name
    late_sites: tuple[int, ...]  # marks written after the definition
    storage: str = ""  # where a compiler most likely puts it: text, rodata, data or bss
    elements: int | None = None  # of a variable: 1, or how many its array has in all dimensions
    # For a static local alone:
    mentions: tuple[int, ...] = ()  # the offset of its name, and of each use
    twins_before: int = 0  # its function's other static locals of the same name
    twins: int = 0


class Parsed(NamedTuple):
    entities: list[Entity]
    sites_on_types: list[int]  # marks in the middle of a type, which belong to no declaration
