"""An image's bytes by directory, file and symbol."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keepmark.errors import KeepmarkError
from keepmark.hosts import with_slashes
from keepmark.link.facts import LINKER_FILE
from keepmark.model.sizes import Branch, BranchKind, OmittedRows, Tree
from keepmark.query.groups import source_path
from keepmark.query.image import Image
from keepmark.query.sizes import column_of, overheads
from keepmark.query.sources import checkout_top
from keepmark.record.kept import node_files

Key = tuple[str, BranchKind]
TOOLCHAIN: Key = "(toolchain)", BranchKind.TOOLCHAIN
LINKER: Key = "(padding and linker-made)", BranchKind.LINKER


class Limits(NamedTuple):
    depth: int | None  # how many levels to show
    most: int | None  # how many children of each branch
    least_share: float  # of the total, for a branch to be shown


@dataclass
class _Fork:
    size: int = 0
    forks: dict[Key, "_Fork"] = field(default_factory=dict)
    leaves: list[tuple[int, int | str]] = field(default_factory=list)  # a size, and a node or a name

    def add(self, path: list[Key], size: int, leaf: int | str) -> None:
        fork = self
        for key in path:
            fork.size += size
            fork = fork.forks.get(key) or fork.forks.setdefault(key, _Fork())
        fork.size += size
        fork.leaves.append((size, leaf))


def size_tree(image: Image, region: str | None, limits: Limits) -> Tree:
    """`region` is spelt as the record has it."""
    if limits.depth is not None and limits.depth < 1:
        raise KeepmarkError("a depth is 1 or more")
    record, column = image.record, column_of(image.record.footprint, region)
    weights = image.sizes.weights[:, column]
    rows = np.flatnonzero(weights)
    nodes = image.sizes.nodes[rows]
    files = node_files(record)[nodes].tolist()
    root, paths = branches_to(image, set(files))
    top = _Fork()
    for file, size, node in zip(files, weights[rows].tolist(), nodes.tolist(), strict=True):
        top.add(paths[file], size, node)
    for name, amount in overheads(record.footprint):
        if amount[column]:
            top.add([LINKER], int(amount[column]), name)
    children = _children(image, top, limits, limits.least_share * top.size, level=1)
    return Tree(record.evidence, region, with_slashes(str(root)), top.size, *children)


def branches_to(image: Image, files: Iterable[int]) -> tuple[Path, dict[int, list[Key]]]:
    """The project's root, and for each of these files the branches that lead to it."""
    record, paths = image.record, {}
    # The root must not change with the question, so it is that of all the files that have bytes.
    weighty = set(node_files(record)[image.sizes.nodes[image.sizes.weights[:, 0] > 0]].tolist())
    files = weighty.union(files)
    own = {row: source_path(image.symtab, row) for row in files if not record.is_library(row)}
    # A lone image may know only a file's name, or a path from some unknown folder.
    located = {
        row: Path(os.path.abspath(at)) for row, at in own.items() if os.path.isabs(at) or os.path.exists(at)
    }
    root = _project_root([path for row, path in located.items() if row in weighty])
    for row in files:
        file = record.files[row]
        if file.path == LINKER_FILE:
            paths[row] = [LINKER]
            continue
        if row in own:
            path = located.get(row, Path(own[row]))
            *folders, name = (path.relative_to(root) if path.is_relative_to(root) else path).parts or ("",)
            above = [(with_slashes(each), BranchKind.DIRECTORY) for each in folders]
        else:
            above, name = [TOOLCHAIN], os.path.basename(file.path)
        if file.member and name == os.path.basename(file.path):  # Its source is not known.
            above, name = [*above, (name, BranchKind.ARCHIVE)], file.member
        paths[row] = [*above, (name, BranchKind.FILE)]
    return root, paths


def _project_root(sources: list[Path]) -> Path:
    """The Git checkout or working folder, if it holds a source; or else the folder that holds them all."""
    for folder in (checkout_top(), Path.cwd()):
        if folder and folder.name and any(each.is_relative_to(folder) for each in sources):
            return folder
    on_one_drive = [each.parent for each in sources if each.anchor == sources[0].anchor]
    return Path(os.path.commonpath(on_one_drive)) if sources else Path.cwd()


def _children(
    image: Image, fork: _Fork, limits: Limits, least: float, level: int
) -> tuple[list[Branch], OmittedRows]:
    """Only what is shown gets its name, since naming every symbol of a large link is slow."""
    parts: list[tuple[int, Key | int | str]] = [(each.size, key) for key, each in fork.forks.items()]
    parts = sorted([*parts, *fork.leaves], key=lambda part: -part[0])
    shown = [part for part in parts[: limits.most] if part[0] >= least and level <= (limits.depth or level)]
    branches = []
    for size, part in shown:
        if isinstance(part, tuple):
            (name, kind), inner = _joined(part, fork.forks[part])
            branches.append(Branch(name, kind, size, *_children(image, inner, limits, least, level + 1)))
        else:
            branches.append(Branch(_leaf_name(image, part), BranchKind.SYMBOL, size, [], OmittedRows(0, 0)))
    return branches, OmittedRows(len(parts) - len(shown), fork.size - sum(size for size, _ in shown))


def _joined(key: Key, fork: _Fork) -> tuple[Key, _Fork]:
    """A directory that holds just one other reads as one path."""
    while key[1] is BranchKind.DIRECTORY and len(fork.forks) == 1:
        [((name, kind), inner)] = fork.forks.items()
        if kind is not BranchKind.DIRECTORY:
            break
        key, fork = (f"{key[0].rstrip('/')}/{name}", kind), inner
    return key, fork


def _leaf_name(image: Image, leaf: int | str) -> str:
    return leaf if isinstance(leaf, str) else image.nodes.row_name(leaf)
