"""The libraries in a link's search path that would define what it left undefined."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from glob import escape, glob

from keepmark.analysis.evidence import Evidence
from keepmark.errors import KeepmarkError
from keepmark.link.arguments import values_of
from keepmark.model.evidence import Driver
from keepmark.model.failures import Provider
from keepmark.names import INTERPOSING_LIBRARY
from keepmark.objects import archive
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf.image import LinkedElf

SCRIPT_INPUT = re.compile(rb"(?<=[ (])/[^\s()]+")  # libm.so is a script that names the real library
NO_DEFAULT_LIBRARIES = frozenset({"-nostdlib", "-nodefaultlibs"})
LARGEST_SCRIPT = 4096


def libraries_defining(symbols: Collection[str], evidence: Evidence) -> dict[str, list[Provider]]:
    """A library's `main` is never the one that was meant."""
    folders, linked = (values_of(evidence.arguments, each) for each in ("library-path", "library"))
    modes = [each.name for each in evidence.arguments if each.name in ("Bstatic", "Bdynamic")]
    is_static = modes[-1:] == ["Bstatic"]
    # A spec file changes only the libraries that the driver adds by itself.
    takes_specs = evidence.driver != Driver.NONE and NO_DEFAULT_LIBRARIES.isdisjoint(evidence.given)
    wanted, seen = set(map(os.fsencode, symbols)) - {b"main"}, set(linked)
    found = defaultdict(list)
    folders = list(dict.fromkeys(map(os.path.realpath, folders if wanted else ())))
    paths = [path for each in folders for end in ("so", "a") for path in glob(f"{escape(each)}/lib*.{end}")]
    for path in sorted(paths, key=lambda each: is_static and each.endswith(".so")):
        name = os.path.splitext(os.path.basename(path))[0].removeprefix("lib")
        if name in seen or re.fullmatch(INTERPOSING_LIBRARY, name) or re.search(r"-\d+\.\d+$", name):
            continue
        seen.add(name)
        # newlib's system calls must follow libc, and their spec file puts them there.
        option = f"--specs={name}.specs" if takes_specs and _has_specs(path) else f"-l{name}"
        library = Provider(path, "" if is_static and path.endswith(".so") else option)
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


def _has_specs(library: str) -> bool:
    return os.path.exists(re.sub(r"lib([^/]*)\.\w+$", r"\1.specs", library))


def _obscurity(library: Provider) -> tuple[bool, bool, int, str]:
    return not library.option, not _has_specs(library.path), len(library.option), library.option
