"""What the `ir` commands share: their files, choosing globals by name, and printing."""

import argparse
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from keepmark import ir
from keepmark.errors import KeepmarkError
from keepmark.ir.matching import Symbols
from keepmark.ir.syntax.lexer import encode

_G = TypeVar("_G")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\udc80-\udcff]")
_WIDEST_COLUMN = 48


class NoMatchError(Exception):
    """The module has nothing of a name that was asked for."""


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="text or bitcode")
    parser.add_argument(
        "--llvm-version",
        type=int,
        metavar="N",
        help="the LLVM that edits must suit (default: as the file shows)",
    )


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="OUT", help="where to write the module; it may be an input")
    parser.add_argument(
        "--emit", choices=["text", "bitcode"], help="default: bitcode if OUT ends in .bc, .o or .obj"
    )
    parser.add_argument("--verify", action="store_true", help="have LLVM check the module first")
    parser.add_argument("--format", choices=["text", "json"], default="text", help="of lists and reports")


def load(arguments: argparse.Namespace, is_editing: bool = False) -> ir.Module:
    if is_editing and not arguments.output:
        raise KeepmarkError("say where to write the result with -o OUT, or -o - for standard output")
    module = ir.load(arguments.file)
    if arguments.llvm_version:
        module.llvm_version = arguments.llvm_version
    return module


def save(module: ir.Module, arguments: argparse.Namespace) -> bool:
    """Do what the output options ask. Returns whether the module was written."""
    if arguments.verify:
        module.verify()
    if arguments.output:
        module.save(arguments.output, bitcode=arguments.emit and arguments.emit == "bitcode")
    return bool(arguments.output)


def choose(table: Mapping[str, _G], patterns: Iterable[str], what: str) -> list[_G]:
    chosen: dict[_G, None] = {}
    symbols = Symbols(table)
    for pattern in patterns:
        if not (found := symbols.matching(pattern)):
            raise NoMatchError(f"no {what} matches {pattern!r}")
        chosen.update(dict.fromkeys(table[name] for name in found))
    return list(chosen)


def printable(text: str) -> str:
    """With control characters and stray bytes escaped as in IR."""
    return _UNPRINTABLE.sub(lambda match: "".join(f"\\{byte:02X}" for byte in encode(match[0])), text)


def say(message: str) -> None:
    print("keepmark:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [
        max((len(c) for c in column if len(c) <= _WIDEST_COLUMN), default=0)
        for column in zip(*cells, strict=True)
    ]
    for row in cells:
        padded = (cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width or cell)
        print("  ".join(padded).rstrip())


def print_json(**fields: object) -> None:
    import json

    print(json.dumps({"version": 1, **fields}, indent=2, default=lambda verbatim: {"ir": str(verbatim)}))
