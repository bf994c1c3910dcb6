"""What rustc was given. It leaves a crate that no source names off the linker's command line."""

import os
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

MOST_WRAPPERS = 4


def extern_crates(process: int) -> dict[str, str]:
    """By name, the rlibs on the command line of the rustc that started this process."""
    with suppress(OSError):
        for _ in range(MOST_WRAPPERS + 1):
            words = os.fsdecode(Path(f"/proc/{process}/cmdline").read_bytes()).split("\0")
            if "rustc" in os.path.basename(words[0]):
                return _externs(words)
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return {}


def _externs(words: list[str]) -> dict[str, str]:
    words = [
        line
        for word in words
        for line in (Path(word[1:]).read_text().splitlines() if word[:1] == "@" else [word])
    ]
    values = [value for option, value in pairwise(words) if option == "--extern"]
    values += (word.removeprefix("--extern=") for word in words if word.startswith("--extern="))
    named = (value.partition("=") for value in values)
    return {name.rpartition(":")[2]: path for name, _, path in named if path.endswith(".rlib")}
