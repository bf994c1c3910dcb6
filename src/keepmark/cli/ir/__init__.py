"""List, edit, link and optimise LLVM IR, as text or bitcode. A file named - is standard input or output.

examples:
  keepmark ir flags a.ll
  keepmark ir link a.ll b.bc -o both.ll
  keepmark ir opt a.ll --passes arc,arc-contract -o b.ll
"""

import argparse
import gc
import warnings

from keepmark.cli.ir import annotations, attrs, flags, link, opt, used
from keepmark.cli.ir.common import NoMatchError, say

_COMMANDS = {
    "attrs": (attrs, "list or edit attributes"),
    "annotations": (annotations, "list, add or remove annotations"),
    "flags": (flags, "list or edit module flags and named metadata"),
    "used": (used, "list or edit llvm.used and llvm.compiler.used"),
    "link": (link, "link modules into one"),
    "opt": (opt, "run passes, or convert between text and bitcode"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run_ir=module.run)


def run(arguments: argparse.Namespace) -> int:
    # A module lives until the command ends. On a large one, looking for garbage would add 15% to the time.
    gc.disable()
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    try:
        status: int = arguments.run_ir(arguments)
    except NoMatchError as error:
        say(str(error))
        return 1
    finally:
        gc.freeze()  # Or Python would free every object as it exits, which would add as much again.
    return status
