"""What an input defines and needs while it is still intermediate code, before link-time optimisation."""

from typing import NamedTuple

from keepmark.objects.traits import Binding


class ModuleSymbol(NamedTuple):
    name: bytes  # as an object file would spell it
    binding: Binding
    is_defined: bool
    is_function: bool
    comdat: bytes = b""
    is_used: bool = False  # it is in `llvm.used` or `llvm.compiler.used`
    common_size: int = 0
    section: bytes = b""  # the one that its source asks for
    is_hidden: bool = False  # it is a definition with hidden or internal visibility


class LtoModule(NamedTuple):
    source: bytes
    symbols: list[ModuleSymbol]
    functions: tuple[bytes, ...] = ()  # those with a body, where `symbols` leaves the statics out
    is_split: bool = False  # for CFI or whole-program vtables, a part of it is for full LTO
    has_kinds: bool = True  # Before GCC 10, its table does not tell functions from variables.
