"""The libraries in a link's search path that would define what it left undefined."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from glob import escape, glob

from keepmark.errors import KeepmarkError
from keepmark.model.failures import Provider
from keepmark.names import INTERPOSING_LIBRARY
from keepmark.objects import archive
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf.image import LinkedElf

SCRIPT_INPUT = re.compile(rb"(?<=[ (])/[^\s()]+")  # libm.so is a script that names the real library
LARGEST_SCRIPT = 4096


def libraries_defining(
    symbols: Collection[str], folders: Sequence[str], linked: Collection[str]
) -> dict[str, list[Provider]]:
    """`linked` are the names that the link already gives to -l.

    A library's `main` is never the one that was meant.
    """
    wanted, seen = set(map(os.fsencode, symbols)) - {b"main"}, set(linked)
    found = defaultdict(list)
    for folder in dict.fromkeys(map(os.path.realpath, folders if wanted else ())):
        for path in [*glob(f"{escape(folder)}/lib*.so"), *glob(f"{escape(folder)}/lib*.a")]:
            name = os.path.splitext(os.path.basename(path))[0].removeprefix("lib")
            if name in seen or re.fullmatch(INTERPOSING_LIBRARY, name) or re.search(r"-\d+\.\d+$", name):
                continue
            seen.add(name)
            # newlib's system calls must follow libc, and their spec file puts them there.
            has_specs = os.path.exists(os.path.join(folder, f"{name}.specs"))
            library = Provider(path, f"--specs={name}.specs" if has_specs else f"-l{name}")
            with suppress(KeepmarkError):  # it is no input of this link
                for symbol in wanted.intersection(_defined_in(path)):
                    found[os.fsdecode(symbol)].append(library)
    return {symbol: sorted(each, key=_obscurity) for symbol, each in found.items()}


def _defined_in(path: str, is_named_by_script: bool = False) -> Iterator[bytes]:
    contents = open_contents(path)
    if contents.format is Format.ARCHIVE:
        yield from archive.indexed_symbols(contents)
    elif contents.format is Format.ELF:
        yield from LinkedElf(contents).dynamic_symbols().defined
    elif len(contents.data) <= LARGEST_SCRIPT and not is_named_by_script:
        for named in filter(os.path.isfile, SCRIPT_INPUT.findall(contents.data)):
            yield from _defined_in(os.fsdecode(named), True)


def _obscurity(library: Provider) -> tuple[bool, int, str]:
    return library.option.startswith("-l"), len(library.option), library.option
