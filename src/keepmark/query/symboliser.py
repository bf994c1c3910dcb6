"""Addresses to source lines, by `llvm-symbolizer` or binutils' `addr2line`."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache

from keepmark.hosts import as_text
from keepmark.model.answers import Frame
from keepmark.names import is_c_family
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.elf.constants import ET_EXEC
from keepmark.objects.elf.debug_link import debug_file, named_sections
from keepmark.objects.elf.header import read_header

PROGRAM = re.compile(r"(?:llvm-symbolizer(?:-(\d+))?|(?:([a-z].*)-)?addr2line)(?:\.exe)?")
PLACE = re.compile(r"(.+):([1-9]\d*)(?: \(discriminator \d+\))?")
ADDRESS = re.compile(r"^0x[0-9a-f]+\n", re.MULTILINE)
# How the names of cross tools start, by ELF machine. The host's addr2line cannot relocate their objects.
PREFIXES = {40: "arm", 83: "avr", 94: "xtensa", 105: "msp430", 183: "aarch64", 243: "riscv", 258: "loong"}


@cache
def symbolisers(machine: int | None) -> list[str]:
    """Those on the PATH, best first. LLVM's reads every target, and only the units that it needs."""
    best: dict[int, tuple[int, str]] = {}
    for path, found in _on_path():
        target = found[2]
        if target and not (machine in PREFIXES and target.startswith(PREFIXES[machine])):
            continue
        rank, version = 0 if found[0].startswith("llvm") else 1 if target else 2, int(found[1] or 1)
        if version > best.get(rank, (0, ""))[0]:
            best[rank] = version, path
    return [best[rank][1] for rank in sorted(best)]


def _on_path() -> Iterator[tuple[str, re.Match[str]]]:
    for folder in filter(os.path.isdir, os.get_exec_path()):
        names = os.listdir(folder) if os.access(folder, os.R_OK) else ()
        for found in filter(None, map(PROGRAM.fullmatch, names)):
            if os.access(path := os.path.join(folder, found[0]), os.X_OK):
                yield path, found


def symbolise(program: str, path: str, places: Sequence[tuple[str, bool]]) -> list[list[Frame]]:
    """The frames at each address, innermost first. Each comes with whether it is code's and not data's."""
    is_llvm = os.path.basename(program).startswith("llvm-")
    options = ["--output-style=GNU", "--no-demangle"] * is_llvm
    asked = "".join(f"{'DATA ' * (is_llvm and not is_code)}{address}\n" for address, is_code in places)
    # Neither tool may fetch debug information from a server.
    environment = os.environ | {"DEBUGINFOD_URLS": "", "LLVM_SYMBOLIZER_OPTS": ""}
    file = debug_file(open_contents(path))
    command = [program, *options, "-a", "-f", "-i", "-e", os.path.abspath(file.path)]
    done = subprocess.run(command, input=asked.encode(), capture_output=True, env=environment, check=False)
    answers = ADDRESS.split(as_text(done.stdout).replace("\r\n", "\n"))[1:]
    found = list(map(_frames, answers)) if len(answers) == len(places) else [[] for _ in places]
    is_image = file.format is Format.ELF and read_header(file).type == ET_EXEC
    if is_image and not is_llvm and b".stab" in named_sections(file):
        return _sifted_stabs(file, [address for address, _ in places], found)
    return found


def _sifted_stabs(image: Contents, addresses: list[str], found: list[list[Frame]]) -> list[list[Frame]]:
    """With stabs, as old avr-gcc writes them, addr2line gives a function's last line to all that follows.

    It also stays in a header once some code was inlined from there, and gives that the source's own lines.
    """
    from keepmark.objects.elf.image import LinkedElf  # with numpy, which is slow to import

    table, names = LinkedElf(image).symbol_table()
    spans: dict[str, list[range]] = {}
    for name, start, size in zip(names, table["value"].tolist(), table["size"].tolist(), strict=True):
        if size:
            spans.setdefault(as_text(name), []).append(range(start & ~1, start + size))

    def is_right(address: str, function: str, file: str) -> bool:
        is_inside = function not in spans or any(int(address, 16) in each for each in spans[function])
        return is_inside and (is_c_family(file) or file.lower().endswith((".s", ".ino")))

    return [
        frames if frames and is_right(address, *frames[-1][:2]) else []
        for address, frames in zip(addresses, found, strict=True)
    ]


def _frames(answer: str) -> list[Frame]:
    lines = answer.rstrip("\n").split("\n")
    if len(lines) == 3:  # for data, LLVM prints its extent between its name and its place
        del lines[1]
    found = [(name, PLACE.fullmatch(place)) for name, place in zip(lines[::2], lines[1::2], strict=False)]
    return [
        Frame(name, place[1].replace("\\", "/"), int(place[2]))
        for name, place in found
        if place and place[1] != "??"
    ]
