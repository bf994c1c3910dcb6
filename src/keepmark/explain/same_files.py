"""Which files of two links are the same, although their paths differ."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from keepmark.link.facts import LINKER_FILE, LTO_OUTPUT
from keepmark.model.evidence import UNKNOWN_FILE
from keepmark.query.groups import View, group_of_file, source_path
from keepmark.query.image import Image

NO_FILES = (LINKER_FILE, LTO_OUTPUT, UNKNOWN_FILE)


class Move(NamedTuple):
    """A folder has another name in the new link. Each is empty, or ends in a slash."""

    old: str
    new: str

    @property
    def sentence(self) -> str:
        return f"The old link's files in {self.old or './'} are compared with those in {self.new or './'}."

    def applied(self, old: Counter[str], new: Counter[str]) -> Counter[str]:
        """The old sizes, by the paths that the new link has or would have."""
        moved: Counter[str] = Counter()
        for name, size in old.items():
            path = "" if name == "." else f"{name}/"
            renamed = (self.new + path.removeprefix(self.old)).rstrip("/") or "."
            is_moved = path.startswith(self.old) and name not in new and (self.old or renamed in new)
            moved[renamed if is_moved else name] += size
        return moved


def moved_folder(old: Image, new: Image, view: View) -> Move | None:
    """The change of folder that explains the most of the paths that only one link has.

    A folder that both links use has not moved, whatever became of some of its files.
    """
    before, after = _paths(old, view), _paths(new, view)
    by_name = defaultdict(list)
    for path in after - before:
        by_name[posixpath.basename(path)].append(path)
    votes = Counter(
        _move(path, other)
        for path in sorted(before - after)
        for other in sorted(by_name[posixpath.basename(path)])
    )
    for move, count in votes.most_common(1):
        stays = (path for path in before & after if path.startswith(tuple(filter(None, move))))
        if not any(stays) and (all(move) or count > len(before & after)):
            return move
    return None


def twin_files(
    poorer: Image, files: Mapping[int, int], richer: Image, others: Mapping[int, int]
) -> dict[int, int]:
    """By file of the poorer link: the richer one's that has its symbols, or else a source of its name.

    `files` and `others` give each side's file for the key of each of its symbols.
    """
    shared = defaultdict(set)
    for key in files.keys() & others.keys():
        shared[files[key]].add(others[key])
    theirs = _by_source(richer, others.values())
    for name, rows in _by_source(poorer, files.values()).items():
        if len(rows) == 1:
            shared.setdefault(rows[0], set(theirs.get(name, ())))
    return {
        row: twins.pop()
        for row, twins in shared.items()
        if len(twins) == 1 and poorer.record.files[row].path not in NO_FILES
    }


def _by_source(image: Image, files: Iterable[int]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for row in set(files):
        found[posixpath.basename(source_path(image.symtab, row))].append(row)
    return found


def _paths(image: Image, view: View) -> set[str]:
    """Of the project's sources for a view by directory, and otherwise of its objects and archives."""
    record, symtab = image.record, image.symtab
    rows = (
        row
        for row, each in enumerate(record.files)
        if each.path not in NO_FILES and not record.is_library(row)
    )
    if view.by == "directory":
        return {source_path(symtab, row, is_portable=True) for row in rows}
    return {group_of_file(symtab, row, View("archive", is_portable=True)) for row in rows}


def _move(old: str, new: str) -> Move:
    """What is left of two paths without the end that they share."""
    before, after = old.split("/"), new.split("/")
    while before and after and before[-1] == after[-1]:
        del before[-1], after[-1]
    return Move(*("".join(f"{each}/" for each in parts) for parts in (before, after)))
