"""The linker that a name such as `lld` or `mold-2.40` means on this machine."""

import re
import shutil

from keepmark.errors import KeepmarkError
from keepmark.link.facts import Linker
from keepmark.watch.link.plan import LinkerCommand, identify

# The newest release of each whose rules keepmark has.
NEWEST = {"bfd": (2, 44), "gold": (2, 44), "lld": (22,), "mold": (2, 42)}
SPELLING = re.compile(r"(?:ld\.)?([a-z]+)(?:-(\d{1,4}(?:\.\d{1,4})*))?")


def linker_named(name: str, recorded: Linker) -> Linker:
    """With no version: the recorded linker if it is that one, else the installed one, else the newest."""
    found = SPELLING.fullmatch(name)
    if not found or found[1] not in NEWEST:
        raise KeepmarkError(f"unknown linker {name!r}; name one of {', '.join(NEWEST)}, as in lld or lld-14")
    if found[2]:
        return Linker(found[1], tuple(map(int, found[2].split("."))))
    if found[1] == recorded.name:
        return recorded
    program = shutil.which(f"ld.{found[1]}")
    return identify(LinkerCommand([program], [], {})) if program else Linker(found[1], NEWEST[found[1]])
