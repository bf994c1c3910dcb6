"""How near the answers from an image alone come to those from a watched link of it, and what they cost.

Give it images that have records, with any map as IMAGE.map. With none, it links programs from Debian's C and
C++ libraries, which needs gcc-arm-linux-gnueabihf and gcc-riscv64-linux-gnu beside .ci/packages.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keepmark.graph.kinds import Edge
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.query.image import Image
from keepmark.query.opening import open_image
from link import big_link
from measuring import KEEPMARK, measure, megabytes, options

SOURCES = Path(__file__).resolve().parent / "programs"
BOARD = f"-T{SOURCES}/board.ld --specs=nosys.specs"
PROGRAMS = {
    "thumb-newlib": f"arm-none-eabi-gcc -mcpu=cortex-m0 {BOARD} tools.c",
    "thumb2-libstdc++": f"arm-none-eabi-g++ -mcpu=cortex-m4 {BOARD} streams.cpp",
    "arm-libstdc++": f"arm-none-eabi-g++ -marm {BOARD} streams.cpp",
    "thumb2-glibc": "arm-linux-gnueabihf-gcc -static tools.c",
    "aarch64-glibc": "aarch64-linux-gnu-gcc -static tools.c",
    "aarch64-libstdc++-pie": "aarch64-linux-gnu-g++ -static-libstdc++ streams.cpp",
    "x86-64-glibc": "gcc -static tools.c",
    "x86-64-libstdc++-pie": "g++ -static-libstdc++ streams.cpp",
    "x86-64-libstdc++-regex": "g++ -static-libstdc++ words.cpp",
    "x86-64-libstdc++-glibc": "g++ -static streams.cpp",
    "x86-64-libstdc++-glibc-regex": "g++ -static words.cpp",
    "riscv64-glibc": "riscv64-linux-gnu-gcc -static tools.c",
}
LARGEST, TOP = 100, 40


class Symbols:
    """The kept symbols of an image, each known by its address, or by its name if it is a thread's."""

    def __init__(self, image):
        record, self.image = image.record, image
        self.keys = {}
        for node, row in enumerate(record.nodes.definition):
            is_bound = record.sections.traits[record.nodes.section[node]] & Trait.SYNTHETIC
            if row != NO_ROW and record.nodes.weight[node] and not is_bound:
                address = image.addresses.of_definition(row).address
                if address is not None or len(record.rows_named(record.definitions.name[row])) == 1:
                    self.keys[node] = record.symbol(row) if address is None else address
        self.nodes = {key: node for node, key in self.keys.items()}

    def edges(self):
        edges = self.image.record.edges
        chosen = (np.asarray(edges.kind) == Edge.REFERENCE) & (np.asarray(edges.followed) != 0)
        return zip(
            np.asarray(edges.source)[chosen].tolist(), np.asarray(edges.target)[chosen].tolist(), strict=True
        )

    def references(self, among):
        pairs = ((self.keys.get(source), self.keys.get(target)) for source, target in self.edges())
        return {pair for pair in pairs if pair[0] in among and pair[1] in among and pair[0] != pair[1]}

    def retained(self):
        sizes = self.image.sizes
        return {key: int(sizes.retained[sizes.row_of_node[node], 0]) for node, key in self.keys.items()}


class Accuracy(NamedTuple):
    references: int
    missed: set
    found: int
    wrong: set
    far: dict  # of the largest retained sizes, those that are off by more than a tenth
    far_at_top: int  # how many of those are among the very largest
    has_same_total: bool

    @property
    def recall(self):
        return 1 - len(self.missed) / self.references

    @property
    def precision(self):
        return 1 - len(self.wrong) / self.found


