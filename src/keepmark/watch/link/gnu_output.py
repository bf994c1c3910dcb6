"""Taking what our flags made a GNU-style linker print out of the user's messages."""

import re
from io import BytesIO

from keepmark.analysis.labels import split_label
from keepmark.analysis.listing import GNU_REMOVING, GOLD_FOLDED, LISTED_PREFIXES, REGION_HEADING, REGION_USE
from keepmark.analysis.lto import INLINED

# What GNU ld's --verbose prints: its banner and script, and then lines of these kinds.
BANNER = re.compile(rb"GNU ld .*\n  Supported emulations:\n(?:   \S+\n)*")
SCRIPT = re.compile(rb"using \w+ linker script:[^\n]*\n=+\n.*?\n=====+\n", re.DOTALL)
VERBOSE = re.compile(
    rb"attempt to open .* (?:succeeded|failed)$|(?:opened|cannot find) script file |.*: mode \S+$"
    rb"|.* needed by .|found .* at .|\(.*\).|-l.* \(.*\)$"
)
# The commands of GCC's plug-in under -debug, gold's word on --print-icf-sections, and the loader's on
# stdbuf's library where the linker is for another word size.
PROGRESS = re.compile(rb".*(?:/lto-wrapper (?:-fresolution=|@)|: ICF \w+ after \d+ iteration|/libstdbuf\.so)")


def users_stdout(stdout: bytes, is_verbose: bool) -> tuple[bytes, bytes]:
    """The table of --print-memory-usage, and the lines that none of our flags accounts for."""
    if is_verbose:
        stdout = SCRIPT.sub(b"", BANNER.sub(b"", stdout, count=1))
    table, rest = [], []
    for line in stdout.splitlines(keepends=True):
        if line.startswith(LISTED_PREFIXES) or (is_verbose and VERBOSE.match(line)):
            continue
        if line.startswith(REGION_HEADING) or REGION_USE.match(line):
            table.append(line)
        elif not split_label(line.removesuffix(b"\n")):
            rest.append(line)
    return b"".join(table), b"".join(rest)


def users_stderr(stderr: bytes) -> bytes:
    lines = [line for line in BytesIO(stderr) if GNU_REMOVING not in line]
    return b"".join(line for line in lines if not (PROGRESS.match(line) or GOLD_FOLDED.search(line)))


def without_remarks(messages: bytes) -> bytes:
    return b"".join(line for line in BytesIO(messages) if not INLINED.search(line))
