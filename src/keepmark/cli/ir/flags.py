"""List module flags and named metadata, or edit them and write the module to OUT.

examples:
  keepmark ir flags a.ll --set wchar_size 2 --remove 'PIE Level' -o b.ll
  keepmark ir flags a.ll --set my-abi 3 --behaviour max -o b.ll
  keepmark ir flags a.ll --add-named llvm.dependent-libraries '!{!"m"}' -o b.ll

A VALUE is an integer, a string, or IR: 'i64 7', '!"7"', '!{!"a", !"b"}'.
"""

from __future__ import annotations

import argparse
import re

from keepmark import ir
from keepmark.cli.ir import common
from keepmark.errors import KeepmarkError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_input(parser)
    parser.add_argument("--named", action="store_true", help="list named metadata instead")
    parser.add_argument(
        "--set",
        "--add",
        action="append",
        default=[],
        nargs=2,
        metavar=("KEY", "VALUE"),
        help="add or change a flag",
    )
    parser.add_argument(
        "--behaviour",
        "--behavior",
        help="for --set: error, warning, require, override, append, append-unique, max or min "
        "(default: as it is, or error)",
    )
    parser.add_argument("--remove", action="append", default=[], metavar="KEY", help="remove a flag")
    parser.add_argument(
        "--add-named", action="append", default=[], nargs=2, metavar=("NAME", "NODE"), help="append a node"
    )
    parser.add_argument(
        "--remove-named", action="append", default=[], metavar="NAME", help="remove a whole list"
    )
    common.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.behaviour and not arguments.set:
        raise KeepmarkError("--behaviour goes with --set KEY VALUE")
    edits = arguments.set + arguments.remove + arguments.add_named + arguments.remove_named
    module = common.load(arguments, is_editing=bool(edits))
    flags, named = module.flags, module.named_metadata
    for key in common.choose({key: key for key in flags} if edits else {}, arguments.remove, "flag"):
        flags.remove(key)
    for name in common.choose({name: name for name in named}, arguments.remove_named, "named metadata"):
        del named[name]
    for key, value in arguments.set:
        flags.set(key, _value(value), arguments.behaviour)
    for name, node in arguments.add_named:
        named[name] = (*named.get(name, ()), node)
    if not common.save(module, arguments):
        _list(module, arguments)
    return 0


def _value(text: str) -> int | str | ir.Verbatim:
    if re.fullmatch(r"-?[0-9]{1,100}", text):
        return int(text)
    return ir.Verbatim(text) if re.match(r'![{"0-9]|i[0-9]+ |\[[0-9]+ x ', text) else text


def _list(module: ir.Module, arguments: argparse.Namespace) -> None:
    from keepmark.ir.core.flags import FLAGS, show

    flags = module.flags.all()
    named = {
        name: [module.metadata.text_of(operand) for operand in operands]
        for name, operands in module.named_metadata.items()
        if name != FLAGS
    }
    if arguments.format == "json":
        rows = [{"key": flag.key, "behaviour": flag.behaviour.label, "value": flag.value} for flag in flags]
        common.print_json(flags=rows, named_metadata=named)
    elif arguments.named:
        common.print_table([(name, node) for name, nodes in named.items() for node in nodes or [""]])
    else:
        common.print_table([(flag.key, flag.behaviour.label, show(flag.value)) for flag in flags])
