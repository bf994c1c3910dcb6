"""What is known of one link before any of it is read. Needs no numpy."""

import os
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from keepmark.link.arguments import Argument, values_of
from keepmark.link.facts import Linker
from keepmark.link.script.sources import Source
from keepmark.model.evidence import Driver


class Flavor(Enum):
    """A linker's style of options and the format that it writes, as lld's -flavor divides them."""

    ELF = "elf"
    DARWIN = "darwin"
    LINK = "link"
    MINGW = "mingw"


class Evidence(NamedTuple):
    flavor: Flavor
    linker: Linker
    arguments: Sequence[Argument]
    image: str  # the user's own, or that of a private link; none if a failed link could not be made to go on
    stdout: bytes = b""
    stderr: bytes = b""
    output: str = ""  # where the user's link writes its image
    symbol_map: bytes = b""
    generated: Sequence[str] | None = (
        None  # what LTO wrote, beside its dumps; None if the run did not keep it
    )
    cached: Sequence[str] = ()  # what ThinLTO left in a cache of ours, in no order, in place of `generated`
    is_provisional: bool = False  # the listing leaves members out, so it will do only if all is explained
    errors: bytes | None = None  # what the linker said, if the user's link failed
    given: Sequence[str] = ()  # the driver's arguments, as the user wrote them
    shown_paths: Mapping[str, str] = {}  # for each private input, the name that the user knows
    crates: Mapping[str, str] = {}  # where rustc ran the link: by name, the path of each `--extern` rlib
    crate_root: str | None = None  # and the source file that it was given
    driver: Driver | None = None

    @property
    def messages(self) -> bytes:
        return self.stdout + self.stderr


# From an ELF machine, and the addresses of functions, to their source files; "" where unknown
FindSources = Callable[[int, Sequence[int]], Sequence[str]]


class ImageEvidence(NamedTuple):
    """A linked ELF image whose link nobody watched."""

    image: str
    link_map: str | None = None  # the path of what `-Map` wrote
    find_sources: FindSources | None = None  # It starts a symboliser.
    scripts: Sequence[Source] = ()  # the linker script that the user named, with those that it includes


class TooLittleEvidenceError(Exception):
    """The link can be analysed only after a private run that keeps more."""


class Optimiser(Enum):
    """What does link-time optimisation for a linker with GNU-style options."""

    NONE = 0
    LLD = 1
    LLVM_PLUGIN = 2
    GCC_PLUGIN = 3

    @classmethod
    def of(cls, linker: Linker, arguments: Sequence[Argument]) -> "Optimiser":
        if linker.name == "lld":
            return cls.LLD
        plugins = " ".join(map(os.path.basename, values_of(arguments, "plugin")))
        return (
            cls.GCC_PLUGIN
            if "lto_plugin" in plugins
            else cls.LLVM_PLUGIN
            if "LLVMgold" in plugins
            else cls.NONE
        )
