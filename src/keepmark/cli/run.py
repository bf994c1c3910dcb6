"""Run a compiler, a linker or a whole build, and write IMAGE.keepmark beside each image.

Outputs, messages and exit status are those of COMMAND.

examples:
  keepmark run -- make -j8
  keepmark run -- gcc -c main.c
  keepmark run --enforce -- ninja -C build
  make CC="keepmark run gcc"
"""

import gc
import os
import re
from typing import TYPE_CHECKING, NoReturn

from keepmark.errors import KeepmarkError
from keepmark.watch.settings import Settings

if TYPE_CHECKING:
    import argparse


def add_arguments(parser: "argparse.ArgumentParser") -> None:
    from argparse import REMAINDER

    parser.add_argument("--enforce", action="store_true", help="make `retain` hold on every toolchain")
    # An option of its own, since an optional value would swallow the first word of the command.
    parser.add_argument(
        "--enforce=archives",
        dest="load_archives",
        action="store_true",
        help="also load each archive member that holds a `retain` or a constructor",
    )
    parser.add_argument(
        "--passes", default="", metavar="LIST", help="IR passes to run within clang's compiles"
    )
    parser.add_argument("--system-headers", action="store_true", help="follow marks in system headers too")
    parser.add_argument("command", nargs=REMAINDER, metavar="[--] COMMAND...", help="what to run")


def run_plainly(words: list[str]) -> int | None:
    """Run a command that has no options of ours, or give None. This spares every compile argparse's 10 ms."""
    command = words[1:] if words[:1] == ["--"] else words
    if not command or command[0][:1] in "-":
        return None
    return _run(command, Settings())


def _run(command: list[str], settings: Settings) -> NoReturn:
    gc.disable()  # the process is short, and searching what it imports for cycles takes milliseconds
    from keepmark.watch.process import exit_with
    from keepmark.watch.run import run_command

    exit_with(run_command(command, settings))


def run(arguments: "argparse.Namespace") -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not any(command[:1]):
        raise KeepmarkError("run needs a command, as in `keepmark run -- make`")
    settings = Settings(
        enforce=arguments.enforce or arguments.load_archives,
        load_archives=arguments.load_archives,
        passes=arguments.passes and _checked(arguments.passes),
        system_headers=arguments.system_headers,
    )
    return _run(command, settings)


def _checked(passes: str) -> str:
    """The list, refused at once if it is wrong, and with its files named so that any folder finds them."""
    from keepmark.ir import parse_passes

    parse_passes(passes)
    return re.sub(r"(?:^|(?<=,))\s*([^,<>]+\.py)(?=:)", lambda file: os.path.abspath(file[1]), passes)
