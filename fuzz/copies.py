"""Hold each watched ELF image against a copy of it that has no record. More evidence must never be worse.

usage: python fuzz/copies.py IMAGE...

`differential.py` does the same with each of its random ELF projects, and the tests with each ELF case.
"""

import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import keepmark
from keepmark.analysis.lone.inputs import MERGED
from keepmark.api import Definition, Image
from keepmark.model.sizes import GROUPINGS


def differences(path: str | Path, link_map: str | Path | None = None) -> list[str]:
    """How the answers about a watched image fall short of those about its copy, or disagree with them."""
    with tempfile.TemporaryDirectory() as folder:
        watched, copy = keepmark.open(path), keepmark.open(shutil.copy(path, folder), map=link_map)
        assert (watched.evidence, copy.evidence) == ("watched", "image")
        settled = _sized_symbols(path)
        shown = copy.why("*") if settled else []  # A stripped image has no answer.
        names = {each.name for each in shown if each.symbol in settled}
        return [*_changes(watched, copy), *_sizes(watched, copy, names), *_chains(watched, shown)]


def _changes(watched: Image, copy: Image) -> Iterator[str]:
    for by in GROUPINGS:
        for old, new in (watched, copy), (copy, watched):
            diff = old.diff(new, by)
            changed = [each for each in (diff.total, *diff.regions, *diff.changed) if each.delta != 0]
            for each in (
                *changed,
                *diff.appeared,
                *diff.vanished,
                *diff.marks,
                *diff.unloaded,
                *diff.exports_added,
            ):
                yield f"diff by {by}: {each}"


def _sized_symbols(path: str | Path) -> set[str]:
    """The names whose bytes the symbol table settles: each has a size, and no other symbol lies within."""
    listing = subprocess.run(["llvm-nm-22", "-nS", "--defined-only", path], capture_output=True, text=True)
    rows = [line.split() for line in listing.stdout.splitlines()]
    rows = [
        (int(at, 16), int(size, 16), name) for at, size, _, name in (row for row in rows if len(row) == 4)
    ]
    starts, counts = sorted({at for at, _, _ in rows}), Counter(name for _, _, name in rows)
    following = dict(zip(starts, [*starts[1:], 1 << 64], strict=True)) if starts else {}
    unsettled = {at for at, size, _ in rows if not size or at + size > following[at]}
    return {name for at, _, name in rows if at not in unsettled and counts[name] == 1}


def _sizes(watched: Image, copy: Image, settled: set[str]) -> Iterator[str]:
    ours, theirs = watched.sizes(), copy.sizes()
    if not any(each.length for each in ours.regions) and ours.regions != theirs.regions:
        yield f"regions: {ours.regions}, and {theirs.regions} in the copy"
    sizes = {(name, row.size) for row in ours.rows for name in (row.name, *row.aliases)}
    # A record also knows the function around a marked static.
    sizes |= {(name.rpartition("::")[2], size) for name, size in sizes}
    counts = Counter(name for row in theirs.rows for name in {row.name, *row.aliases})
    for row in theirs.rows:
        is_settled = row.name in settled and counts[row.name] == 1
        if is_settled and not any((name, row.size) in sizes for name in (row.name, *row.aliases)):
            yield f"size of {row.name}: only the copy has {row.size}"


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
            and not MERGED.search((each.section or "").encode())
            and any(step.edge == "same-section" for step in each.chain)
        ):
            yield f"chain of {each.name}: {' '.join(f'{step.edge}:{step.name}' for step in each.chain)}"


def main() -> int:
    faults = [f"{image}: {each}" for image in sys.argv[1:] for each in differences(image)]
    print(*faults, f"{len(sys.argv) - 1} images, {len(faults)} differences", sep="\n")
    return int(bool(faults) or not sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
