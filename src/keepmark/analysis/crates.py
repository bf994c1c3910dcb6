"""The crates with `#[used]` statics that rustc was given and did not link, because no source names them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keepmark.analysis.cargo import naming, use_of
from keepmark.link.model import Link
from keepmark.link.nodes import is_definition
from keepmark.names import RUSTS_OWN
from keepmark.objects import archive
from keepmark.objects.bitcode import read_module
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.elf.header import read_header
from keepmark.objects.elf.reader import ElfObjects
from keepmark.objects.traits import UNDEFINED, SymbolKind, Trait
from keepmark.record.fingerprints import Dependencies
from keepmark.record.inputs import rust_sources
from keepmark.record.left_out import Crate

RUST_SYMBOL = re.compile(rb"_ZN|_R")


class Dependency(NamedTuple):
    name: str
    rlib: str
    user: str | None  # the rlib of the library that depends on it; None for the crate that is being linked
    sources: list[str]  # of that user, its root first


def given_crates(externs: Mapping[str, str], root: str | None, image: str) -> list[Dependency]:
    """rustc's `--extern` crates, and what the workspace's own libraries depend on in turn.

    `externs` has the path of each rlib by name. After LTO the link names none of them.
    """
    sources, dependencies = [root, *rust_sources(image)] if root else [], Dependencies()
    found, seen = [Dependency(name, path, None, sources) for name, path in externs.items()], set()
    for _, rlib, _, _ in found:
        if rlib not in seen and (own := rust_sources(rlib)):
            found += (Dependency(name, path, rlib, own) for name, path in dependencies.of(rlib))
        seen.add(rlib)
    return found


def unlinked_crates(link: Link, crates: Sequence[Dependency]) -> Iterator[Crate]:
    """Where a library that was left out names a crate, it is that library which has to be named."""
    given = {os.path.basename(file.path) for file in link.files}
    # rustc's own LTO merges the crates, and may leave no symbol of one. Then the sources show what it took.
    is_merged, linked = not any(each.startswith("libcore-") for each in given), set(given)
    users: dict[str, Dependency] = {}  # by rlib, the dependency that would bring it in
    by_user, waiting = defaultdict(list), list[str | None]([None])
    for crate in crates:
        by_user[crate.user].append(crate)
    for crate in (each for user in waiting for each in by_user.pop(user, ())):
        rlib = os.path.basename(crate.rlib)
        users.setdefault(crate.rlib, crate)
        if is_merged and rlib not in linked and naming(crate.name, crate.sources):
            linked.add(rlib)
        if rlib in linked or f"{len(crate.name)}{crate.name}".encode() in link.names.strings.data:
            waiting.append(crate.rlib)
    left_out = list(users)
    for crate in (each for user in left_out for each in by_user.pop(user, ())):
        if crate.user and crate.rlib not in users and naming(crate.name, crate.sources):
            users[crate.rlib] = users[crate.user]
            left_out.append(crate.rlib)
    for path, (name, named, _, sources) in users.items():
        user = next(iter(sources), None)
        if os.path.basename(path) in given:
            continue
        members = list(archive.members(open_contents(path)))
        statics, needs = _native(members)
        for module in (read_module(each) for each in members if each.format is Format.BITCODE):
            statics += (
                (each.name, each.section) for each in module.symbols if each.is_used and each.is_defined
            )
            needs += (each.name for each in module.symbols if not each.is_defined)
        if statics and not any(symbol in link.names.strings.data for symbol, _ in statics):
            foreign = (each for each in needs if RUST_SYMBOL.match(each) and not re.match(RUSTS_OWN, each))
            others = linked - {os.path.basename(path)}
            reached = (each for each in foreign if _is_of_linked_crate(each, others))
            yield Crate(
                name,
                path,
                [(os.fsdecode(symbol), os.fsdecode(section)) for symbol, section in statics],
                next(map(os.fsdecode, reached), None),
                user,
                *use_of(name, named, user),
            )


def _is_of_linked_crate(symbol: bytes, linked: set[str]) -> bool:
    crates = (re.fullmatch(r"lib(\w+)(-\w+)?\.rlib", name) for name in linked)
    return any(f"{len(each[1])}{each[1]}".encode() in symbol for each in crates if each)


def _native(members: list[Contents]) -> tuple[list[tuple[bytes, bytes]], list[bytes]]:
    """The statics that are retained or placed, with their sections; and the names that the crate needs."""
    objects = [
        each for each in members if each.format is Format.ELF and (each.member or "").endswith(".rcgu.o")
    ]
    if not objects:
        return [], []
    sections, section_names, symbols, names, _ = ElfObjects(objects, read_header(objects[0]).target).tables
    is_marked = (
        sections.has(Trait.RETAIN)
        | ~section_names.start_with(b".")
        | section_names.start_with(b".init_array")
    )
    rows = np.flatnonzero(is_definition(symbols) & (symbols.kind == SymbolKind.DATA))
    rows = rows[(is_marked & sections.has(Trait.ALLOC))[symbols.section[rows]]]
    statics = zip(
        names.strings.pick(symbols.name[rows]), section_names.pick(symbols.section[rows]), strict=True
    )
    needs = names.strings.pick(symbols.name[symbols.section == UNDEFINED])
    return [each for each in statics if not each[1].startswith(b".debug")], needs
