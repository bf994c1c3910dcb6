"""Plain facts about a link that records store and explanations read. Needs no numpy."""

import os
import re
from enum import IntEnum
from typing import NamedTuple

from keepmark.hosts import normal_path

NOT_LOADED = -1
APPLE_LD = "ld64"


class Linker(NamedTuple):
    name: str  # bfd, gold, lld, mold or ld64
    version: tuple[int, ...]

    @property
    def title(self) -> str:
        name = {"bfd": "GNU ld", APPLE_LD: "Apple ld"}.get(self.name, self.name)
        return f"{name} {'.'.join(map(str, self.version))}".strip()


class InputFile(NamedTuple):
    path: str
    member: str | None
    order: int  # among the loaded files, the earlier wins a tie; or NOT_LOADED

    @property
    def label(self) -> str:
        # GCC names its libraries by way of its own folder, with a row of `..`.
        path = normal_path(self.path) if "/../" in self.path else self.path
        return path if self.member is None else f"{path}({self.member})"

    @property
    def is_loaded(self) -> bool:
        return self.order != NOT_LOADED

    @property
    def is_rustcs(self) -> bool:
        return re.search(r"\.rcgu\.o$|/rustc\w+/symbols\.o$", self.member or self.path) is not None


# Owns the symbols that scripts and the linker itself define.
LINKER_FILE = "(linker)"
# Stands for each temporary object that link-time optimisation wrote.
LTO_OUTPUT = "(LTO output)"


def base_name(label: str) -> str:
    """An object's label without its folders. rustc's objects go by their crate, as the rest is hashes."""
    path, bracket, member = label.partition("(")
    if label.endswith((".rcgu.o", ".rcgu.o)")):
        return "crate " + re.split(r"[-.]", os.path.basename(member or path))[0]
    return os.path.basename(path) + bracket + member if label.endswith(")") else os.path.basename(label)


def bounds_of(section: str) -> tuple[str, str]:
    return f"__start_{section}", f"__stop_{section}"


class State(IntEnum):
    """What became of a section. Records store these numbers: never renumber."""

    KEPT = 0
    COLLECTED = 1
    BOUNDS_ONLY = 2  # collected, although live code reads its bounds
    DISCARDED = 3
    DUPLICATE = 4  # a copy of a COMDAT group or common symbol that another file supplied
    NOT_LOADED = 5
    KEPT_UNEXPLAINED = 6
    LOST_UNEXPLAINED = 7
    # Of a placeholder:
    LTO_DROPPED = 8
    LTO_INLINED = 9
    LTO_UNTRACED = 10  # it has namesakes, and nothing tells which of them the optimiser kept


class NameTrait(IntEnum):
    """Bits of what is known of a global name, over all the loaded files."""

    REFERENCED = 1
    HIDDEN = 2
    IN_NEEDED_LIBRARY = 4  # a shared library that the image needs refers to it, or defines it too
    IN_ANY_LIBRARY = 8
    PERSONALITY = 16
    DECLARED_HIDDEN = 32  # by intermediate code, or by a member that was not loaded
    INTERNALIZED = 128
