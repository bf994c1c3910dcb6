"""Run commands with options from each tool's own list, plainly and watched, and compare all that they leave.

usage: python fuzz/options.py [--seeds 1000] [--first 0] [--only REGEX] [--verbose]

Files, messages and exit status must be the same, but for keepmark's record and its one warning. What differs
between two plain runs, such as a time, is not compared.
"""

import argparse
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from keepmark.watch import journal

FILES = {
    "a.c": """
        __attribute__((used)) static const char stamp[] = "1";
        __attribute__((section(".fast"))) static int twice(int v) { return v * 2; }
        int api(int);
        int main(int count, char **words) { int idle; return api(twice(count)); }
    """,
    "b.c": "int api(int v) { return v * 3; } int spare = 1;",
    "theirs": "",  # a file of the user's, for an option to read, overwrite or leave alone
}
GCC, CLANG = "gcc -O2 -Wall -ffunction-sections -frandom-seed=1", "clang-22 -O2 -Wall -ffunction-sections"
OBJECTS = {"": GCC, "gcc-": f"{GCC} -flto", "full-": f"{CLANG} -flto", "thin-": f"{CLANG} -flto=thin"}
LINK = "{0}a.o {0}b.o -Wl,--gc-sections -o app"
# Each command, and the tools whose options it takes.
COMMANDS = {
    f"{GCC} -c a.c -o out.o": ["gcc"],
    f"{GCC} -flto -c a.c -o out.o": ["gcc"],
    f"{CLANG} -c a.c -o out.o": ["clang-22"],
    f"{GCC} a.c b.o -o app": ["gcc", "ld.bfd"],
    f"{CLANG} -fuse-ld=lld a.c b.o -o app": ["clang-22", "ld.lld-22"],
    f"{GCC} {LINK.format('')}": ["gcc", "ld.bfd", "ld.bfd"],
    f"{GCC} -fuse-ld=gold {LINK.format('')}": ["ld.gold"],
    f"{GCC} -fuse-ld=mold -Wl,--no-threads {LINK.format('')}": ["ld.mold"],
    f"{GCC} -flto {LINK.format('gcc-')}": ["gcc", "ld.bfd"],
    f"{CLANG} -fuse-ld=lld {LINK.format('')}": ["clang-22", "ld.lld-22", "ld.lld-22"],
    f"{CLANG} -fuse-ld=lld -flto {LINK.format('full-')}": ["clang-22", "ld.lld-22"],
    f"{CLANG} -fuse-ld=lld -flto=thin -Wl,--threads=1 {LINK.format('thin-')}": ["clang-22", "ld.lld-22"],
}
# Most options only change the code. Those whose description has such a word are drawn as often as all others.
TELLING = re.compile(
    r"file|print|dump|emit|save|output|trace|stat(s|istic)|report|map\b|write|verbose|remark|lto|list|dir",
    re.I,
)
# An option, whether it takes its value after `=` or as the next word, and what the help says of it.
HELP_LINE = re.compile(
    r"(?m)^ {1,4}(?:-\w(?: \S+)?, )?(--?[A-Za-z][\w.+-]*)(\[?=| [A-Z<])?(.*(?:\n {10}.*)?)"
)
VALUES = ("theirs", "theirs", "made", "made", "1", "all", ".", "-")
LONGEST_RUN = 20  # seconds


class Option(NamedTuple):
    name: str
    joint: str
    description: str


@cache
def listed_options(tool: str) -> list[Option]:
    asked = {
        "gcc": ["--help", "--help=common", "--help=c", "--help=undocumented"],
        "clang-22": ["--help-hidden"],
    }
    texts = (
        subprocess.run([tool, word], capture_output=True, text=True).stdout
        for word in asked.get(tool, ["--help"])
    )
    found = {name: Option(name, joint[-1:], rest) for name, joint, rest in HELP_LINE.findall("".join(texts))}
    return [option for name, option in sorted(found.items()) if not name.startswith(("-W", "--param"))]


