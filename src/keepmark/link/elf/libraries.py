"""The shared libraries that an ELF file needs, found much as the dynamic loader finds them."""

import glob
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf.image import LinkedElf

SYSTEM_FOLDERS = ("/usr/local/lib*", "/lib*", "/usr/lib*", "/lib/*-linux-*", "/usr/lib/*-linux-*")
# A reference to one of these carries a version, so it is known for theirs without a look at them.
VERSIONED = re.compile(r"(lib(c|m|dl|rt|pthread|util|stdc\+\+|gcc_s)|ld(64|-[\w-]+)?)\.so\.\d+")


class Needed(NamedTuple):
    defined: set[bytes]
    not_found: list[str]


def needed_by(files: Iterable[LinkedElf]) -> Needed:
    """Directly or not."""
    needed, pending, seen = Needed(set(), []), list(files), set()
    while pending:
        file = pending.pop()
        for name in file.needed:
            if name in seen or VERSIONED.fullmatch(name):
                continue
            seen.add(name)
            if library := _find(name, file):
                needed.defined.update(library.dynamic_symbols().defined)
                pending.append(library)
            else:
                needed.not_found.append(name)
    return needed


def _find(name: str, user: LinkedElf) -> LinkedElf | None:
    home = os.path.dirname(os.path.abspath(user.contents.path))
    given = [*user.run_path, *filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))]
    folders = [each.replace("${ORIGIN}", home).replace("$ORIGIN", home) for each in given]
    folders += [home, *(each for pattern in SYSTEM_FOLDERS for each in sorted(glob.glob(pattern)))]
    for path in filter(os.path.isfile, (os.path.join(folder, name) for folder in folders)):
        contents = open_contents(path)
        if (
            contents.format is Format.ELF
            and (found := LinkedElf(contents)).header.target == user.header.target
        ):
            return found
    return None
