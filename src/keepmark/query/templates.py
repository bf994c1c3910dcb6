"""From a linker script that a preprocessor wrote to the line of its source that a person would edit."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from operator import itemgetter
from pathlib import Path

from keepmark.errors import KeepmarkError
from keepmark.files import MIB, read_limited
from keepmark.hosts import as_text
from keepmark.query.sources import checkout_top, files_under

Line = tuple[str, int]
_LINE_MARKER = re.compile(r'#(?:line)? ([0-9]+) "(.*)"')
_TEMPLATE = re.compile(r"(?m)^[ \t]*#[ \t]*(?:include|define|if)|@\w+@")
_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*"(.*)"')


class Preprocessed:
    """`directory` is where the link ran, which line markers count from."""

    def __init__(self, path: str, text: str, directory: str) -> None:
        self._path, self._text, self._directory = os.path.join(directory, path), text, directory
        self._lines, self._lines_of = _significant(text), cache(lambda path: _significant(_text_of(path)))
        found = ((number, _LINE_MARKER.match(each)) for number, each in enumerate(text.split("\n"), 1))
        self._markers = [(number, marker) for number, marker in found if marker]

    def origin(self, line: int) -> Line | None:
        """None unless that very line stands in the source, and only once if no marker says where."""
        if not (0 < line <= len(self._lines) and (wanted := self._lines[line - 1])):
            return None
        if before := bisect_left(self._markers, line, key=itemgetter(0)):
            at, marker = self._markers[before - 1]
            path, number = os.path.join(self._directory, marker[2]), int(marker[1]) + line - at - 1
            return (path, number) if self._lines_of(path)[number - 1 : number] == [wanted] else None
        found = self._source_lines.get(wanted, [])
        return found[0] if len(found) == 1 else None

    @cached_property
    def _source_lines(self) -> dict[str, list[Line]]:
        """Of the one template of the script's name that has most of its lines, and of what that includes."""
        own, fitting = set(filter(None, self._lines)), []
        for template in self._namesakes():
            lines: dict[str, list[Line]] = {}
            for path in _with_includes(template):
                for number, text in enumerate(self._lines_of(path), 1):
                    lines.setdefault(text, []).append((path, number))
            if 2 * len(own & lines.keys()) > len(own):
                fitting.append(lines)
        return fitting[0] if len(fitting) == 1 else {}

    def _namesakes(self) -> Iterator[str]:
        name = os.path.basename(self._path)
        # The C preprocessor drops comments, so only a template that CMake fills in can have left any.
        endings = r"\.in" if "/*" in self._text else r"(?:\.(?:S|in|h))?"
        stem = re.escape(name.partition(".")[0])
        is_namesake = re.compile(rf"(?:{re.escape(name)}|{stem}\.lds?){endings}").fullmatch
        for path in files_under([str(checkout_top() or Path.cwd())]):
            is_other = (
                is_namesake(os.path.basename(path)) and Path(path).resolve() != Path(self._path).resolve()
            )
            if is_other and _TEMPLATE.search(_text_of(path)):
                yield path


def _text_of(path: str) -> str:
    with suppress(OSError, KeepmarkError):
        return as_text(read_limited(path, "a script", 64 * MIB))
    return ""


def _significant(text: str) -> list[str]:
    """Each line without its comments and spaces, which a preprocessor changes."""
    code = re.sub(r"(?s)/\*.*?(?:\*/|\Z)", lambda comment: "\n" * comment[0].count("\n"), text)
    return ["".join(line.split()) for line in code.split("\n")]


def _with_includes(template: str) -> list[str]:
    paths = [template]
    for path in paths:
        named = (os.path.join(os.path.dirname(path), each) for each in _INCLUDE.findall(_text_of(path)))
        paths += [each for each in dict.fromkeys(map(os.path.realpath, named)) if each not in paths]
    return paths
