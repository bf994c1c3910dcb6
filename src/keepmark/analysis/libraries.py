"""The shared libraries with initialisers that `--as-needed` dropped from an ELF link."""

import os
from collections.abc import Callable, Iterator, Sequence

from keepmark.analysis.initialisers import ACCESSORY
from keepmark.analysis.runtime import RUNTIME_SYMBOL, is_runtime_file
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
    given: Sequence[LinkedElf], loaded: Sequence[LinkedElf], is_in_image: Callable[[bytes], bool]
) -> Iterator[Library]:
    """`given` are the user's own libraries on the command line."""
    sonames = {each.soname for each in loaded}
    dropped = {each.soname: each for each in given if each.soname not in sonames and each.has_initialisers}
    supplied = supplied_names(loaded) if dropped else set()
    for library in dropped.values():
        imports = library.dynamic_symbols().undefined
        foreign = (name for name in imports if not RUNTIME_SYMBOL.match(name))
        reaches = next((name for name in foreign if name in supplied or is_in_image(name)), None)
        offers = next((name for name in library.unused_exports() if not ACCESSORY.match(name)), None)
        # With nothing else to do, its initialiser is its job, unless that only comes from `<iostream>`.
        if reaches or not (offers or any(b"8ios_base4Init" in name for name in imports)):
            yield Library(
                library.contents.path, *(os.fsdecode(each) if each else None for each in (reaches, offers))
            )
