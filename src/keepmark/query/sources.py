"""Which files lie in a project, to tell what it builds itself from what it was given."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from keepmark.errors import KeepmarkError
from keepmark.files import MIB, read_limited
from keepmark.hosts import as_text

MOST_FILES = 500_000  # A link in someone's home folder must not make the check crawl.
SKIPPED_FOLDERS = frozenset({".git", ".hg", ".svn", ".venv", "node_modules"})
INCLUDE = re.compile(r'#\s*(?:include|import)\s*["<]([^">]+)')
NO_CODE = re.compile(
    r"""/\*[\s\S]*?\*/ | //.* | ^[ \t]*\#(?:.*\\\r?\n)*.*
      | ("C") | "(?:[^"\\\n]|\\.)*" | (?<!\d)'(?:[^'\\\n]|\\.)'""",
    re.VERBOSE | re.MULTILINE,
)
BUILD_TREE_FILES = ("CMakeCache.txt", "build.ninja", "config.status", "CACHEDIR.TAG")
PROJECT_FILES = ("CMakeLists.txt", "meson.build", "configure")  # of those that build in another folder


def project_folders(builds: Iterable[str], sources: Iterable[str]) -> list[str]:
    """These folders of a build, the top of the project of each, and the folders of its known sources."""
    found = []
    for build in map(Path, dict.fromkeys(builds)):
        tops = (each for each in build.parents if any((each / name).exists() for name in PROJECT_FILES))
        found += [str(build), *_configured_from(build), *map(str, islice(tops, 1))]
    return [*found, *sorted(set(map(os.path.dirname, sources)))]


def _configured_from(build: Path) -> list[str]:
    """The source folder that CMake, Meson or Autoconf noted in a build tree."""
    for name in ("CMakeCache.txt", "meson-info/meson-info.json", "Makefile"):
        with suppress(OSError, KeepmarkError):
            text = as_text(read_limited(str(build / name), "a build's settings", 64 * MIB))
            keys = r'CMAKE_HOME_DIRECTORY:INTERNAL=|abs_top_srcdir = |"directories": \{\s*"source": "'
            if found := re.search(rf'(?:{keys})(/[^"\n]+)', text):
                return [found[1]]
    return []


def files_under(folders: Iterable[str]) -> Iterator[str]:
    """Each file once, those nearest to the top of a folder first. It stops after `MOST_FILES` of them.

    Links to folders are followed last, since a build folder is often one, but never to a folder above.
    """
    return islice(_walk(deque(map(os.path.normpath, folders))), MOST_FILES)


def _walk(waiting: deque[str]) -> Iterator[str]:
    tops, links, seen = [Path(each).resolve() for each in waiting], deque[str](), set()
    while waiting or links:
        folder = (waiting or links).popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        _, inner, names = next(os.walk(folder), (folder, [], []))
        yield from (os.path.normpath(os.path.join(folder, name)) for name in sorted(names))
        for path in (os.path.join(folder, name) for name in sorted(set(inner) - SKIPPED_FOLDERS)):
            if not os.path.islink(path):
                waiting.append(path)
            elif not any(top.is_relative_to(os.path.realpath(path)) for top in tops):
                links.append(path)


def is_build_tree(folder: Path) -> bool:
    """Whether a build system made this folder for its outputs. A build within the sources does not count."""
    has_sources = any((folder / name).exists() for name in ("CMakeLists.txt", "configure", ".git"))
    return any((folder / name).is_file() for name in BUILD_TREE_FILES) and not has_sources


def is_generated(path: Path) -> bool:
    """Whether a build wrote this text file, so that an edit to it would be lost."""
    with open(path, "rb") as stream:
        start = b"".join(islice(stream, 8))
    has_template = any(path.with_name(path.name + end).exists() for end in (".in", ".S"))
    says_so = re.search(rb'(?im)do not (edit|modify)|@generated|^# \d+ "', start)
    return bool(says_so or has_template or any(map(is_build_tree, path.parents)))


def symver_lines(source: str) -> dict[str, int]:
    """By function, the line where a `.symver` directive, or a macro with that word in its name, gives it a
    version.
    """
    text = text_of(source)
    found = re.finditer(r"(?i)symver\w*[\s(\"]+(\w+)\s*,", text)
    return {each[1]: text.count("\n", 0, each.start()) + 1 for each in found}


@lru_cache(maxsize=4096)
def assembly_labels(source: str) -> dict[str, int]:
    """The line of each label that a string of inline assembly defines."""
    with suppress(OSError, KeepmarkError):
        text = as_text(read_limited(source, "a source", 64 * MIB))
        labels = (
            label
            for start in re.finditer(
                r"\b(?:__)?asm(?:__)?\b[\w \t]{0,40}\(((?:\s*\"(?:[^\"\\\n]|\\.)*\")+)", text
            )
            for label in re.compile(r'(?:"|\\[nt]|;)[ \t]*([A-Za-z_]\w*):').finditer(text, *start.span(1))
        )
        return {each[1]: text.count("\n", 0, each.start()) + 1 for each in labels}
    return {}


def specifiers(source: str, name: str) -> dict[int, list[str]]:
    """By line, the words and stars that stand before the name in each of its declarations."""
    text, found = code_of(source), {}
    for each in re.finditer(rf"(?<![\w.>:]){re.escape(name)}\s*[(\[={{;]", text) if name in text else ():
        before = re.split(r"[;{}]", text[max(0, each.start() - 400) : each.start()])[-1]
        before = re.sub(r"(?s)__attribute__\s*\(\(.*?\)\)+|\[\[.*?\]\]", " ", before)
        if re.fullmatch(r"\s*(?!return\b|else\b)\w[\w\s*&:<>,]*", before):
            found[text.count("\n", 0, each.start()) + 1] = re.findall(r"\w+|\*", before)
    return found


def defines(source: str, name: str) -> bool:
    """Whether it has a body or a variable of this name outside all braces, as opposed to a declaration."""
    text = code_of(source)
    if name not in text:
        return False
    text, count = re.sub(r'(?:extern\s*"C"|namespace[\s\w:]*)\s*\{', ";", text), 1
    while count:
        text, count = re.subn(r"\{[^{}]*\}", "@;", text)
    start = rf"(?:^|[;}}])(?![^;]*\b(?:extern|static|inline|typedef)\b)[^;=(]*\b{re.escape(name)}\s*"
    return bool(re.search(start + r"(?:[\[=;,@]|\([^;]*@)", text))


@lru_cache(maxsize=256)
def mentions(source: str, name: str) -> bool:
    """Whether its code has this identifier."""
    return re.search(rf"(?<![\w.>]){re.escape(name)}\b", code_of(source)) is not None


def text_of(source: str) -> str:
    """Empty if it cannot be read. `keepmark fix` changes a file between two checks, so its time counts."""
    with suppress(OSError, KeepmarkError):
        return _text_at(source, os.stat(source).st_mtime_ns)
    return ""


@lru_cache(maxsize=2048)
def _text_at(source: str, _modified: int) -> str:
    return as_text(read_limited(source, "a source", 64 * MIB))


def code_of(source: str) -> str:
    """Without comments, directives, and literals other than a linkage's."""
    return _code_in(text_of(source))


@lru_cache(maxsize=2048)
def _code_in(text: str) -> str:
    return NO_CODE.sub(lambda each: each[1] or "\n" * each[0].count("\n"), text)


def checkout_top() -> Path | None:
    """Of the Git checkout that holds the working folder."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
