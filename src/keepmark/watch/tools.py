"""Telling compilers, linkers and their launchers from other programs. interposer.c applies the same rules.

A name only says what a program may be: a project's own `gen-ld` is no linker. keepmark adds options to a
program, and runs it again, only if its file holds text that one of the real tools holds. Any other program,
such as a wrapper script, runs once and untouched, and the real tool that it starts is watched.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum

from keepmark.record import cache

COMPILERS = ("clang-cl", "clang++", "clang", "armclang", "gcc", "g++", "cc", "c++", "icx", "icpx")
LINKERS = (
    *("ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold", "ld.wild"),
    *("ld64.lld", "lld-link", "lld", "gold", "mold", "wild"),
)
LAUNCHERS = ("ccache", "sccache", "distcc", "icecc", "buildcache")
MULTICALL = ("zig",)  # the tool is the first argument

# Buildroot and Android give the endings `.br_real` and `.real` to the compilers behind their wrappers.
DECORATION = re.compile(r"(-[0-9.]+)?(-posix|-win32)?(\.exe|\.real|\.br_real)?$")
# Each is the end of a C string in the tool's file. No script has the zero byte that follows.
SIGNATURES = (
    "GCC_EXEC_PREFIX=",  # GCC's driver
    "CCC_OVERRIDE_OPTIONS",  # clang's, which zig and the vendors' forks have too
    "LDEMULATION",  # GNU ld
    "LLD_IN_TEST",
    "GNU gold (%s) %s\n",
    "mold-wrapper.so",
    "LD_TRACE_ARCHIVES",  # Apple's ld64
    "libxcselect.dylib",  # the stubs in macOS's /usr/bin, which start Xcode's tools
)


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


def is_real_tool(program: str) -> bool:
    """Whether the program is a compiler or linker that we know, or a launcher installed under such a name."""
    path = os.path.realpath(find_program(program))
    if plain_name(path) in LAUNCHERS:
        return True
    with suppress(OSError, ValueError), open(path, "rb") as stream:
        status = os.fstat(stream.fileno())
        verdict = f"{cache.tools_folder()}/{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"
        if os.path.exists(verdict):  # searching the file again would cost each compile milliseconds
            return True
        import mmap

        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if all(data.find(text.encode() + b"\0") < 0 for text in SIGNATURES):
                return False
        with suppress(OSError):
            os.makedirs(cache.tools_folder(), exist_ok=True)
            os.close(os.open(verdict, os.O_CREAT, 0o666))
        return True
    return False


def find_program(name: str) -> str:
    """The file that starting `name` would run, or `name` if there is none."""
    if os.path.dirname(name):
        return os.path.abspath(name)
    endings = ("", ".exe") if os.name == "nt" else ("",)
    found = (os.path.join(folder, name + ending) for folder in os.get_exec_path() for ending in endings)
    return next((path for path in found if os.access(path, os.X_OK) and os.path.isfile(path)), name)
