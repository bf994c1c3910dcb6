"""What rustc was given. It leaves a crate that no source names off the linker's command line."""

import os
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

MOST_WRAPPERS = 4


def extern_crates(process: int) -> dict[str, str]:
    """By name, the rlibs on the command line of the rustc that started this process."""
    words = _rustc_command(process)
    values = [value for option, value in pairwise(words) if option == "--extern"]
    values += (word.removeprefix("--extern=") for word in words if word.startswith("--extern="))
    named = (value.partition("=") for value in values)
    return {name.rpartition(":")[2]: path for name, _, path in named if path.endswith(".rlib")}


def crate_root(process: int) -> str | None:
    return next((word for word in _rustc_command(process) if word.endswith(".rs") and word[0] != "-"), None)


def _rustc_command(process: int) -> list[str]:
    with suppress(OSError):
        for _ in range(MOST_WRAPPERS + 1):
            words = os.fsdecode(Path(f"/proc/{process}/cmdline").read_bytes()).split("\0")
            if "rustc" in os.path.basename(words[0]):
                lines = (
                    Path(each[1:]).read_text().splitlines() if each[:1] == "@" else [each] for each in words
                )
                return [word for each in lines for word in each]
            process = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return []