def compare(watched, lone):
    shared = watched.nodes.keys() & lone.nodes.keys()
    true, found = watched.references(shared), lone.references(shared)
    # No relocation shows a reference within an input section, or which of its statics an anchor serves.
    home = watched.image.record.nodes.section
    reaches = {(source, home[target]) for source, target in watched.edges()}
    pairs = {pair: (watched.nodes[pair[0]], home[watched.nodes[pair[1]]]) for pair in found - true}
    wrong = {pair for pair, (node, to) in pairs.items() if home[node] != to and (node, to) not in reaches}
    theirs, ours = watched.retained(), lone.retained()
    largest = sorted(shared, key=lambda key: (-theirs[key], str(key)))[:LARGEST]
    far = {
        key: (theirs[key], ours[key]) for key in largest if abs(ours[key] - theirs[key]) > theirs[key] / 10
    }
    totals = {each.image.record.footprint.total for each in (watched, lone)}
    return Accuracy(
        len(true), true - found, len(found), wrong, far, len(far.keys() & largest[:TOP]), len(totals) == 1
    )


def alone(path):
    """A copy of the image, away from its record."""
    os.makedirs("alone", exist_ok=True)
    return shutil.copy(path, "alone/image")


def both_ways(path, link_map=None):
    shutil.rmtree("cache/objects/images", ignore_errors=True)
    return Symbols(Image(open_image(str(path)))), Symbols(Image(open_image(alone(path), link_map)))


def report(path):
    found, link_map = compare(*both_ways(path)), f"{path}.map"
    line = (
        f"{Path(path).name}: {found.references:,} references, recall {found.recall:.2%}, precision "
        f"{found.precision:.2%}; {LARGEST - len(found.far)} of the {LARGEST} largest sizes within 10%, "
        f"and {TOP - found.far_at_top} of the {TOP} largest"
    )
    if os.path.exists(link_map):
        line += f" ({LARGEST - len(compare(*both_ways(path, link_map)).far)} with the map)"
    holds = found.far_at_top <= TOP / 10 or "libstdc++" not in path
    holds &= found.recall >= 0.995 and len(found.far) <= LARGEST / 10 and found.has_same_total
    print(line + "; ANOTHER TOTAL" * (not found.has_same_total) + "  MISSED" * (not holds), flush=True)
    return holds


def cost(path, seconds):
    shutil.rmtree("cache/objects/images", ignore_errors=True)
    first, again = (measure(1, [*KEEPMARK, "why", copy, "main"])[0] for copy in 2 * [alone(path)])
    holds = first.seconds <= seconds and first.megabytes <= 1024
    print(
        f"{path}: {megabytes(path):.1f} MB; first answer {first.seconds:.2f} s, {first.megabytes:.0f} MB "
        f"(target {seconds} s, 1 GB); from the cache {again.seconds:.2f} s{'' if holds else '  MISSED'}"
    )
    return holds


def build(name, command):
    if not os.path.exists(f"{name}.keepmark"):
        *words, source = command.split()
        flags = ["-O2", "-ffunction-sections", "-fdata-sections", f"-Wl,--gc-sections,-Map={name}.map"]
        subprocess.run([*KEEPMARK, "run", *words, *flags, SOURCES / source, "-lm", "-o", name], check=True)
    return name


def main():
    given = [os.path.abspath(each) for each in sys.argv[1:] if os.path.isfile(each)]
    sys.argv = [each for each in sys.argv if each == sys.argv[0] or not os.path.isfile(each)]
    options(__doc__)
    os.environ["KEEPMARK_CACHE_DIR"] = os.path.abspath("cache")
    if given:
        return int(not all(list(map(report, given))))
    images = [build(*each) for each in PROGRAMS.items()]
    if not os.path.exists("x86-64-llvm.keepmark"):
        subprocess.run([*KEEPMARK, "run", *big_link("lld", "x86-64-llvm")], check=True)
    # With every member of the libraries, the firmware has 1 MB.
    whole = (
        "-Wl,--whole-archive -lstdc++ -lm -Wl,--no-whole-archive,--unresolved-symbols=ignore-all,-z,muldefs"
    )
    *words, source = PROGRAMS["thumb2-libstdc++"].split()
    subprocess.run([*words, "-O2", SOURCES / source, *whole.split(), "-o", "thumb2-whole"], check=True)
    # Costs come first, since a child's peak memory starts from that of this process.
    holds = [cost("thumb2-whole", 2), cost("x86-64-llvm", 30), *map(report, [*images, "x86-64-llvm"])]
    return int(not all(holds))


if __name__ == "__main__":
    sys.exit(main())
