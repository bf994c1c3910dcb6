"""List annotations, or edit them and write the module to OUT. Names and texts to match are globs.

examples:
  keepmark ir annotations a.ll --text 'keepmark.*'
  keepmark ir annotations a.ll --add main hot --remove '*' cold -o b.ll
"""

from __future__ import annotations

import argparse
import math
import struct

from keepmark import ir
from keepmark.cli.ir import common
from keepmark.ir.matching import matches_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_input(parser)
    parser.add_argument("--value", metavar="NAME", help="list only those of, or inside, this global")
    parser.add_argument("--text", metavar="TEXT", help="list only those with this text")
    for flag, text in [("--add", "annotate a global"), ("--remove", "remove those of, or inside, a global")]:
        parser.add_argument(flag, action="append", default=[], nargs=2, metavar=("NAME", "TEXT"), help=text)
    common.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    module = common.load(arguments, is_editing=bool(arguments.add or arguments.remove))
    additions = [
        (common.choose(_annotatable(module), [name], "global"), text) for name, text in arguments.add
    ]
    for name, text in arguments.remove:
        chosen = set(_matching(module, name, text))
        if not module.annotations.remove_if(chosen.__contains__):
            raise common.NoMatchError(f"{name} has no annotation that matches {text!r}")
    for values, text in additions:
        for value in values:
            module.annotations.add(value, text)
    if not common.save(module, arguments):
        _list(_matching(module, arguments.value or "*", arguments.text or "*"), arguments.format)
    return 0


def _annotatable(module: ir.Module) -> dict[str, ir.Global]:
    values = module.globals.items()
    return {
        name: each
        for name, each in values
        if not name.startswith("llvm.") and each.section != "llvm.metadata"
    }


def _matching(module: ir.Module, name: str, text: str) -> list[ir.Annotation]:
    names = {value.name for value in common.choose(module.globals, [name] * (name != "*"), "global")}
    return [
        annotation
        for annotation in module.annotations
        if (name == "*" or annotation.value in names) and matches_text(annotation.text, [text])
    ]


def _for_json(value: object) -> object:
    """JSON has no infinity and no NaN, which IR writes by their bits."""
    if isinstance(value, float) and not math.isfinite(value):
        return ir.Verbatim("double 0x" + struct.pack(">d", value).hex().upper())
    return value


def _list(annotations: list[ir.Annotation], format_: str) -> None:
    if format_ == "json":
        common.print_json(
            annotations=[
                vars(each) | {"arguments": list(map(_for_json, each.arguments))} for each in annotations
            ]
        )
        return
    rows = []
    for each in annotations:
        values = ", ".join(f'"{value}"' if isinstance(value, str) else str(value) for value in each.arguments)
        subject = f"{each.value} {each.source_name or each.local}" if each.local else each.value
        place = f"{each.file}:{each.line or 0}" if each.file else ""
        rows.append((subject, each.text + (f"({values})" if values else ""), place))
    common.print_table(rows)
