"""Hold each watched ELF image against a copy of it that has no record. More evidence must never be worse.

Nor may `diff` find a change between copies, however they are stripped.

usage: python fuzz/copies.py IMAGE...

`differential.py` does the same, without stripping, with each of its random ELF projects, and the tests
with each ELF case.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from pathlib import Path

import keepmark
from keepmark.api import Definition, Image
from keepmark.model.sizes import GROUPINGS
from keepmark.names import MERGED_SECTION
from keepmark.objects.contents import open_contents
from keepmark.objects.symbols import read_symbols
from keepmark.objects.traits import NO_ROW, Binding
from keepmark.record import codec

# `-g` drops the file symbols too, unless told to keep them.
STRIPS = ("-g", "-g --keep-file-symbols", "-X", "-x", "-x -g", "--strip-unneeded", "-S")


def stripped_differences(path: str | Path, strips: Sequence[str] = STRIPS) -> list[str]:
    """What `diff` finds between an image, with its record and without, and its copies at each strip level."""
    with tempfile.TemporaryDirectory() as folder:
        images = {"watched": keepmark.open(path), "copy": keepmark.open(shutil.copy(path, folder))}
        for number, options in enumerate(strips):
            copy = os.path.join(folder, f"stripped{number}")
            subprocess.run(["llvm-objcopy-22", *options.split(), path, copy], check=True)
            images[f"strip {options}"] = keepmark.open(copy)
        names = list(images)
        pairs = {*product(names[:2], names[2:]), *pairwise(names[2:])}
        return [
            f"{old} against {new}: {each}"
            for old, new in sorted(pairs)
            for each in _changes(images[old], images[new], is_stripped=True)
        ]


def differences(path: str | Path, link_map: str | Path | None = None) -> list[str]:
    """How the answers about a watched image fall short of those about its copy, or disagree with them."""
    with tempfile.TemporaryDirectory() as folder:
        watched, copy = keepmark.open(path), keepmark.open(shutil.copy(path, folder), map=link_map)
        assert (watched.evidence, copy.evidence) == ("watched", "image")
        facts = copy._image.record.part(codec.IMAGE_FACTS)
        if not facts.has_symbols:  # A stripped image has totals, and no other answer.
            return [*_changes(watched, copy), *_regions(watched, copy)]
        sizes = _sizes(watched, copy) if facts.has_locals else ()
        return [*_changes(watched, copy), *_regions(watched, copy), *sizes, *_chains(watched, copy.why("*"))]


def _changes(watched: Image, copy: Image, is_stripped: bool = False) -> Iterator[str]:
    for by in GROUPINGS:
        for old, new in (watched, copy), (copy, watched):
            diff = old.diff(new, by)
            changed = [each for each in (diff.total, *diff.regions, *diff.changed) if each.delta != 0]
            for each in (
                *changed,
                *diff.appeared,
                *diff.vanished,
                *diff.marks,
                *(() if is_stripped else diff.unloaded),
                *diff.exports_added,
            ):
                yield f"diff by {by}: {each}"


def _regions(watched: Image, copy: Image) -> Iterator[str]:
    """Only a script gives a region its length. Without one, both sides work them out alike."""
    ours, theirs = watched.sizes().regions, copy.sizes().regions
    if not any(each.length for each in ours) and ours != theirs:
        yield f"regions: {ours}, and {theirs} in the copy"


def _sizes(watched: Image, copy: Image) -> Iterator[str]:
    """Both sides give each symbol the same own size, and the same name to bytes that have several."""
    ours, theirs = _own_sizes(watched), _own_sizes(copy)
    names = _better_names(watched, copy)
    ours = Counter((names.get(symbol, symbol), size) for symbol, size in ours.elements())
    theirs = Counter((names.get(symbol, symbol), size) for symbol, size in theirs.elements())
    for side, rows in ("record", ours - theirs), ("copy", theirs - ours):
        yield from (f"size of {symbol}: only the {side} has {size}" for symbol, size in sorted(rows))


def _own_sizes(image: Image) -> Counter[tuple[str, int]]:
    record = image._image.record
    nodes = zip(record.nodes.definition, record.nodes.weight, strict=True)
    named = ((row, size) for row, size in nodes if size and row != NO_ROW)
    # The bytes of an overridden weak definition may stay, but its symbol is not in the image.
    rows = [(record.symbol(row), size) for row, size in named if record.definitions.winner[row] == row]
    rows += (row for output in record.footprint.outputs for row in output.symbols.items() if row[1])
    return Counter((symbol.partition("@")[0], size) for symbol, size in rows)


def _better_names(watched: Image, copy: Image) -> dict[str, str]:
    """For aliases whose rank an image has lost, the name that the copy shows. Their sizes must still agree.

    An image does not say which of several folded functions was kept. Nor does it say which alias was strong,
    if the linker made it local.
    """
    record, lone = watched._image.record, copy._image.record
    folded = set(record.sections.folded_into)
    symbols = read_symbols(open_contents(record.image_path))
    local = {os.fsdecode(each) for each in symbols.names.where(~symbols.is_global)}
    lost = {
        record.symbol(row)
        for node, row in enumerate(record.nodes.definition)
        if row != NO_ROW
        and (
            record.nodes.section[node] in folded
            or (record.definitions.binding[row] != Binding.LOCAL and record.symbol(row) in local)
        )
    }
    shown = ((row, lone.nodes.definition[node]) for row, node in enumerate(lone.definitions.node))
    return {
        lone.symbol(row): lone.symbol(best) for row, best in shown if row != best and lone.symbol(row) in lost
    }


def _chains(watched: Image, shown: list[Definition]) -> Iterator[str]:
    """Where the copy finds references all the way from the entry point, the record must too.

    A linker gives equal constants one address, though. The copy then takes the use of a literal, such as
    "POSIX", for a use of the named constant, and only the record knows better.
    """
    plain = {
        each.address
        for each in shown
        if each.cause == "entry" and each.size and all(step.edge == "reference" for step in each.chain[1:])
    }
    for each in watched.why("*"):
        if (
            each.address in plain - {None}
            and each.size
            and not re.search(MERGED_SECTION, (each.section or "").encode())
            and any(step.edge == "same-section" for step in each.chain)
        ):
            yield f"chain of {each.name}: {' '.join(f'{step.edge}:{step.name}' for step in each.chain)}"


def main() -> int:
    faults = [
        f"{image}: {each}"
        for image in sys.argv[1:]
        for each in differences(image) + stripped_differences(image)
    ]
    print(*faults, f"{len(sys.argv) - 1} images, {len(faults)} differences", sep="\n")
    return int(bool(faults) or not sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
