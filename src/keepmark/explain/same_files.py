"""Which files of two links are the same, although their paths differ."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from keepmark.link.facts import LINKER_FILE, LTO_OUTPUT
from keepmark.model.evidence import UNKNOWN_FILE, EvidenceKind
from keepmark.names import is_c_family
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


def is_sure(image: Image, row: int) -> bool:
    """Whether a file is a real input, or a source that debug information names, and so no mere guess."""
    file = image.record.files[row]
    is_input = (
        file.member or file.path.endswith((".o", ".obj")) or image.record.evidence is not EvidenceKind.IMAGE
    )
    is_source = "/" in file.path and is_c_family(file.path) and not image.record.is_library(row)
    return file.path not in NO_FILES and bool(is_input or is_source)


def twin_files(
    poorer: Image, files: Mapping[int, int], richer: Image, others: Mapping[int, int]
) -> dict[int, int]:
    """By file of the poorer link: the richer one's source of its name, or the file with most of its symbols.

    `files` and `others` give each side's file for the key of each of its symbols.
    """
    shared: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for key in sorted(files.keys() & others.keys()):
        shared[files[key]][others[key]] += 1
    theirs, twins = _by_source(richer, others.values()), {}
    for name, rows in _by_source(poorer, files.values()).items():
        for row in (each for each in rows if poorer.record.files[each].path not in NO_FILES):
            named, votes = theirs.get(name, []), shared[row]
            is_one_of_each = len(rows) == len(named) == 1 and not poorer.record.files[row].member
            is_named = is_sure(poorer, row) and is_c_family(name)
            unnamed = [
                each for each in votes if not (is_named and is_c_family(source_path(richer.symtab, each)))
            ]
            if choices := [each for each in named if is_one_of_each or votes[each]] or unnamed:
                twins[row] = max(choices, key=votes.__getitem__)
    return twins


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