def draw(seed: int, only: str) -> str | None:
    chance = random.Random(seed)
    command = chance.choice(list(COMMANDS))
    for _ in range(chance.choice((1, 1, 2))):
        tool = chance.choice(COMMANDS[command.partition("  ")[0]])
        options = [each for each in listed_options(tool) if re.search(only, each.name)]
        if chance.random() < 0.6:
            options = [each for each in options if TELLING.search(each.name + each.description)]
        if not options:
            return None
        name, joint, _ = chance.choice(options)
        value = chance.choice(VALUES)
        words = [f"{name}={value}"] if joint == "=" else [name, value] if joint else [name]
        command += "  " + shlex.join(["-Wl," + ",".join(words)] if tool.startswith("ld.") else words)
    return command


def outcomes(commands: list[str], folder: Path, launcher: list[str]) -> list[dict[str, bytes]]:
    """What each command leaves. One shell runs them all, so that watching them starts Python only once."""
    shutil.rmtree(folder / "runs", ignore_errors=True)
    lines = []
    for number, command in enumerate(commands):
        place = shutil.copytree(folder / "start", folder / f"runs/{number}")
        lines.append(
            f"cd {shlex.quote(str(place))}; timeout {LONGEST_RUN} {command} >stdout 2>stderr; echo $? >status"
        )
    (folder / "script").write_text("\n".join(lines))
    subprocess.run([*launcher, "sh", folder / "script"], stdin=subprocess.DEVNULL, check=True)
    return [left_in(folder / f"runs/{number}") for number in range(len(commands))]


def left_in(place: Path) -> dict[str, bytes]:
    paths = (path for path in place.rglob("*") if path.is_file() and path.suffix != ".keepmark")
    files = {str(path.relative_to(place)): path.read_bytes() for path in paths}
    messages = re.sub(rb"(?m)^keepmark: warning: .*\n", b"", files["stderr"], count=1)
    # The tools' temporary files have other names in each run.
    files["stderr"] = re.sub(re.escape(os.fsencode(tempfile.gettempdir())) + rb"/[\w./-]+", b"FILE", messages)
    return files


def differences(command: str, folder: Path) -> list[str]:
    """What no watched run has as the plain runs do, where those agree."""
    plain = [outcomes([command], folder, [])[0] for _ in range(3)]
    watched = [outcomes([command], folder, ["keepmark", "run"])[0] for _ in range(2)]
    if len({frozenset(each) for each in plain}) > 1:  # even the names of its files vary
        return ["status"] * (plain[0]["status"] != watched[0]["status"])
    steady = (
        name for name in sorted({*plain[0], *watched[0]}) if len({each.get(name) for each in plain}) == 1
    )
    return [name for name in steady if all(each.get(name) != plain[0].get(name) for each in watched)]


def prepare(start: Path) -> None:
    start.mkdir()
    for name, text in FILES.items():
        (start / name).write_text(text)
    for prefix, compiler in OBJECTS.items():
        for stem in "ab":
            subprocess.run(
                [*compiler.split(), "-w", "-c", f"{stem}.c", "-o", f"{prefix}{stem}.o"], cwd=start, check=True
            )


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--only", default="", help="draw only options whose names match")
    parser.add_argument("--verbose", action="store_true", help="list the commands that left no evidence")
    given = parser.parse_args()
    drawn = (draw(seed, given.only) for seed in range(given.first, given.first + given.seeds))
    commands = list(dict.fromkeys(filter(None, drawn)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["KEEPMARK_CACHE_DIR"] = str(folder / "cache")
        prepare(folder / "start")
        plain = outcomes(commands, folder, [])
        with journal.keeping() as notes:
            watched = outcomes(commands, folder, ["keepmark", "run"])
            noted = journal.read(notes)
        unread = {
            os.path.join(unit.directory, unit.source): unit.unread for unit in noted.units if unit.unread
        }
        for path, reason in (noted.unrecorded | unread).items() if given.verbose else ():
            number = re.search(r"/runs/(\d+)", path)
            print(f"no evidence: {commands[int(number[1])] if number else path}: {reason}")
        suspects = [command for command, a, b in zip(commands, plain, watched, strict=True) if a != b]
        faults = 0
        for command in suspects:
            if found := differences(command, folder):
                print(f"{command}\n    differs in {', '.join(found)}", flush=True)
                faults += 1
    working = sum(each["status"] == b"0\n" for each in plain)
    print(f"{len(commands)} commands, of which {working} work; {faults} are changed by watching")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
