"""Telling the project's own headers among those that the compiler calls system headers.

`-isystem` is how a build silences a folder's warnings, so it says nothing of whose the folder is.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache

from keepmark.watch.options import Option
from keepmark.watch.tools import find_program

SEARCH_OPTIONS = (
    *("-isystem-after", "-isystem", "-cxx-isystem", "-idirafter", "-iquote", "-I", "/I"),
    *("--include-directory-after", "--include-directory", "-imsvc", "/imsvc", "-external:I", "/external:I"),
)
SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "OBJC_INCLUDE_PATH")
ROOT_OPTIONS = ("--sysroot", "-isysroot")
# Two paths that have no more than one of these in common do not belong to one project.
SHARED_FOLDERS = frozenset(
    ("/", "/usr", "/usr/local", "/opt", "/home", "/Users", "/tmp", "/nix", "/nix/store")
)


def own_header_test(driver: str, options: Sequence[Option], source: str) -> Callable[[str], bool]:
    """A header is the project's if it lies in a folder that the command names, in one tree with the source or
    with the build, and outside the toolchain."""
    here = os.getcwd()
    searched = [os.path.dirname(source), *_values(options, SEARCH_OPTIONS)]
    searched += (
        part for name in SEARCH_VARIABLES for part in os.environ.get(name, "").split(os.pathsep) if part
    )
    places = (here, os.path.dirname(os.path.abspath(source)))
    own = tuple(each for folder in searched for each in _spellings(here, folder) if _is_near(each, places))

    @cache
    def toolchain() -> tuple[str, ...]:
        program = find_program(driver)
        roots = [os.path.dirname(os.path.dirname(each)) for each in (program, os.path.realpath(program))]
        folders = (
            each for root in (*roots, *_values(options, ROOT_OPTIONS)) for each in _spellings(here, root)
        )
        return tuple(folder for folder in folders if not f"{places[1]}/".startswith(folder))

    def is_own(header: str) -> bool:
        is_plain = header[:1] == "/" and "/." not in header
        path = header if is_plain else os.path.normpath(os.path.join(here, header))
        return path.startswith(own) and not header.startswith("<") and not path.startswith(toolchain())

    return is_own


def _values(options: Sequence[Option], names: tuple[str, ...]) -> Iterator[str]:
    for _, words, _ in options:
        if words[0].startswith(names):
            name = next(filter(words[0].startswith, names))
            yield words[1] if len(words) > 1 else words[0].removeprefix(name).removeprefix("=")


@lru_cache(maxsize=4096)
def _spellings(here: str, folder: str) -> set[str]:
    """GCC prints a system header's real path where that is the shorter."""
    path = os.path.join(here, folder)
    return {os.path.join(each, "") for each in (os.path.normpath(path), os.path.realpath(path))}


@lru_cache(maxsize=4096)
def _is_near(folder: str, places: tuple[str, ...]) -> bool:
    shared = SHARED_FOLDERS | {os.path.expanduser("~")}
    common = (
        os.path.commonpath([folder, place]) for place in places if folder[:2] == place[:2] or os.name != "nt"
    )
    return any(each not in shared for each in common) or folder.rstrip("/") in places
