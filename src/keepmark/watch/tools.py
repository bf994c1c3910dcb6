"""Telling compilers, linkers and their launchers by name. interposer.c applies the same rule."""

import os
import re
from collections.abc import Sequence
from enum import Enum

COMPILERS = ("clang-cl", "clang++", "clang", "armclang", "gcc", "g++", "cc", "c++", "icx", "icpx")
LINKERS = (
    *("ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold", "ld.wild"),
    *("ld64.lld", "lld-link", "lld", "gold", "mold", "wild"),
)
LAUNCHERS = ("ccache", "sccache", "distcc", "icecc", "buildcache")
MULTICALL = ("zig",)  # the tool is the first argument

DECORATION = re.compile(r"(-[0-9.]+)?(-posix|-win32)?(\.exe)?$")


class Tool(Enum):
    COMPILER = "compiler"
    LINKER = "linker"
    OTHER = "other"


def plain_name(program: str) -> str | None:
    """The known name in a program's path, without target and version: `bin/avr-gcc-12` gives `gcc`."""
    name = "-" + DECORATION.sub("", os.path.basename(program), count=1)
    known = (*COMPILERS, *LINKERS, *LAUNCHERS, *MULTICALL)
    return next((word for word in known if name.endswith("-" + word)), None)


def identify(argv: Sequence[str]) -> tuple[Tool, int, int]:
    """The kind of tool, and where in `argv` its own words start and end. Launchers stand before them."""
    start = 0
    while start + 1 < len(argv) and plain_name(argv[start]) in LAUNCHERS:
        start += 1
        while start + 1 < len(argv) and re.match(r"\w+=", argv[start]):  # ccache's settings
            start += 1
    last = start
    if list(argv[start + 1 : start + 3]) == ["-m", "ziglang"]:
        last += 3
    elif plain_name(argv[start]) in MULTICALL:
        last += 1
    name = plain_name(argv[last]) if last < len(argv) else None
    if name in COMPILERS:
        return Tool.COMPILER, start, last + 1
    if name in LINKERS and list(argv[last + 1 : last + 2]) not in (["-run"], ["--run"]):
        return Tool.LINKER, start, last + 1
    return Tool.OTHER, 0, 1


def find_program(name: str) -> str:
    """The file that starting `name` would run, or `name` if there is none."""
    if os.path.dirname(name):
        return os.path.abspath(name)
    found = (os.path.join(folder, name) for folder in os.get_exec_path())
    return next((path for path in found if os.access(path, os.X_OK)), name)
