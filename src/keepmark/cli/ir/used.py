"""List llvm.used and llvm.compiler.used, or edit one and write the module to OUT.

examples:
  keepmark ir used a.ll --add 'handler_*' -o b.ll
  keepmark ir used a.ll --compiler --remove table -o b.ll
"""

import argparse

from keepmark.cli.ir import common
from keepmark.ir.core.arrays import COMPILER_USED, USED, can_be_used


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_input(parser)
    parser.add_argument("--add", action="append", default=[], metavar="NAME", help="a name or a glob")
    parser.add_argument("--remove", action="append", default=[], metavar="NAME", help="a name or a glob")
    parser.add_argument(
        "--compiler", action="store_true", help="edit llvm.compiler.used, which does not bind the linker"
    )
    common.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    module = common.load(arguments, is_editing=bool(arguments.add or arguments.remove))
    title, members = (COMPILER_USED, module.compiler_used) if arguments.compiler else (USED, module.used)
    for name in common.choose({name: name for name in members}, arguments.remove, f"member of {title}"):
        members.discard(name)
    for pattern in arguments.add:
        found = common.choose(module.globals, [pattern], "global")
        for value in found:
            if len(found) == 1 or (can_be_used(value) and not value.name.startswith("llvm.")):
                members.add(value.name)
    if common.save(module, arguments):
        return 0
    if arguments.format == "json":
        common.print_json(used=list(module.used), compiler_used=list(module.compiler_used))
    else:
        rows = [(name, USED) for name in module.used] + [
            (name, COMPILER_USED) for name in module.compiler_used
        ]
        common.print_table(rows)
    return 0
