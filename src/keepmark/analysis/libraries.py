"""The shared libraries that work without being called, and that `--as-needed` dropped from an ELF link."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

from keepmark.names import ACCESSORY_SYMBOL, RUNTIME_SYMBOL, is_runtime_file
from keepmark.objects.elf.image import LinkedElf
from keepmark.record.left_out import Library


def loaded_with(image: LinkedElf, libraries: Sequence[LinkedElf]) -> list[LinkedElf]:
    """Those that the image needs, directly or through another."""
    found = [image]
    for user in found:
        needed = set(user.needed)
        found += (
            each for each in libraries if each not in found and needed & {each.soname, each.contents.path}
        )
    return found[1:]


def supplied_names(libraries: Sequence[LinkedElf]) -> set[bytes]:
    own = (each for each in libraries if not is_runtime_file(each.soname))
    return {name for each in own for name in each.dynamic_symbols().defined}


def dropped_libraries(
    given: Sequence[LinkedElf],
    installed: Collection[int],
    loaded: Sequence[LinkedElf],
    is_in_image: Callable[[bytes], bool],
) -> Iterator[Library]:
    """`given` are the libraries on the command line, and `installed` the rows of those that are not the
    user's.
    """
    sonames, supplied = {each.soname for each in loaded}, cache(lambda: supplied_names(loaded))
    dropped = {each.soname: row for row, each in enumerate(given) if each.soname not in sonames}
    for row in dropped.values():
        library = given[row]
        if is_runtime_file(library.soname):
            continue
        defined, imports = library.dynamic_symbols()
        # A sanitizer or the program itself may already supply the allocator.
        if {b"malloc", b"free"}.issubset(defined) and not (is_in_image(b"malloc") or b"malloc" in supplied()):
            yield Library(library.contents.path, None, None, "malloc")
        elif row not in installed and library.has_initialisers:
            foreign = (name for name in imports if not re.match(RUNTIME_SYMBOL, name))
            reaches = next((name for name in foreign if name in supplied() or is_in_image(name)), None)
            offers = next(
                (name for name in library.unused_exports() if not re.match(ACCESSORY_SYMBOL, name)), None
            )
            # With nothing else to do, its initialiser is its job, unless that only comes from `<iostream>`.
            if reaches or not (offers or any(b"8ios_base4Init" in name for name in imports)):
                yield Library(
                    library.contents.path,
                    *(os.fsdecode(each) if each else None for each in (reaches, offers)),
                )
