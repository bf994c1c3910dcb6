"""Response files: the `@FILE` arguments of compilers and linkers."""

import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Sequence

from keepmark.errors import KeepmarkError

MOST_FILES = 2000  # GCC's own limit; it also ends a file that names itself

# These are compiled on first use, which most commands never reach.
GNU_WORD = r"""(?sa)(?:[^\s'"\\]++|\\.?|'(?:[^'\\]++|\\.?)*'?|"(?:[^"\\]++|\\.?)*"?)+"""
GNU_QUOTED = r"""(?s)\\(.?)|'((?:[^'\\]++|\\.?)*)'?|"((?:[^"\\]++|\\.?)*)"?"""
WINDOWS_WORD = r'(?a)(?:[^\s"\\]++|\\[\\"]?|"(?:[^"\\]++|\\[\\"]?)*"?)+'
WINDOWS_QUOTE = r'(?<!\\)(\\*+)"'


def expand(arguments: Sequence[str], windows: bool = False) -> list[str]:
    """The arguments, with each `@FILE` replaced by the words in it. One that cannot be read stays.

    `windows` is the tool's own way of quoting. LLVM's tools take another from `--rsp-quoting`.
    """
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word.startswith(("--rsp-quoting", "-rsp-quoting")):
            windows = (word.partition("=")[2] or following) == "windows"
    expanded: list[str] = []
    pending = list(arguments)[::-1]
    files = 0
    while pending:
        word = pending.pop()
        # Reading a pipe would take its words away from the real tool.
        if not (word.startswith("@") and os.path.isfile(word[1:]) and os.access(word[1:], os.R_OK)):
            expanded.append(word)
            continue
        files += 1
        if files > MOST_FILES:
            raise KeepmarkError(f"{word[1:]}: more than {MOST_FILES} response files; does one name itself?")
        pending += split(read(word[1:]), windows)[::-1]
    return expanded


def read(path: str) -> str:
    """LLVM's tools take UTF-16 if it has a byte order mark, and rustc and MSBuild write that."""
    with open(path, "rb") as stream:
        data = stream.read()
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    return data.decode("utf-8-sig", errors="surrogateescape")


def split(text: str, windows: bool = False) -> list[str]:
    """The words of a response file, by GCC's rules for quotes or by those of Windows."""
    if windows:
        return [re.sub(WINDOWS_QUOTE, _windows_quote, word) for word in re.findall(WINDOWS_WORD, text)]
    return [re.sub(GNU_QUOTED, _unquoted, word) for word in re.findall(GNU_WORD, text)]


def join(arguments: Sequence[str], windows: bool = False) -> str:
    """The text of a response file that `split` reads back as `arguments`."""
    special = r'(\\*)("|\Z)' if windows else r'["\\]'
    escaped = (re.sub(special, _windows_escape if windows else r"\\\g<0>", word) for word in arguments)
    return "".join(f'"{word}"\n' for word in escaped)


def _unquoted(part: re.Match[str]) -> str:
    return part[1] if part[1] is not None else re.sub(r"(?s)\\(.?)", r"\1", part[2] or part[3] or "")


def _windows_quote(quote: re.Match[str]) -> str:
    pairs, odd = divmod(len(quote[1]), 2)
    return "\\" * pairs + '"' * odd


def _windows_escape(part: re.Match[str]) -> str:
    return part[1] * 2 + ('\\"' if part[2] else "")
