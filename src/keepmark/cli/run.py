"""Run a compiler, a linker or a whole build, and write IMAGE.keepmark beside each image.

Outputs, messages and exit status are those of COMMAND.

examples:
  keepmark run -- make -j8
  keepmark run -- gcc -c main.c
  make CC="keepmark run gcc"
"""

import argparse

from keepmark.build.process import exit_status
from keepmark.build.run import run_command
from keepmark.build.settings import Settings
from keepmark.errors import KeepmarkError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--system-headers", action="store_true", help="follow marks in system headers too")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="[--] COMMAND...", help="what to run")


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise KeepmarkError("run needs a command, as in `keepmark run -- make`")
    return exit_status(run_command(command, Settings(system_headers=arguments.system_headers)))
