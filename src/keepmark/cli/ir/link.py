"""Upgrade each module, link them in order, run any passes, and write the result to OUT.

examples:
  keepmark ir link a.ll b.bc -o app.ll
  keepmark ir link *.bc --export main --why printf -o app.bc

If the modules conflict, every conflict is reported, nothing is written, and the status is 1.
"""

from __future__ import annotations

import argparse

from keepmark import ir
from keepmark.cli.ir import common, pipeline
from keepmark.ir.output import encoded, write_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="text, bitcode, or an archive of them")
    pipeline.add_arguments(parser)
    common.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    from keepmark.ir.linker.driver import link_text

    steps = pipeline.Pipeline(arguments)
    linked = None
    try:
        linked = link_text(arguments.files, steps.exports)
        problems = linked.problems
    except ir.LinkError as error:
        problems = error.problems
    if arguments.format == "text":
        for problem in problems:
            common.say(f"{problem.severity}: {problem}")
    steps.document["problems"] = [
        vars(problem) | {"values": [{"value": value, "files": files} for value, files in problem.values]}
        for problem in problems
    ]
    if linked is None:
        steps.print_document()
        return 1
    if not steps.only_writes_text:
        return steps.finish(linked.module())
    write_file(arguments.output, encoded(linked.pieces))
    steps.document |= {"remarks": [], "definitions": []}
    steps.print_document()
    return 0
