"""From a file's label in a linker's messages to the input files that it can mean. Needs no numpy."""

import os
import re
from collections.abc import Iterable

from keepmark.link.inputs import InputFiles
from keepmark.objects.archive import NAME_SIZE, thin_member_path
from keepmark.objects.contents import Format, open_contents


def on_single_lines(messages: bytes, words: Iterable[str]) -> bytes:
    """Messages are read line by line, so a newline in a path of the command line becomes a NUL."""
    parts = {part for word in words if "\n" in word for part in re.findall(r"[^/]*\n[^/]*/?", word)}
    for part in sorted(map(os.fsencode, parts), key=len, reverse=True):
        messages = messages.replace(part, part.replace(b"\n", b"\0"))
    return messages


def label_text(label: bytes) -> str:
    return os.fsdecode(label).replace("\0", "\n")


def split_label(printed: bytes) -> tuple[str, str | None] | None:
    """The path and member in `file` or `archive(member)`, or None if no such file exists."""
    label = label_text(printed)
    if label.endswith(")"):
        for bracket in re.finditer(r"\(", label):  # either name may hold brackets
            if os.path.isfile(label[: bracket.start()]):
                return label[: bracket.start()], label[bracket.end() : -1]
    return (label, None) if os.path.isfile(label) else None


class FileLabels:
    def __init__(self, inputs: InputFiles) -> None:
        self._inputs = inputs
        self._known: dict[bytes, list[int]] = {}
        self._members: dict[str, dict[str, list[int]]] = {}

    def files(self, label: bytes) -> list[int]:
        """Rows of the objects: none for a script or library, several for members that share a name."""
        if label not in self._known:
            path, member = split_label(label) or ("", None)
            self._known[label] = (
                [] if not path else self._plain(path) if member is None else self._member(path, member)
            )
        return self._known[label]

    def _plain(self, path: str) -> list[int]:
        if open_contents(path).format is Format.OTHER:
            return []
        # GNU ld shows a thin archive's member as a file of its own.
        if not self._inputs.knows(path) and (rows := self._inputs.thin_members.get(os.path.realpath(path))):
            return rows
        return [row for row in self._inputs.add(path) if self._inputs.objects[row].member is None]

    def _member(self, path: str, member: str) -> list[int]:
        if path not in self._members:
            by_name = self._members.setdefault(path, {})
            for row in self._inputs.add(path):
                name = self._inputs.objects[row].member or ""
                by_name.setdefault(name, []).append(row)
                # `ar P` may store a short path in the header itself, where linkers stop at the first slash.
                if "/" in name[1:] and len(os.fsencode(name)) < NAME_SIZE:
                    by_name.setdefault(name.partition("/")[0], []).append(row)
        if rows := self._members[path].get(member):
            return rows
        wanted = os.path.realpath(member)  # gold and mold show a thin member's path from here
        members = self._members[path].items()
        return next(
            (rows for name, rows in members if os.path.realpath(thin_member_path(path, name)) == wanted), []
        )
