"""The ways to put kept nodes into the rows of `size` and `diff`."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keepmark import demangle
from keepmark.analysis.memory import main_region
from keepmark.errors import KeepmarkError
from keepmark.graph.arrays import Ints
from keepmark.hosts import normal_path, relative_path
from keepmark.link.facts import LINKER_FILE, LTO_OUTPUT
from keepmark.model.evidence import UNKNOWN_FILE, EvidenceKind
from keepmark.model.sizes import GROUPINGS
from keepmark.names import region_meant
from keepmark.objects.traits import NO_ROW
from keepmark.query.symtab import Symtab, shown_path
from keepmark.record.kept import node_files
from keepmark.record.reader import Record

NO_SYMBOL = "(strings and other unnamed data)"
GLOBAL = "(global namespace)"
NO_TEMPLATE = "(not a template)"
NO_ARCHIVE = "(toolchain, archive unknown)"
NESTED = ("directory", "namespace")
BY_PATH = ("file", "archive", "directory")


class View(NamedTuple):
    by: str = "symbol"
    region: str | None = None  # count only the bytes in it
    depth: int | None = None  # how many levels of a directory or namespace tell rows apart
    is_portable: bool = False  # paths are relative to where the link ran, so that two checkouts compare


def view_of(record: Record, by: str, region: str | None, depth: int | None) -> View:
    """From what a user asked for. The region's name is spelt as the record has it."""
    if by not in GROUPINGS:
        raise KeepmarkError(f"cannot group by {by!r}; the choices are {', '.join(GROUPINGS)}")
    if depth is not None and (by not in NESTED or depth < 1):
        raise KeepmarkError("a depth is 1 or more, and applies only by directory or namespace")
    names = [each.name for each in record.footprint.regions]
    meant = region and (region_meant(region, names) or main_region(record.footprint, region))
    if region is not None and not meant:
        known = f"its regions are {', '.join(names)}" if names else "its link has no MEMORY regions"
        raise KeepmarkError(f"{record.image_path}: no region {region!r}; {known}")
    return View(by, meant, depth)


def grouped(symtab: Symtab, nodes: Ints, view: View) -> tuple[Ints, list[str]]:
    """Each node's group, and the groups' names."""
    record = symtab.record
    return _grouped(symtab, np.asarray(record.nodes.definition)[nodes], node_files(record)[nodes], view)


def grouped_definitions(symtab: Symtab, rows: Ints, view: View) -> tuple[Ints, list[str]]:
    """Each definition's group, and the groups' names."""
    return _grouped(symtab, rows, np.asarray(symtab.record.definitions.file)[rows], view)


def group_of_file(symtab: Symtab, row: int, view: View) -> str:
    """For a view that is one of `BY_PATH`."""
    return (_directory if view.by == "directory" else _input)(symtab, row, view)


def _grouped(symtab: Symtab, rows: Ints, files: Ints, view: View) -> tuple[Ints, list[str]]:
    label: Callable[[Symtab, int, View], str]
    if view.by in ("namespace", "template"):
        keys, label = rows, _scope
    else:
        keys, label = files, group_of_file
    distinct, of_node = np.unique(keys, return_inverse=True)
    numbers: dict[str, int] = {}
    groups = [numbers.setdefault(label(symtab, key, view), len(numbers)) for key in distinct.tolist()]
    return np.array(groups, np.int64)[of_node], list(numbers)


def _input(symtab: Symtab, row: int, view: View) -> str:
    record, file = symtab.record, symtab.record.files[row]
    is_source = not (file.member or file.path == LINKER_FILE or file.path.endswith((".o", ".obj")))
    if (
        view.by == "archive"
        and record.evidence is EvidenceKind.IMAGE
        and is_source
        and record.is_library(row)
    ):
        return NO_ARCHIVE
    path = _portable(symtab, row, file.path) if view.is_portable else normal_path(file.path)
    return path if view.by == "archive" else file._replace(path=path).label


def _directory(symtab: Symtab, row: int, view: View) -> str:
    if (path := symtab.record.files[row].path) in (LTO_OUTPUT, LINKER_FILE, UNKNOWN_FILE):
        return path  # It lies in no directory.
    parts = os.path.dirname(source_path(symtab, row, view.is_portable)).split("/")
    above = sum(part in ("", "..") for part in parts)
    return "/".join(parts[: view.depth and above + view.depth]) or "."


def source_path(symtab: Symtab, row: int, is_portable: bool = False) -> str:
    """A file's source where its compile was watched, and otherwise the object or archive itself.

    The output of `ld -r` has several sources. It counts as lying in the directory that holds them all.
    """
    record, units = symtab.record, symtab.units.get(row, ())
    path, start = symtab.debug_source(row) or record.files[row].path, record.directory
    if len(units) == 1:
        path, start = units[0].source, units[0].directory
    elif units:
        sources = [os.path.abspath(os.path.join(each.directory, each.source)) for each in units]
        folder = os.path.commonpath(list(map(os.path.dirname, sources)))
        shown = _portable(symtab, row, folder) if is_portable else shown_path(folder, folder)
        return normal_path(os.path.join("" if shown == os.getcwd() else shown, os.path.basename(path)))
    if is_portable:
        return _portable(symtab, row, os.path.join(start, path))
    return normal_path(shown_path(path, start))


def _portable(symtab: Symtab, row: int, path: str) -> str:
    record = symtab.record
    is_movable = os.path.isabs(path) and row not in record.system_files
    return relative_path(path, record.directory) if is_movable else normal_path(path)


def _scope(symtab: Symtab, row: int, view: View) -> str:
    if row == NO_ROW:
        return NO_SYMBOL
    parts = demangle.scopes(symtab.without_prefix(symtab.record.symbol(row)))
    if view.by == "namespace":
        return "::".join(part.partition("<")[0] for part in parts[:-1][: view.depth or 1]) or GLOBAL
    for index, part in enumerate(parts):
        if name := demangle.template_name(part):
            return "::".join([*parts[:index], name + "<>"])
    return NO_TEMPLATE
